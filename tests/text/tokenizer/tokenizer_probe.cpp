// tokenizer_probe FOLDER...: for each folder, prints a line that describes its tokenizer or says why it does
// not load, and then a line for each of the JSON requests on standard input.

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {
namespace {

Json or_null(std::optional<TokenId> id) { return id ? Json(*id) : Json(); }

Json answer(const Tokenizer& tokenizer, const Json& request) {
  const bool add_special_tokens = request.value("add_special_tokens", true);
  if (request.contains("pair")) {
    const auto ids_of = [&](int text) {
      return tokenizer.encode(request["pair"][text].get<std::string>(), false);
    };
    const JoinedIds joined =
        request["pair"].size() == 1 ? tokenizer.join(ids_of(0)) : tokenizer.join(ids_of(0), ids_of(1));
    return {{"ids", joined.ids},
            {"second_segment", joined.second_segment},
            {"special", tokenizer.special_token_count(request["pair"].size() == 2)}};
  }
  if (request.contains("text"))
    return tokenizer.encode(request["text"].get<std::string>(), add_special_tokens);
  if (request.contains("bytes")) {
    const auto bytes = request["bytes"].get<std::vector<int>>();
    return tokenizer.encode(std::string(bytes.begin(), bytes.end()), add_special_tokens);
  }
  if (request.contains("name")) return or_null(tokenizer.token_id(request["name"].get<std::string>()));
  if (request.contains("id")) {
    const TokenId id = request["id"];
    const std::string bytes = tokenizer.token_bytes(id);
    return {{"name", tokenizer.token_name(id)},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())},
            {"special", tokenizer.is_special(id)}};
  }

  const DecodeOptions options{request.value("skip", true), request.value("spaces", true)};
  const auto ids = request.at("ids").get<std::vector<TokenId>>();
  if (!request.contains("context")) return tokenizer.decode(ids, options);
  Detokenizer detokenizer(tokenizer, request["context"].get<std::vector<TokenId>>(), options);
  Json pieces = Json::array();
  for (const TokenId id : ids) pieces.push_back(detokenizer.push(id));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

// Printing a value that holds invalid UTF-8 throws, which ends the program and fails the test.
void run(const char* folder, const std::vector<Json>& requests) {
  const Tokenizer tokenizer(folder);
  const std::span<const TokenId> ends = tokenizer.end_token_ids();
  std::cout << Json{{"size", tokenizer.size()}, {"end_ids", std::vector(ends.begin(), ends.end())}} << '\n';
  for (const Json& request : requests) {
    try {
      std::cout << answer(tokenizer, request) << '\n';
    } catch (const RequestError& error) {
      std::cout << Json{{"error", error.what()}} << '\n';
    }
  }
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::vector<tenon::Json> requests;
  for (std::string line; std::getline(std::cin, line);)
    requests.push_back(tenon::parse_json(line, "request"));
  for (int i = 1; i < argc; ++i) {
    try {
      tenon::run(argv[i], requests);
    } catch (const tenon::ModelError& error) {
      std::cout << tenon::Json{{"error", error.what()}} << '\n';
    }
  }
}

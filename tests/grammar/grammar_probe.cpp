// Follows formats for pytest, with the tokenizer in a folder: one JSON request a line in, one reply a line
// out.
//
//   request  {"schema" or "regex", "texts", "walks"}
//   reply    {"writable": [for each text], "written": [the walks that ended], "dead_ends"} or {"error"}

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "support/grammar_walk.h"

namespace tenon {
namespace {

using testing::GrammarWalker;

Json answer(GrammarWalker& walker, const Json& request) try {
  using enum grammar::Format::Kind;
  const bool is_regex = request.contains("regex");
  walker.compile(is_regex ? kRegex : kJsonSchema, request.at(is_regex ? "regex" : "schema"),
                 grammar::kMaxCompileTime);
  Json reply{{"writable", Json::array()}, {"written", Json::array()}, {"dead_ends", Json::array()}};
  for (const Json& text : request.at("texts"))
    reply["writable"].push_back(walker.can_write(text.get<std::string>()));
  for (int seed = 0; seed < request.at("walks"); ++seed) {
    const auto [text, ending] = walker.walk(seed, 300);
    if (ending == GrammarWalker::Ending::kComplete) reply["written"].push_back(text);
    if (ending == GrammarWalker::Ending::kDeadEnd) reply["dead_ends"].push_back(text);
  }
  return reply;
} catch (const grammar::GrammarError& error) {
  return {{"error", error.what()}};
} catch (const grammar::OverBudget& error) {
  return {{"error", fmt::format("too much {}", error.what())}};
}

}  // namespace
}  // namespace tenon

int main(int /*argc*/, char** argv) try {
  tenon::testing::GrammarWalker walker(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << tenon::answer(walker, tenon::parse_json(line, "the request")).dump() << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "text/tokenizer/post_processor.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include "base/error.h"

namespace tenon::tokenization {
namespace {

TokenId read_id(const Field& field, int id_limit) {
  const int64_t id = field.integer();
  if (id < 0 || id >= id_limit) field.fail(fmt::format("is {}, and ids run from 0 to {}", id, id_limit - 1));
  return static_cast<TokenId>(id);
}

TokenId read_name_and_id(const Field& field, int id_limit) {
  const std::vector<Field> items = field.items();
  if (items.size() != 2) field.fail("must be a token and its id");
  return read_id(items[1], id_limit);
}

Field special_token_ids(const Field& step, const Field& name) {
  for (const auto& [key, token] : step["special_tokens"].members()) {
    if (key == name.string()) return token["ids"];
  }
  name.fail(fmt::format("is {}, which special_tokens does not define", quote(name.string())));
}

// The ids of one item of a template. A text is one id.
std::vector<TokenId> read_item(const Field& step, const Field& item, int id_limit) {
  if (const Field sequence = item["Sequence"]; sequence.present()) {
    const std::string& name = sequence["id"].string();
    if (name != "A" && name != "B") sequence["id"].unsupported("A, B");
    return {name == "A" ? PostProcessor::kFirstText : PostProcessor::kSecondText};
  }
  const Field ids = special_token_ids(step, item["SpecialToken"]["id"]);
  if (!ids.is_array()) ids.fail("must be a list");
  std::vector<TokenId> result;
  for (const Field& id : ids.items()) result.push_back(read_id(id, id_limit));
  return result;
}

std::optional<PostProcessor::Pair> read_pair(const Field& step, int id_limit) {
  PostProcessor::Pair pair{.items = {}, .first_segment = 0};
  for (const Field& item : step["pair"].items()) {
    const int64_t segment = item[item.has("Sequence") ? "Sequence" : "SpecialToken"]["type_id"].integer();
    if (segment != 1 && (segment != 0 || pair.first_segment < pair.items.size())) return std::nullopt;
    std::ranges::copy(read_item(step, item, id_limit), std::back_inserter(pair.items));
    if (segment == 0) pair.first_segment = pair.items.size();
  }
  for (const TokenId text : {PostProcessor::kFirstText, PostProcessor::kSecondText}) {
    if (std::ranges::count(pair.items, text) != 1) return std::nullopt;
  }
  return pair;
}

PostProcessor read_template(const Field& step, int id_limit) {
  PostProcessor result;
  int texts = 0;
  for (const Field& item : step["single"].items()) {
    for (const TokenId id : read_item(step, item, id_limit)) {
      if (id == PostProcessor::kSecondText) item["Sequence"]["id"].unsupported("A");
      if (id == PostProcessor::kFirstText) {
        ++texts;
      } else {
        (texts == 0 ? result.before : result.after).push_back(id);
      }
    }
  }
  if (texts != 1) step["single"].fail("must hold the text exactly once");
  try {
    result.pair = read_pair(step, id_limit);
  } catch (const ModelError&) {
    result.pair.reset();  // Only a request for a pair is refused.
  }
  return result;
}

}  // namespace

PostProcessor PostProcessor::bert(TokenId start, TokenId separator) {
  return {{start}, {separator}, Pair{{start, kFirstText, separator, kSecondText, separator}, 3}};
}

PostProcessor PostProcessor::roberta(TokenId start, TokenId separator) {
  return {{start}, {separator}, Pair{{start, kFirstText, separator, separator, kSecondText, separator}, 6}};
}

PostProcessor read_post_processor(const Field& field, int id_limit) {
  std::optional<PostProcessor> result;
  for (const Field& step : field.steps("processors")) {
    const std::string type = step["type"].string();
    if (type == "ByteLevel") continue;  // It only moves offsets.
    if (result) step.fail("is a second step that adds tokens, which is not supported");
    if (type == "TemplateProcessing") {
      result = read_template(step, id_limit);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      const auto form = type == "BertProcessing" ? PostProcessor::bert : PostProcessor::roberta;
      result = form(read_name_and_id(step["cls"], id_limit), read_name_and_id(step["sep"], id_limit));
    } else {
      step["type"].unsupported("BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing, Sequence");
    }
  }
  return result.value_or(PostProcessor{});
}

}  // namespace tenon::tokenization

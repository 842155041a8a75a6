#include "text/tokenizer/post_processor.h"

#include <fmt/core.h>

#include <optional>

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

PostProcessor read_template(const Field& step, int id_limit) {
  PostProcessor result;
  int sequences = 0;
  for (const Field& item : step["single"].items()) {
    if (const Field sequence = item["Sequence"]; sequence.present()) {
      if (sequence["id"].string() != "A") sequence["id"].unsupported("A");
      ++sequences;
      continue;
    }
    const Field ids = special_token_ids(step, item["SpecialToken"]["id"]);
    if (!ids.is_array()) ids.fail("must be a list");
    for (const Field& id : ids.items()) {
      (sequences == 0 ? result.before : result.after).push_back(read_id(id, id_limit));
    }
  }
  if (sequences != 1) step["single"].fail("must hold the text exactly once");
  return result;
}

}  // namespace

PostProcessor read_post_processor(const Field& field, int id_limit) {
  std::optional<PostProcessor> result;
  for (const Field& step : field.steps("processors")) {
    const std::string type = step["type"].string();
    if (type == "ByteLevel") continue;  // It only moves offsets.
    if (result) step.fail("is a second step that adds tokens, which is not supported");
    if (type == "TemplateProcessing") {
      result = read_template(step, id_limit);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      result = {{read_name_and_id(step["cls"], id_limit)}, {read_name_and_id(step["sep"], id_limit)}};
    } else {
      step["type"].unsupported("BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing, Sequence");
    }
  }
  return result.value_or(PostProcessor{});
}

}  // namespace tenon::tokenization

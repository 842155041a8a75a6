#include "frontend/pooling/prompt_writer.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>
#include "frontend/prompt/conversation.h"
#include "text/tokenizer/shield.h"

namespace tenon {

PromptWriter::PromptWriter(const Frontend& frontend, const Field& request, const PromptTemplate* source,
                           const InputReader& reader, WorkLease& lease)
    : frontend_(frontend),
      source_(source),
      writes_pairs_(!embeds(frontend.pooling_for("model").usual_task)),
      reader_(reader),
      lease_(lease) {
  if (source == nullptr) return;
  const Field arguments = request["chat_template_kwargs"];
  const Field instruction = request["instruction"];
  const uint64_t bytes = (arguments ? bytes_to_render(arguments.json()) : 0) +
                         (instruction ? bytes_to_render(instruction.json()) : 0);
  lease.add(bytes, "chat_template_kwargs");
  variables_ = std::make_unique<Json>(parse_json(source->variables, "sentence_bert_config.json"));
  variables_->emplace("add_generation_prompt", false);
  variables_->update(template_arguments(arguments));
  check_template();
  if (instruction && !instruction.text().empty() && !arguments["instruction"]) place_instruction(instruction);
}

PromptWriter::~PromptWriter() = default;

// A template for chat drops roles that it does not know, and every document would then get the same score.
void PromptWriter::check_template() {
  const std::string prompt = render("a", "a");
  if (prompt != render("a", "b") && (!writes_pairs_ || prompt != render("b", "a"))) return;
  throw RequestError("model",
                     "The model's template, in {}, does not write the messages whose {}. Give one that does "
                     "with --chat-template",
                     source_->source.origin(false),
                     writes_pairs_ ? "roles are query and document" : "role is user");
}

// vLLM's templates take it as a variable, and sentence-transformers' as a system message.
void PromptWriter::place_instruction(const Field& instruction) {
  const std::string without = render("", "");
  const std::string text = shown(instruction.text());
  (*variables_)["instruction"] = text;
  if (render("", "") != without) return;
  system_message_ = text;
  if (render("", "").find(text) != std::string::npos) return;
  instruction.reject("would not reach the model, since the template in {} leaves it out",
                     source_->source.origin(false));
}

// Without a template, the texts have to bring the prompt's control tokens themselves.
std::string PromptWriter::shown(std::string_view text) const {
  return source_ == nullptr ? std::string(text)
                            : frontend_.control_tokens().keep_as_text(Shield::keep_marks(text));
}

std::string PromptWriter::render(std::string_view query, std::string_view document) {
  if (source_ == nullptr) return fmt::format("{}{}", query, document);
  Json& messages = (*variables_)["messages"] = Json::array();
  const auto add = [&](const char* role, std::string text) {
    Json content = std::move(text);
    if (source_->source.wants_content_parts())
      content = Json::array({{{"type", "text"}, {"text", std::move(content)}}});
    messages.push_back({{"role", role}, {"content", std::move(content)}});
  };
  if (system_message_) add("system", *system_message_);
  if (writes_pairs_) add("query", shown(query));
  add(writes_pairs_ ? "document" : "user", shown(document));
  lease_.borrow(bytes_to_render(messages), "");
  std::string prompt = source_->source.render(*variables_);
  boost::replace_all(prompt, Shield::kEscapedMark, Shield::kMark);
  return prompt;
}

std::vector<TokenId> PromptWriter::encode(std::string_view query, std::string_view document,
                                          const Field& input) {
  std::vector<TokenId> ids = reader_.encode(render(query, document), input, source_ != nullptr);
  if (!reader_.adds_special_tokens(source_ == nullptr || source_->adds_special_tokens)) return ids;
  return frontend_.tokenizer()->join(ids).ids;
}

// A cut may fall inside a character, whose remains are dropped.
std::string PromptWriter::decode(InputReader::Ids ids) const {
  constexpr std::string_view kReplacement = "\uFFFD";
  const std::string whole = frontend_.tokenizer()->decode(
      ids, {.skip_special_tokens = false, .spaces_between_special_tokens = false});
  std::string_view text = whole;
  while (text.starts_with(kReplacement)) text.remove_prefix(kReplacement.size());
  while (text.ends_with(kReplacement)) text.remove_suffix(kReplacement.size());
  return std::string(text);
}

std::string PromptWriter::start_of(const ScoredText& text, size_t tokens) const {
  if (tokens == SIZE_MAX) return std::string(text.text);
  const std::vector<TokenId> ids = reader_.encode(shown(text.text), text.field, source_ != nullptr);
  return ids.size() <= tokens ? std::string(text.text) : decode(std::span(ids).first(tokens));
}

Prompt PromptWriter::make(std::string_view query, std::string_view document, const Field& input) {
  std::vector<TokenId> ids = encode(query, document, input);
  if (reader_.truncates() && ids.size() > reader_.room_beside(0)) {
    const std::vector<TokenId> first = reader_.encode(shown(query), input, source_ != nullptr);
    const std::vector<TokenId> second = reader_.encode(shown(document), input, source_ != nullptr);
    const size_t longest = reader_.room_beside(0);
    // Tokens may merge otherwise where the texts meet the prompt, so the first try can be a little too long.
    for (size_t fixed = encode("", "", input).size(); ids.size() > longest;) {
      const auto [kept_first, kept_second] = reader_.cut_pair(first, second, reader_.room_beside(fixed));
      ids = encode(decode(kept_first), decode(kept_second), input);
      fixed = ids.size() - std::min(ids.size(), kept_first.size() + kept_second.size());
    }
  }
  return reader_.fitted({.ids = std::move(ids)}, input);
}

}  // namespace tenon

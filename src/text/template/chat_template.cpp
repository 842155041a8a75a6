#include "text/template/chat_template.h"

#include "text/template/content_format.h"
#include "text/template/conversation.h"
#include "text/template/evaluator.h"
#include "text/template/model_files.h"
#include "text/template/operators.h"
#include "text/template/parser.h"
#include "text/template/template_error.h"

namespace tenon {
namespace {

struct Program {
  jinja::Block statements;
  bool wants_content_parts;
  jinja::TemplateSource source;
};

Program compile(const jinja::TemplateSource& source) {
  try {
    jinja::Block statements = jinja::parse_template(source.text);
    const bool wants_content_parts = jinja::loops_over_content(statements);
    return {std::move(statements), wants_content_parts, source};
  } catch (const jinja::TemplateError& error) {
    throw ModelError("the chat template in {} cannot be used: {}", source.origin, error.what());
  }
}

}  // namespace

struct ChatTemplate::Compiled {
  // Null if the model has only templates of other names.
  const Program* choose(bool has_tools) const {
    if (has_tools && for_tools) return &*for_tools;
    return standard ? &*standard : nullptr;
  }

  std::optional<Program> standard;
  std::optional<Program> for_tools;
  std::string names;  // Of all the model's templates, for errors.
  std::map<std::string, std::string> special_tokens;
};

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& folder,
                                               const std::optional<std::string>& source) {
  const std::map<std::string, jinja::TemplateSource> sources = jinja::read_templates(folder);
  if (sources.empty() && !source) return std::nullopt;

  auto compiled = std::make_shared<Compiled>();
  if (source) {
    const auto named = sources.find(*source);
    compiled->standard =
        compile(named != sources.end() ? named->second : jinja::TemplateSource{*source, "--chat-template"});
  } else {
    for (const auto& [name, text] : sources) {
      if (text.text.empty()) {
        throw ModelError("the chat template in {} is empty: fetch it again, or give --chat-template",
                         text.origin);
      }
      if (name == "default") compiled->standard = compile(text);
      if (name == "tool_use") compiled->for_tools = compile(text);
      compiled->names += (compiled->names.empty() ? "" : ", ") + name;
    }
  }
  compiled->special_tokens = jinja::read_special_tokens(folder);
  ChatTemplate result;
  result.compiled_ = std::move(compiled);
  return result;
}

std::string ChatTemplate::render(const Json& variables, bool continue_final_message) const {
  using jinja::Value;
  try {
    jinja::Heap heap;
    jinja::Entries entries = jinja::prepare_variables(heap, variables);
    for (const auto& [name, token] : compiled_->special_tokens) {
      const Value key = Value::string(name);
      if (!find_key(heap, entries, key)) entries.push_back({key, Value::string(token)});
    }
    const Program* program =
        compiled_->choose(!find_key(heap, entries, Value::string("tools"))->is(jinja::Kind::kNone));
    if (!program) {
      throw RequestError("messages",
                         "the model has no default chat template, only {}: name one with --chat-template",
                         compiled_->names);
    }
    std::optional<jinja::Continuation> continuation;
    if (continue_final_message) continuation.emplace(heap, entries);
    std::string prompt = jinja::Evaluator(heap).render(program->statements, entries);
    if (continuation) continuation->cut(prompt);
    return prompt;
  } catch (const jinja::RaisedError& error) {
    throw RequestError("messages", "{}", error.what());
  } catch (const jinja::TemplateError& error) {
    throw RequestError("messages", "the chat template failed: {}", error.what());
  }
}

bool ChatTemplate::wants_content_parts(bool has_tools) const {
  const Program* program = compiled_->choose(has_tools);
  return content_as_parts_.value_or(program && program->wants_content_parts);
}

ChatTemplate ChatTemplate::with_content_parts(std::optional<bool> as_parts) const {
  ChatTemplate copy = *this;
  if (as_parts) copy.content_as_parts_ = as_parts;
  return copy;
}

bool ChatTemplate::mentions(std::string_view text) const {
  const auto has_it = [&](const std::optional<Program>& program) {
    return program && program->source.text.find(text) != std::string::npos;
  };
  return has_it(compiled_->standard) || has_it(compiled_->for_tools);
}

std::string ChatTemplate::origin(bool has_tools) const {
  const Program* program = compiled_->choose(has_tools);
  return program != nullptr ? std::filesystem::path(program->source.origin).filename().string() : "";
}

}  // namespace tenon

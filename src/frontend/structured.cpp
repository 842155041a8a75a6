#include "frontend/structured.h"

#include <algorithm>
#include <array>

#include "grammar/constraint.h"

namespace tenon {
namespace {

using enum grammar::Format::Kind;

OutputFormat any_object(const Field& field) {
  return OutputFormat::of(kJsonSchema, R"({"type":"object"})", field.path());
}

OutputFormat read_schema(const Field& field) {
  return OutputFormat::of(kJsonSchema, field.is_string() ? field.as<std::string>() : field.dump(),
                          field.path());
}

OutputFormat read_regex(const Field& field) {
  return OutputFormat::of(kRegex, field.as<std::string>(), field.path());
}

OutputFormat read_grammar(const Field& field) {
  return OutputFormat::of(kGrammar, field.as<std::string>(), field.path());
}

OutputFormat read_choice(const Field& field) {
  if (field.size() == 0) field.reject("must not be empty");
  for (size_t i = 0; i < field.size(); ++i) {
    if (const Field item = field.item(i); !item.is_string()) item.reject_type("a string");
  }
  return OutputFormat::of(kChoice, field.dump(), field.path());
}

struct Spelling {
  std::string_view member;  // of structured_outputs
  std::string_view older;
  OutputFormat (*read)(const Field&);
};

constexpr std::array kSpellings{
    Spelling{"json", "guided_json", read_schema},
    Spelling{"regex", "guided_regex", read_regex},
    Spelling{"choice", "guided_choice", read_choice},
    Spelling{"grammar", "guided_grammar", read_grammar},
};

std::optional<OutputFormat> read_response_format(const Field& field) {
  if (!field) return std::nullopt;
  const auto type = field["type"].as<std::string>();
  if (type == "text") return std::nullopt;
  if (type == "json_object") return any_object(field);
  if (type != "json_schema") field["type"].reject_type(R"("text", "json_object" or "json_schema")");
  const Field schema = field["json_schema"]["schema"];
  if (!schema) schema.reject_type("a JSON Schema");
  return read_schema(schema);
}

void check_members(const Field& options) {
  options.for_each_member([](const std::string& name, const Field& member) {
    if (!member || name == "json_object" || name == "whitespace_pattern" || name == "disable_any_whitespace")
      return;
    if (std::ranges::count(kSpellings, name, &Spelling::member) > 0) return;
    // These hold whatever their value: there is one back end, and a schema has to ask for other properties.
    if (name != "disable_fallback" && name != "disable_additional_properties")
      member.reject("is not supported");
    member.as<bool>();
  });
}

void read_whitespace(const Field& request, std::optional<OutputFormat>& format) {
  const Field options = request["structured_outputs"];
  const bool is_fixed = options["disable_any_whitespace"].get<bool>().value_or(false);
  if (format && format->is_json()) format->source.fixed_whitespace = is_fixed;
  for (const Field& pattern : {request["guided_whitespace_pattern"], options["whitespace_pattern"]}) {
    if (!pattern) continue;
    if (!format || !format->is_json()) pattern.reject("applies only to JSON output");
    format->source.whitespace_pattern = read_short_string(pattern);
  }
}

std::unique_ptr<grammar::Compilation> compile(const Frontend& frontend, const OutputFormat& format,
                                              std::function<void()> wake) {
  const size_t limit = format.is_json() ? grammar::kMaxSchemaBytes : grammar::kMaxSourceBytes;
  if (const size_t bytes = format.source.text_bytes(); bytes > limit)
    throw RequestError(format.top_field(), "{} has {} bytes, and the limit is {}", format.field, bytes,
                       limit);
  grammar::Source source = format.source;
  source.fixed_whitespace |= frontend.options().disable_any_whitespace;
  return frontend.grammars_for(format.top_field()).start(std::move(source), std::move(wake));
}

}  // namespace

std::optional<OutputFormat> read_output_format(const Field& request) {
  std::optional<OutputFormat> format = read_response_format(request["response_format"]);
  const auto take = [&](const Field& field, auto read) {
    if (!field) return;
    if (format) field.reject("cannot be used together with {}: a reply has one format", format->field);
    format = read(field);
  };
  const Field options = request["structured_outputs"];
  check_members(options);
  for (const Spelling& spelling : kSpellings) {
    take(options[spelling.member], spelling.read);
    take(request[spelling.older], spelling.read);
  }
  if (options["json_object"].get<bool>().value_or(false)) take(options["json_object"], any_object);
  read_whitespace(request, format);
  return format;
}

std::shared_ptr<grammar::Compilation> start_compiling(const Frontend& frontend,
                                                      const GenerationRequest& request,
                                                      std::function<void()> wake) {
  if (!request.format) return nullptr;
  return compile(frontend, *request.format, std::move(wake));
}

void apply_format(const Frontend& frontend, GenerationRequest& request) {
  if (!request.format) return;
  const OutputFormat& format = *request.format;
  auto rules = std::make_shared<grammar::Rules>();
  rules->stop_tokens = request.params.stop_token_ids;
  std::ranges::copy(frontend.defaults().eos_token_ids,
                    std::back_inserter(request.ignore_eos ? rules->filler_tokens : rules->stop_tokens));
  try {
    rules->grammar = compile(frontend, format, {})->result();
  } catch (const grammar::GrammarError& error) {
    throw RequestError(format.top_field(), "{} cannot be used: {}", format.field, error.what());
  }
  if (rules->stop_tokens.empty() && rules->filler_tokens.empty()) {
    throw RequestError(format.top_field(),
                       "{} needs a token to end with, and this model has none. Set stop_token_ids",
                       format.field);
  }
  request.format_rules = std::move(rules);
}

}  // namespace tenon

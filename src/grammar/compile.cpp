#include "grammar/compile.h"

#include <xgrammar/matcher.h>

#include <algorithm>

#include "grammar/budget.h"
#include "grammar/pattern.h"
#include "grammar/schema.h"

namespace tenon::grammar {
namespace {

using xgrammar::Grammar;

// Enough to indent deeply. With no limit, a model that is at a loss writes white space until it is cut off.
constexpr int kMaxWhitespace = 32;

xgrammar::TokenizerInfo token_table(const Tokenizer& tokenizer, int logits) {
  std::vector<std::string> bytes(logits);
  for (TokenId id = 0; id < std::min(logits, tokenizer.size()); ++id) {
    if (!tokenizer.is_special(id)) bytes[id] = tokenizer.token_bytes(id);
  }
  // Stop tokens differ between requests, so Matcher sees to them.
  return {bytes, xgrammar::VocabType::RAW, logits, std::vector<int32_t>()};
}

bool matches_empty_text(const std::string& regex) {
  xgrammar::GrammarCompiler compiler(xgrammar::TokenizerInfo({"a"}), /*max_threads=*/1,
                                     /*cache_enabled=*/false);
  return xgrammar::GrammarMatcher(compiler.CompileRegex(respell_regex(regex))).IsCompleted();
}

Grammar json_grammar(const Source& source, const PlainSchema& schema) {
  // Where XGrammar cannot make an automaton of a pattern, it lets the pattern write unescaped quotes.
  for (const auto& [alone, pattern] : schema.patterns) {
    if (Grammar::FromJSONSchema(alone).ToString().find("Regex(") != std::string::npos) continue;
    throw GrammarError(
        "the \"pattern\" {:.200} is not supported: it repeats too much, or needs a quote, a backslash or a "
        "control character",
        pattern);
  }
  if (source.whitespace_pattern) {
    if (!matches_empty_text(*source.whitespace_pattern)) {
      throw GrammarError("whitespace_pattern is supported only if it matches the empty string");
    }
    return Grammar::FromJSONSchema(schema.text, /*any_whitespace=*/false, std::nullopt, {{",", ":"}});
  }
  return Grammar::FromJSONSchema(schema.text, !source.fixed_whitespace, std::nullopt, std::nullopt,
                                 /*strict_mode=*/true, kMaxWhitespace);
}

Grammar written_grammar(const std::string& text) {
  if (text.find('\0') != std::string::npos) throw GrammarError("it holds a NUL character");
  if (text.find("::=") != std::string::npos) return Grammar::FromEBNF(text);
  // Its schema would not pass through simplify_schema.
  if (text.find("%json") != std::string::npos) throw GrammarError("%json is not supported");
  return Grammar::FromLark(text);
}

Compiled compile_within_limits(const Source& source, std::shared_ptr<const Vocabulary> vocabulary,
                               const std::atomic<bool>& cancelled) {
  using enum Source::Kind;
  const PlainSchema schema = source.kind == kJsonSchema ? simplify_schema(source.text) : PlainSchema();
  const std::string text = source.kind == kChoice ? choice_grammar(source.text) : source.text;

  const Budget budget({kMaxCompileBytes, kMaxCompileTime, &cancelled});
  const auto parse = [&] {
    if (source.kind == kJsonSchema) return json_grammar(source, schema);
    if (source.kind == kRegex) return Grammar::FromRegex(respell_regex(text));
    return source.kind == kChoice ? Grammar::FromEBNF(text) : written_grammar(text);
  };
  // Its cache lets equal rules share their work. It is not kept, since a budget may interrupt an update.
  const xgrammar::CompiledGrammar grammar =
      xgrammar::GrammarCompiler(vocabulary->tokens, /*max_threads=*/1, /*cache_enabled=*/true,
                                kMaxCompileBytes / 2)
          .CompileGrammar(parse());
  budget.check();
  const uint64_t bytes = std::max<int64_t>(budget.bytes(), static_cast<int64_t>(grammar.MemorySizeBytes()));
  return {std::move(vocabulary), grammar, source.kind == kJsonSchema, bytes};
}

}  // namespace

Vocabulary::Vocabulary(const Tokenizer& tokenizer, int logits) : tokens(token_table(tokenizer, logits)) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\n'; };
  for (TokenId id = 0; id < logits; ++id) {
    if (std::ranges::any_of(tokens.GetDecodedVocab()[id], is_control)) not_json.push_back(id);
  }
}

Compiled compile(const Source& source, std::shared_ptr<const Vocabulary> vocabulary,
                 const std::atomic<bool>& cancelled) {
  try {
    return compile_within_limits(source, std::move(vocabulary), cancelled);
  } catch (const OverBudget& error) {
    throw GrammarError(
        "compiling it takes too much {} (the limits are {} s and {} MiB). Use fewer properties, less nesting "
        "or "
        "smaller repetition counts",
        error.what(), kMaxCompileTime.count(), kMaxCompileBytes >> 20);
  } catch (const std::exception& error) {
    // XGrammar puts the C++ condition that failed before its reason.
    std::string_view reason = error.what();
    constexpr std::string_view kEndOfCondition = " is false: ";
    if (const size_t end = reason.find(kEndOfCondition); end != std::string_view::npos) {
      reason.remove_prefix(end + kEndOfCondition.size());
    }
    // It goes on to say what it would do instead.
    for (const char* instead : {"; ignoring", "; falling back", ". It is ignored"}) {
      reason = reason.substr(0, reason.find(instead));
    }
    throw GrammarError("{:.500}", reason);
  }
}

}  // namespace tenon::grammar

#include "grammar/compile.h"

#include <xgrammar/matcher.h>

#include <algorithm>

#include "grammar/budget.h"
#include "grammar/pattern.h"
#include "grammar/schema.h"

namespace tenon::grammar {
namespace {

using xgrammar::CompiledGrammar;
using xgrammar::Grammar;
using xgrammar::GrammarCompiler;

// Enough to indent deeply. With no limit, a model that is at a loss writes white space until it is cut off.
constexpr int kMaxWhitespace = 32;

bool matches_empty_text(const std::string& regex) {
  GrammarCompiler compiler(xgrammar::TokenizerInfo({"a"}), /*max_threads=*/1,
                           /*cache_enabled=*/false);
  return xgrammar::GrammarMatcher(compiler.CompileRegex(respell_regex(regex, Spelling::kCharacters)))
      .IsCompleted();
}

CompiledGrammar compile_json(GrammarCompiler& compiler, const Source& source, const PlainSchema& schema) {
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
    return compiler.CompileJSONSchema(schema.text, /*any_whitespace=*/false, std::nullopt, {{",", ":"}});
  }
  return compiler.CompileJSONSchema(schema.text, !source.fixed_whitespace, std::nullopt, std::nullopt,
                                    /*strict_mode=*/true, kMaxWhitespace);
}

CompiledGrammar compile_written(GrammarCompiler& compiler, const std::string& text) {
  if (text.find('\0') != std::string::npos) throw GrammarError("it holds a NUL character");
  if (text.find("::=") != std::string::npos) return compiler.CompileGrammar(text);
  // Its schema would not pass through simplify_schema.
  if (text.find("%json") != std::string::npos) throw GrammarError("%json is not supported");
  return compiler.CompileLark(text);
}

Compiled compile_within_limits(const Source& source, std::shared_ptr<const Vocabulary> vocabulary,
                               const std::atomic<bool>& cancelled) {
  using enum Source::Kind;
  const PlainSchema schema = source.kind == kJsonSchema ? simplify_schema(source.text) : PlainSchema();
  const std::string text = source.kind == kChoice ? choice_grammar(source.text) : source.text;

  const Budget budget({kMaxCompileBytes, kMaxCompileTime, &cancelled});
  // The compiler is given text, since it would print a Grammar and parse it again, which garbles "n\xe9e".
  const CompiledGrammar grammar = [&] {
    // Its cache lets equal rules share their work. It is not kept, since a budget may interrupt an update.
    GrammarCompiler compiler(vocabulary->tokens(), /*max_threads=*/1, /*cache_enabled=*/true,
                             kMaxCompileBytes / 2);
    if (source.kind == kJsonSchema) return compile_json(compiler, source, schema);
    if (source.kind == kRegex) return compiler.CompileRegex(respell_regex(text, Spelling::kCharacters));
    return source.kind == kChoice ? compiler.CompileGrammar(text) : compile_written(compiler, text);
  }();
  budget.check();
  const uint64_t bytes = std::max<int64_t>(budget.bytes(), static_cast<int64_t>(grammar.MemorySizeBytes()));
  return {std::move(vocabulary), grammar, source.kind == kJsonSchema, bytes};
}

}  // namespace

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

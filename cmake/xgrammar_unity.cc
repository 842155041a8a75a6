// The parts of XGrammar that Tenon uses. As one translation unit, their templates are compiled only once.

#define XGRAMMAR_LOG_CUSTOMIZE 1
#include "support/logging.h"

// It warns where it is about to ignore part of a schema or a pattern. Tenon refuses those.
#undef XGRAMMAR_LOG_WARNING
#define XGRAMMAR_LOG_WARNING XGRAMMAR_LOG_FATAL

#include "compiled_grammar.cc"
#include "config.cc"
#include "earley_parser.cc"
#include "fsm.cc"
#include "fsm_builder.cc"
#include "grammar.cc"
#include "grammar_builder.cc"
#include "grammar_compiler.cc"
#include "grammar_functor.cc"
#include "grammar_matcher.cc"
#include "grammar_parser.cc"
#include "grammar_printer.cc"
#include "json_schema_converter.cc"
#include "lark_converter.cc"
#include "regex_converter.cc"
#include "suffix_automata.cc"
#include "support/recursion_guard.cc"
#include "tokenizer_info.cc"

// The schema converter refers to these.
#include "converter_ext/cohere.cc"
#include "converter_ext/deepseek.cc"
#include "converter_ext/gemma.cc"
#include "converter_ext/glm.cc"
#include "converter_ext/kimi_k3.cc"
#include "converter_ext/minimax.cc"
#include "converter_ext/qwen.cc"
// Two of them use this name.
#define kStringCacheKey kMinimaxStringCacheKey
#include "converter_ext/minimax_m3.cc"

namespace xgrammar {

void LogFatalImpl(const std::string&, int, const std::string& message) { throw XGrammarError(message); }

void LogMessageImpl(const std::string&, int, int, const std::string&) {}

Result<Grammar, StructuralTagError> StructuralTagToGrammar(const std::string&,
                                                           const std::optional<TokenizerInfo>&) {
  throw XGrammarError("structural tags are not built in");
}

}  // namespace xgrammar

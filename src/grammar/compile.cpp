#include "grammar/compile.h"

#include <nlohmann/json.hpp>

#include "grammar/budget.h"
#include "grammar/notation.h"
#include "grammar/regex.h"
#include "grammar/schema_reader.h"
#include "grammar/schema_shapes.h"

namespace tenon::grammar {
namespace {

using enum Format::Kind;

// Says which format the work failed on.
template <typename Work>
auto naming(const Format& format, const Work& work) try {
  return work();
} catch (const Error& error) {
  throw GrammarError("{}{}{}", format.name, format.name.empty() ? "" : ": ", error.what());
}

Language::Whitespace whitespace_of(const Source& source) {
  using enum Language::Whitespace;
  if (!source.whitespace_pattern) return source.fixed_whitespace ? kAfterSeparators : kAny;
  if (!texts_matching(*source.whitespace_pattern).accepts(""))
    throw GrammarError("whitespace_pattern is supported only if it matches the empty string");
  return kAbsent;
}

// `documents` has the JSON of each format that is JSON.
Language language_of(const Source& source, const std::vector<Json>& documents) {
  Language language{.whitespace = whitespace_of(source), .passages = source.passages};
  SchemaStore store;
  SchemaShapes shapes(store, language);
  std::vector<ValueId> values;
  for (const Format& format : source.formats) {
    const Json& document = documents[values.size()];
    values.push_back(naming(format, [&] {
      if (format.kind == kJsonSchema) return shapes.add(read_schema(document, store));
      Nfa texts = format.kind == kRegex ? texts_matching(format.text)
                                        : Nfa::of_literals(document.get<std::vector<std::string>>());
      const ValueId value = language.add_value();
      language.add_shape({.value = value, .text = language.add_text(std::move(texts), false)});
      return value;
    }));
  }
  Notations notations(language);
  std::vector<ValueId> spelt;
  for (const Format& format : source.formats) {
    const size_t index = spelt.size();
    spelt.push_back(naming(format, [&] {
      if (format.notation == Format::Notation::kJson) return values[index];
      return notations.respell(values[index], format.notation, ParameterTypes::of(documents[index]));
    }));
  }
  language.drop_impossible_shapes();
  for (size_t index = 0; index < values.size(); ++index) {
    if (!language.shapes_of_value[spelt[index]].empty()) continue;
    naming(source.formats[index], [&] {
      if (source.formats[index].kind != kJsonSchema) throw GrammarError("no text matches it");
      if (!language.shapes_of_value[values[index]].empty())
        throw GrammarError("they require a key or a string that this model's format cannot hold");
      throw GrammarError("nothing satisfies the schema at {:.200}",
                         shapes.place_of_impossible(values[index]));
    });
  }
  for (Passage& passage : language.passages) {
    for (Passage::Exit& exit : passage.exits) exit.value = spelt[exit.value];
  }
  for (size_t index = 0; index < spelt.size(); ++index)
    naming(source.formats[index], [&] { notations.lay_out(spelt[index], source.formats[index].notation); });
  return language;
}

}  // namespace

std::shared_ptr<const Compiled> Translator::compile(const Source& source,
                                                    std::chrono::nanoseconds most_cpu_time,
                                                    const std::atomic<bool>& cancelled) {
  std::call_once(has_tokens_, [&] { tokens_ = std::make_shared<TokenTrie>(tokenizer_, logits_); });
  if (source.is_context_free())
    std::call_once(has_vocabulary_, [&] { vocabulary_ = make_vocabulary(tokens_); });
  std::vector<Json> documents;
  for (const Format& format : source.formats) {
    const bool is_json = format.kind == kJsonSchema || format.kind == kChoice;
    documents.push_back(naming(format, [&] { return is_json ? parse_json(format.text, "it") : Json(); }));
  }

  const Budget budget({kMaxCompileBytes, most_cpu_time, &cancelled});
  const std::shared_ptr<Compiled> compiled =
      source.is_context_free() ? compile_context_free(source, vocabulary_)
                               : compiled_from(language_of(source, documents), tokens_, automata_);
  budget.check();
  compiled->bytes = std::max<int64_t>(budget.bytes(), 0);
  return compiled;
}

}  // namespace tenon::grammar

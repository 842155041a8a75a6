#include "grammar/notation.h"

#include <algorithm>
#include <array>
#include "grammar/regex.h"

#include <utility>
#include "text/tokenizer/utf8.h"
#include "text/tools/syntax.h"

namespace tenon::grammar {
namespace {

using Kind = Language::Shape::Kind;
using Notation = Format::Notation;

// [\s\S] would leave out the characters that only some readers count as white space.
constexpr std::string_view kAnything = "[\\u0000-\U0010FFFF]*";
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kPythonWords{
    {{"null", "None"}, {"true", "True"}, {"false", "False"}}};

bool has_tags(Notation notation) { return notation == Notation::kQwenTags || notation == Notation::kGlmTags; }

// The expression for exactly this marker.
std::string literally(std::string_view marker) {
  std::string expression;
  for (const char byte : marker) expression += byte == '|' ? "\\|" : std::string(1, byte);
  return expression;
}

// The expression for the texts that would end a value too early.
std::string with_closer(Notation notation) {
  const std::string closers =
      notation == Notation::kQwenTags
          ? fmt::format("{}|{}|{}", qwen::kParameterEnd, qwen::kParameter, qwen::kFunctionEnd)
      : notation == Notation::kGlmTags ? fmt::format("{}|{}", glm::kValueEnd, glm::kCallEnd)
                                       : literally(gemma::kQuote);
  return fmt::format("{0}({1}){0}", kAnything, closers);
}

// Further alternatives of that: the bare texts that would not be read back as strings.
std::string or_other_types(JsonTypes types) {
  using namespace json_type;
  if ((types & kString) == 0) types = kAny;
  std::string expression;
  if ((types & kArray) != 0) expression += fmt::format(R"(|\[{})", kAnything);
  if ((types & kObject) != 0) expression += fmt::format(R"(|\{{{})", kAnything);
  if ((types & kNull) != 0) expression += "|null|None";
  if ((types & kBoolean) != 0) expression += "|[Tt]rue|[Ff]alse";
  if ((types & kInteger) != 0) expression += "|-?(0|[1-9][0-9]*)";
  if ((types & kFraction) != 0) expression += R"(|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?)";
  return expression;
}

std::string closer_of_value(Notation notation) {
  return notation == Notation::kQwenTags ? fmt::format("\n{}", qwen::kParameterEnd)
                                         : std::string(glm::kValueEnd);
}

}  // namespace

ValueId Notations::respell(ValueId object, Notation notation, const ParameterTypes& types) {
  if (std::exchange(notation_, notation) != notation) {
    values_.clear();
    if (notation == Notation::kGemma) language_.delimiters = {gemma::kQuote};
    if (notation == Notation::kGlmTags)
      language_.delimiters = {glm::kKey, glm::kKeyEnd, glm::kValue, glm::kValueEnd};
  }
  const ValueId root = value_for({object, notation == Notation::kGemma ? Role::kInner : Role::kArguments});
  while (!unshaped_.empty()) {
    const auto [use, to] = unshaped_.back();
    unshaped_.pop_back();
    add_shapes(use, to, types);
  }
  return root;
}

ValueId Notations::value_for(Use use) {
  const auto [entry, is_new] = values_.try_emplace(use);
  if (is_new) unshaped_.emplace_back(use, entry->second = language_.add_value());
  return entry->second;
}

void Notations::add_shapes(Use use, ValueId to, const ParameterTypes& types) {
  const Role role = use.role;
  const auto add = [&](Shape shape) {
    shape.value = to;
    language_.add_shape(std::move(shape));
  };
  for (const int index : std::vector(language_.shapes_of_value[use.value])) {
    Shape shape = language_.shapes[index];
    if (shape.kind == Kind::kString) {
      for (const Frame& frame : frames_for(use)) {
        if (role == Role::kArgument && has_tags(notation_))
          closed_shapes_.insert(static_cast<int>(language_.shapes.size()));
        add(framed(shape, frame));
      }
      continue;
    }
    const bool is_python = notation_ == Notation::kPython;
    if (shape.kind == Kind::kBare &&
        (is_python || (notation_ == Notation::kQwenTags && role == Role::kArgument)))
      shape = with_python_words(std::move(shape), !is_python);
    for (int place = 0; place < std::ssize(shape.members); ++place) {
      Language::Member& member = shape.members[place];
      const ValueId key = member.key;
      if (role != Role::kArguments || shape.kind != Kind::kObject) {
        member.value = value_for({member.value, Role::kInner});
        if (shape.kind == Kind::kObject) member.key = value_for({key, Role::kInnerKey});
        continue;
      }
      member.value = value_for(
          {member.value, Role::kArgument, place < shape.listed ? types[name_of(key)] : types.others});
      member.key = value_for({key, Role::kFirstKey});
      later_keys_[member.key] = is_python ? value_for({key, Role::kLaterKey}) : member.key;
    }
    add(std::move(shape));
  }
}

std::vector<Notations::Frame> Notations::frames_for(Use use) const {
  const Role role = use.role;
  const bool is_key = role == Role::kFirstKey || role == Role::kLaterKey;
  // Those that are empty, or have a character from this class.
  const auto with_any = [](std::string_view characters) {
    return fmt::format("({0}[{1}]{0})?", kAnything, characters);
  };
  if (notation_ == Notation::kGemma) {
    const Frame quoted{literally(gemma::kQuote), with_closer(notation_), literally(gemma::kQuote)};
    if (role != Role::kInnerKey) return {quoted};
    return {{.excluded = with_any(R"(\u0000- :=,<"'{}()\[\])")},
            {quoted.before, quoted.excluded + R"(|[^\u0000- :=,<"'{}()\[\]]+)", quoted.after}};
  }
  if (notation_ == Notation::kPython) {
    if (!is_key) return {{.in_json = true}};
    return {{role == Role::kLaterKey ? ", ?" : "", with_any(R"(^A-Za-z0-9_./\u0080-\uffff-)"), "="}};
  }
  if (is_key && notation_ == Notation::kQwenTags)
    return {{std::string(qwen::kParameter), with_any("<>"), ">\n"}};
  if (is_key)
    return {{std::string(glm::kKey), with_any("<"), fmt::format("{}\n?{}", glm::kKeyEnd, glm::kValue)}};
  if (role != Role::kArgument) return {{.excluded = with_closer(notation_), .in_json = true}};
  return {{"", with_closer(notation_) + or_other_types(use.read_as), closer_of_value(notation_)}};
}

// Of a member that an object lists, whose automaton is a chain.
std::string Notations::name_of(ValueId key) const {
  std::string name;
  for (const int shape : language_.shapes_of_value[key]) {
    const Nfa& chain = language_.shapes[shape].text->nfa;
    for (Nfa::Edge edge = chain.edges(Nfa::kStart).front(); edge.label >= 0;
         edge = chain.edges(edge.to).front())
      tokenization::append_character(chain.sets()[edge.label].ranges().front().first, name);
  }
  return name;
}

Language::Shape Notations::framed(const Shape& string, const Frame& frame) {
  if (frame.in_json && frame.excluded.empty()) return string;
  Text& text = framed_[{string.text, frame}];
  const Nfa& before = texts_of(frame.before);
  const Nfa& after = texts_of(frame.after);
  if (!text) {
    const Nfa inside = string.text->nfa & texts_of(frame.excluded, true);
    text = language_.add_text(frame.in_json ? inside : before + inside + after, frame.in_json);
  }
  const int64_t most =
      int64_t{string.most} + before.shortest_ends()[Nfa::kStart] + after.shortest_ends()[Nfa::kStart];
  return {.kind = frame.in_json ? Kind::kString : Kind::kBare,
          .text = text,
          .most = static_cast<int>(std::min<int64_t>(most, kNoLimit))};
}

Language::Shape Notations::with_python_words(Shape bare, bool keeps_json) {
  std::vector<std::string> words;
  for (const auto& [json, python] : kPythonWords) {
    if (!bare.text->nfa.accepts(json)) continue;
    words.emplace_back(python);
    if (keeps_json) words.emplace_back(json);
  }
  if (!words.empty()) bare.text = language_.add_text(Nfa::of_literals(words), false);
  return bare;
}

const Nfa& Notations::texts_of(const std::string& expression, bool is_negated) {
  const auto [entry, is_new] = expressions_.try_emplace({expression, is_negated});
  if (is_new) entry->second = is_negated ? ~texts_matching(expression) : texts_matching(expression);
  return entry->second;
}

void Notations::lay_out(ValueId respelt, Notation notation) {
  if (notation == Notation::kJson || notation == Notation::kGemma) return;
  notation_ = notation;
  // New passages are added at the end, and have no such exit.
  for (size_t index = 0, given = language_.passages.size(); index < given; ++index) {
    const std::vector<Passage::Exit>& exits = language_.passages[index].exits;
    if (exits.size() != 1 || !exits.front().marker.empty() || exits.front().value != respelt) continue;
    const std::vector<Passage::Exit> ends = language_.passages[exits.front().next].exits;
    std::vector<Passage::Exit> first;
    for (const int shape : std::vector(language_.shapes_of_value[respelt]))
      std::ranges::copy(exits_into(language_.shapes[shape], ends), std::back_inserter(first));
    language_.passages[index].exits = std::move(first);
  }
}

// The ways to begin an object's members. `ends` are the ways on from after them.
std::vector<Passage::Exit> Notations::exits_into(const Shape& object,
                                                 const std::vector<Passage::Exit>& ends) {
  if (object.kind != Kind::kObject) return {};
  if (object.least > object.required_from(0) ||
      (object.most < kNoLimit && (object.has_others() || object.most < object.listed))) {
    throw GrammarError(
        "\"minProperties\" and \"maxProperties\" are not supported for a tool's own parameters in this "
        "model's format");
  }
  // For each number of listed members that have been passed, and then for the value of each member.
  std::vector<int> between(object.listed + 1);
  for (int& passage : between) passage = add_passage({.filling = Passage::Filling::kSpaces});
  std::vector<int> values;
  values.reserve(object.members.size());
  for (const Language::Member& member : object.members)
    values.push_back(
        passage_for_value(member.value, between[std::min<size_t>(values.size() + 1, object.listed)]));

  const auto exits_from = [&](int from, bool is_first) {
    std::vector<Passage::Exit> exits;
    if (object.required_from(from) == 0) exits = ends;
    for (int index = from; index < std::ssize(object.members); ++index) {
      const ValueId key = object.members[index].key;
      exits.push_back({"", is_first ? key : later_keys_.at(key), values[index]});
      if (object.is_required(index)) break;
    }
    return exits;
  };
  for (int from = 0; from <= object.listed; ++from)
    language_.passages[between[from]].exits = exits_from(from, false);
  return exits_from(0, true);
}

int Notations::passage_for_value(ValueId value, int next) {
  if (!has_tags(notation_)) return add_passage({.exits = {{"", value, next}}});
  Passage passage;
  for (const bool is_closed : {false, true}) {
    const ValueId part = language_.add_value();
    std::ranges::copy_if(language_.shapes_of_value[value],
                         std::back_inserter(language_.shapes_of_value[part]),
                         [&](int shape) { return closed_shapes_.contains(shape) == is_closed; });
    const int after = is_closed ? next : add_passage({.exits = {{closer_of_value(notation_), 0, next}}});
    passage.exits.push_back({"", part, after});
  }
  return add_passage(std::move(passage));
}

int Notations::add_passage(Passage passage) {
  language_.passages.push_back(std::move(passage));
  return static_cast<int>(language_.passages.size()) - 1;
}

}  // namespace tenon::grammar

#include "grammar/schema_shapes.h"

#include <algorithm>
#include <ranges>

namespace tenon::grammar {
namespace {

using Shape = Language::Shape;

constexpr size_t kMaxKeyClasses = 256;

Counts counts_of(const Conjunction& conjunction, Counts Schema::* counts) {
  Counts all;
  for (const Schema* member : conjunction.members) all.narrow_to(member->*counts);
  return all;
}

// The place of the last schema that has one, which is the most particular.
std::string place_of(const Conjunction& conjunction) {
  for (const Schema* member : std::views::reverse(conjunction.members)) {
    if (!member->place.empty()) return member->place;
  }
  return "#";
}

// The members whose keywords an `unevaluated` keyword of `schema` sees: itself, and those that it applies.
void add_seen_by(const Schema* schema, const Conjunction& conjunction, std::set<const Schema*>& seen) {
  if (std::ranges::count(conjunction.members, schema) == 0 || !seen.insert(schema).second) return;
  for (const Schema* part : schema->all_of) add_seen_by(part, conjunction, seen);
  for (const Choice& choice : schema->choices) {
    for (const Schema* branch : choice.branches) add_seen_by(branch, conjunction, seen);
  }
}

// The schemas of one item or property. `own_of` gives those that a member has for it.
template <typename OwnOf>
Schemas schemas_inside(const Conjunction& conjunction, const Schema* Schema::* unevaluated,
                       const OwnOf& own_of) {
  Schemas schemas;
  for (const Schema* member : conjunction.members) {
    std::ranges::copy(own_of(*member), std::back_inserter(schemas));
    if (member->*unevaluated == nullptr) continue;
    std::set<const Schema*> seen;
    add_seen_by(member, conjunction, seen);
    const auto evaluates = [&](const Schema* other) {
      return !own_of(*other).empty() || (other != member && other->*unevaluated != nullptr);
    };
    if (std::ranges::none_of(seen, evaluates)) schemas.push_back(member->*unevaluated);
  }
  return schemas;
}

// `name` is null for a key that no member lists.
template <typename Matches>
Schemas schemas_of_property(const Conjunction& conjunction, const std::string* name, const Matches& matches) {
  return schemas_inside(conjunction, &Schema::unevaluated_properties, [&](const Schema& member) {
    Schemas own;
    if (const Schema* listed = name != nullptr ? member.property(*name) : nullptr) own.push_back(listed);
    for (const auto& [pattern, schema] : member.pattern_properties) {
      if (matches(*pattern)) own.push_back(schema);
    }
    if (own.empty() && member.additional_properties != nullptr) own.push_back(member.additional_properties);
    return own;
  });
}

bool allows_string(const Conjunction& conjunction, std::string_view text) {
  const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  const Counts counts = counts_of(conjunction, &Schema::length);
  return length >= counts.least && length <= counts.most &&
         std::ranges::all_of(conjunction.members, [&](const Schema* member) {
           return std::ranges::all_of(member->patterns,
                                      [&](const Pattern& pattern) { return pattern->accepts(text); });
         });
}

}  // namespace

ValueId SchemaShapes::add(const Schema* schema) {
  const ValueId root = value_of({schema});
  while (!unshaped_.empty()) {
    const std::pair<Schemas, ValueId> next = std::move(unshaped_.back());
    unshaped_.pop_back();
    conjunctions_.for_each(next.first,
                           [&](const Conjunction& conjunction) { add_shapes(conjunction, next.second); });
  }
  return root;
}

std::string SchemaShapes::place_of_impossible(ValueId value) const {
  std::set<ValueId> seen{value};
  const auto is_new_cause = [&](ValueId inner) {
    return language_.shapes_of_value[inner].empty() && seen.insert(inner).second;
  };
  // A value's shapes were added before those of the values that only it holds.
  for (const Shape& shape : language_.shapes) {
    for (int index = 0; shape.value == value && index < std::ssize(shape.members); ++index) {
      if (shape.is_required(index) && is_new_cause(shape.members[index].value))
        value = shape.members[index].value;
    }
  }
  const auto found = std::ranges::find(values_, value, [](const auto& entry) { return entry.second; });
  return found != values_.end() ? place_of({.members = found->first}) : "#";
}

// Equal lists share a value, which is what ends a recursion.
ValueId SchemaShapes::value_of(const Schemas& schemas) {
  Schemas plain;
  for (const Schema* schema : schemas) {
    while (schema->is_only_reference) schema = schema->all_of.front();
    if (!schema->is_true && std::ranges::count(plain, schema) == 0) plain.push_back(schema);
  }
  const auto [entry, is_new] = values_.try_emplace(plain);
  if (is_new) unshaped_.emplace_back(plain, entry->second = language_.add_value());
  return entry->second;
}

ValueId SchemaShapes::key_named(const std::string& name) {
  const auto [entry, is_new] = keys_.try_emplace(name);
  if (is_new) {
    entry->second = language_.add_value();
    language_.add_shape(
        {Shape::Kind::kString, entry->second, language_.add_text(Nfa::of_literals({&name, 1}), true)});
  }
  return entry->second;
}

void SchemaShapes::add_shapes(const Conjunction& conjunction, ValueId value) {
  for (const Schema* member : conjunction.members) {
    if (!member->refusal.empty()) throw GrammarError("{}", member->refusal);
  }
  const auto add_shape = [&](Shape shape) {
    shape.value = value;
    language_.add_shape(std::move(shape));
  };
  if (const Types types = conjunction.types & (kNull | kFalse | kTrue); types != 0) {
    std::vector<std::string> words;
    for (const auto& [type, word] : {std::pair(kNull, "null"), {kFalse, "false"}, {kTrue, "true"}}) {
      if ((types & type) != 0) words.emplace_back(word);
    }
    Text& text = words_[types];
    if (!text) text = language_.add_text(Nfa::of_literals(words), false);
    add_shape({.text = text});
  }
  if ((conjunction.types & kNumber) != 0) add_shape(number_shape(conjunction));
  if ((conjunction.types & kString) != 0) add_shape(string_shape(conjunction));
  if ((conjunction.types & kArray) != 0) add_shape(array_shape(conjunction));
  if ((conjunction.types & kObject) != 0) add_shape(object_shape(conjunction));
}

Shape SchemaShapes::number_shape(const Conjunction& conjunction) {
  const bool only_integers = (conjunction.types & kFraction) == 0;
  Text& text = numbers_[{conjunction.numbers, only_integers}];
  try {
    if ((conjunction.types & kInteger) == 0)
      throw GrammarError("it must not be an \"integer\", which is not supported");
    if (!text) text = language_.add_text(texts_in(conjunction.numbers, only_integers), false);
  } catch (const GrammarError& error) {
    throw GrammarError("for the number at {:.200}, {}", place_of(conjunction), error.what());
  }
  // A multiple has no exponent, and so may need more characters than its double.
  if (!conjunction.numbers.divisors.empty()) return {.text = text};
  return {.text = text, .most = longest_text_in(conjunction.numbers).value_or(kNoLimit)};
}

// The least length is part of the automaton. The most is counted beside it, and so may be any number.
Shape SchemaShapes::string_shape(const Conjunction& conjunction, const Nfa* within) {
  std::vector<Pattern> patterns;
  for (const Schema* member : conjunction.members)
    std::ranges::copy(member->patterns, std::back_inserter(patterns));
  const Counts length = counts_of(conjunction, &Schema::length);
  Text unshared;
  Text& text = within == nullptr ? strings_[{patterns, length.least}] : unshared;
  if (text) return {.kind = Shape::Kind::kString, .text = text, .most = length.most};
  try {
    std::optional<Nfa> texts;
    const auto narrow = [&](const Nfa& other) { texts = texts ? *texts & other : other; };
    if (within != nullptr) narrow(*within);
    for (const Pattern& pattern : patterns) narrow(*pattern);
    if (!texts || texts->shortest_ends()[Nfa::kStart] < length.least) narrow(Nfa::of_any_text(length.least));
    text = language_.add_text(*std::move(texts), true);
  } catch (const GrammarError& error) {
    throw GrammarError("for the string at {:.200}, {}", place_of(conjunction), error.what());
  }
  return {.kind = Shape::Kind::kString, .text = text, .most = length.most};
}

Shape SchemaShapes::array_shape(const Conjunction& conjunction) {
  const auto [least, most] = counts_of(conjunction, &Schema::item_count);
  Shape shape{.kind = Shape::Kind::kArray, .least = least, .most = most};
  for (const Schema* member : conjunction.members)
    shape.listed = std::max(shape.listed, static_cast<int>(member->prefix_items.size()));
  for (int index = 0; index <= shape.listed; ++index) {
    const auto own_of = [&](const Schema& member) {
      const Schema* own = index < std::ssize(member.prefix_items) ? member.prefix_items[index] : member.items;
      return own != nullptr ? Schemas{own} : Schemas();
    };
    shape.members.push_back(
        {.value = value_of(schemas_inside(conjunction, &Schema::unevaluated_items, own_of))});
  }
  return shape;
}

Shape SchemaShapes::object_shape(const Conjunction& conjunction) {
  std::vector<std::string> names;
  std::map<std::string_view, bool> is_required;
  const auto list = [&](const std::string& name, bool required) {
    if (!is_required.contains(name)) names.push_back(name);
    is_required[name] |= required;
  };
  Schemas of_keys;
  for (const Schema* member : conjunction.members) {
    for (const auto& [name, schema] : member->properties) list(name, false);
    if (member->property_names != nullptr) of_keys.push_back(member->property_names);
  }
  for (const Schema* member : conjunction.members) {
    for (const std::string& name : member->required) list(name, true);
  }
  std::vector<Conjunction> key_rules;
  conjunctions_.for_each(of_keys, [&](const Conjunction& rule) {
    if ((rule.types & kString) != 0) key_rules.push_back(rule);
  });

  const auto [least, most] = counts_of(conjunction, &Schema::property_count);
  Shape shape{
      .kind = Shape::Kind::kObject, .least = least, .most = most, .listed = static_cast<int>(names.size())};
  auto required = static_cast<int>(std::ranges::count(std::views::values(is_required), true));
  for (const std::string& name : names) {
    const bool is_allowed =
        std::ranges::any_of(key_rules, [&](const Conjunction& rule) { return allows_string(rule, name); });
    const Schemas schemas =
        schemas_of_property(conjunction, &name, [&](const Nfa& pattern) { return pattern.accepts(name); });
    shape.members.push_back(
        {is_allowed ? key_named(name) : language_.add_value(), value_of(schemas), required});
    required -= is_required[name] ? 1 : 0;
  }
  if (most > shape.required_from(0)) add_other_members(conjunction, names, key_rules, shape);
  if (shape.has_others() && least > shape.required_from(0) + 1) {
    throw GrammarError(
        "\"minProperties\" at {:.200} is not supported where the model must choose several keys, since it "
        "may repeat one",
        place_of(conjunction));
  }
  return shape;
}

// Several patterns may match one key, so keys are told apart by which do.
void SchemaShapes::add_other_members(const Conjunction& conjunction, const std::vector<std::string>& listed,
                                     const std::vector<Conjunction>& key_rules, Shape& shape) {
  const auto schemas_of = [&](const std::set<const Nfa*>& matches) {
    return schemas_of_property(conjunction, nullptr,
                               [&](const Nfa& pattern) { return matches.contains(&pattern); });
  };
  const auto is_false = [](const Schema* schema) { return schema->types == 0; };
  const bool is_open = conjunction.is_open() && std::ranges::none_of(schemas_of({}), is_false);
  std::set<const Nfa*> patterns;
  for (const Schema* member : conjunction.members) {
    for (const auto& [pattern, schema] : member->pattern_properties) patterns.insert(pattern.get());
  }
  if (!is_open && patterns.empty()) return;

  std::vector<KeyClass> classes{{~Nfa::of_literals(listed)}};
  for (const Nfa* pattern : patterns) {
    const Nfa others = ~*pattern;
    for (size_t index = classes.size(); index-- > 0;) {
      classes.push_back({classes[index].keys & *pattern, classes[index].matches});
      classes.back().matches.insert(pattern);
      classes[index].keys = classes[index].keys & others;
    }
    std::erase_if(classes, [](const KeyClass& each) { return each.keys.is_empty(); });
    if (classes.size() > kMaxKeyClasses)
      throw GrammarError("\"patternProperties\" at {:.200} has too many patterns that overlap",
                         place_of(conjunction));
  }
  for (const auto& [keys, matches] : classes) {
    if (!is_open && matches.empty()) continue;
    const ValueId key = language_.add_value();
    for (const Conjunction& rule : key_rules) {
      Shape string = string_shape(rule, &keys);
      string.value = key;
      language_.add_shape(std::move(string));
    }
    shape.members.push_back({key, value_of(schemas_of(matches))});
  }
}

}  // namespace tenon::grammar

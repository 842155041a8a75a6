#include "grammar/schema.h"

#include <algorithm>
#include <cmath>

namespace tenon::grammar {
namespace {

bool asserts_nothing(const Schema* schema) { return schema == nullptr || schema->is_true; }

std::string refusal_for(std::string_view keyword, const Schema& schema) {
  return fmt::format(
      R"("{}" at {:.200} is not supported inside "not" or "if", nor in a branch of "oneOf" that may overlap another)",
      keyword, schema.place);
}

std::vector<Counts> outside(Counts counts) {
  std::vector<Counts> ranges;
  if (counts.least > 0) ranges.push_back({0, counts.least - 1});
  if (counts.most < kNoLimit) ranges.push_back({counts.most + 1});
  return ranges;
}

}  // namespace

const Schema* Schema::property(std::string_view name) const {
  const auto found =
      std::ranges::find(properties, name, [](const auto& entry) -> std::string_view { return entry.first; });
  return found != properties.end() ? found->second : nullptr;
}

const Schema* SchemaStore::opposite(const Schema* schema) {
  const Schema*& known = opposites_[schema];
  if (known == nullptr) known = &add({.place = schema->place, .choices = {{ways_to_fail(*schema)}}});
  return known;
}

Schemas SchemaStore::ways_to_fail(const Schema& schema) {
  Schemas ways{of_types(all_but(schema.types))};
  const auto by = [&](Schema way) {
    way.place = schema.place;
    ways.push_back(&add(std::move(way)));
  };
  for (const Schema* part : schema.all_of) by({.none_of = {part}});
  ways.insert(ways.end(), schema.none_of.begin(), schema.none_of.end());
  for (const auto& [branches, is_exclusive] : schema.choices) {
    by({.none_of = branches});
    for (size_t i = 0; is_exclusive && i < branches.size(); ++i) {
      for (size_t j = 0; j < i; ++j) by({.all_of = {branches[j], branches[i]}});
    }
  }

  const auto& [least, most, divisors] = schema.numbers;
  if (!std::isinf(least.value))
    by({.types = kNumber, .numbers = {.most = {least.value, !least.is_exclusive}}});
  if (!std::isinf(most.value)) by({.types = kNumber, .numbers = {.least = {most.value, !most.is_exclusive}}});
  if (!divisors.empty()) by({.types = kNumber, .refusal = refusal_for("multipleOf", schema)});

  for (const Pattern& pattern : schema.patterns)
    by({.types = kString, .patterns = {std::make_shared<Nfa>(~*pattern)}});
  for (const Counts counts : outside(schema.length)) by({.types = kString, .length = counts});
  for (const Counts counts : outside(schema.item_count)) by({.types = kArray, .item_count = counts});
  for (const Counts counts : outside(schema.property_count)) by({.types = kObject, .property_count = counts});
  add_member_failures(schema, ways);
  return ways;
}

// That some one of many members is wrong cannot be followed, so only those with a place or a name can be.
void SchemaStore::add_member_failures(const Schema& schema, Schemas& ways) {
  const auto failing = [&](const Schema* member) { return &add({.none_of = {member}}); };
  for (int index = 0; index < std::ssize(schema.prefix_items); ++index) {
    Schemas items(index);
    items.push_back(failing(schema.prefix_items[index]));
    ways.push_back(&add({.types = kArray, .prefix_items = items, .item_count = {index + 1}}));
  }
  for (const std::string& name : schema.required)
    ways.push_back(&add({.types = kObject, .all_of = {without_property(name)}}));
  // The properties before the wrong one are listed too, which keeps their order.
  const Schema* anything = &add({.is_true = true});
  decltype(schema.properties) listed;
  for (const auto& [name, property] : schema.properties) {
    listed.emplace_back(name, failing(property));
    ways.push_back(&add({.types = kObject, .properties = listed, .required = {name}}));
    listed.back().second = anything;
  }

  const auto refuse_if = [&](const Schema* member, Types types, std::string_view keyword) {
    if (!asserts_nothing(member))
      ways.push_back(&add({.types = types, .refusal = refusal_for(keyword, schema)}));
  };
  refuse_if(schema.items, kArray, "items");
  refuse_if(schema.unevaluated_items, kArray, "unevaluatedItems");
  refuse_if(schema.additional_properties, kObject, "additionalProperties");
  refuse_if(schema.unevaluated_properties, kObject, "unevaluatedProperties");
  refuse_if(schema.property_names, kObject, "propertyNames");
  for (const auto& [pattern, property] : schema.pattern_properties)
    refuse_if(property, kObject, "patternProperties");
}

}  // namespace tenon::grammar

#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/language.h"
#include "grammar/numbers.h"

// What a JSON Schema asserts, with references followed and each keyword put in terms of a few.
namespace tenon::grammar {

using Types = uint8_t;
constexpr Types kNull = 1, kFalse = 2, kTrue = 4, kInteger = 8, kFraction = 16, kString = 32, kArray = 64,
                kObject = 128;
constexpr Types kNumber = kInteger | kFraction;
constexpr Types kAnyType = 0xFF;

constexpr Types all_but(Types types) { return static_cast<Types>(~types); }

struct Counts {
  int least = 0;
  int most = kNoLimit;

  void narrow_to(Counts other) { *this = {std::max(least, other.least), std::min(most, other.most)}; }
  bool operator==(const Counts&) const = default;
};

struct Schema;
using Schemas = std::vector<const Schema*>;
using Pattern = std::shared_ptr<const Nfa>;

struct Choice {
  Schemas branches;
  bool is_exclusive = false;
};

// A null schema inside it asserts nothing.
struct Schema {
  std::string place;  // for messages
  Types types = kAnyType;
  Schemas all_of;
  Schemas none_of;
  std::vector<Choice> choices;
  // With `enum` or `const`, which a choice enforces: a text for each value, equal for equal values.
  std::optional<std::set<std::string>> literals;

  NumberRange numbers;

  std::vector<Pattern> patterns;
  Counts length;

  Schemas prefix_items;
  const Schema* items = nullptr;
  const Schema* unevaluated_items = nullptr;
  Counts item_count;

  std::vector<std::pair<std::string, const Schema*>> properties;
  std::vector<std::pair<Pattern, const Schema*>> pattern_properties;
  const Schema* additional_properties = nullptr;
  const Schema* unevaluated_properties = nullptr;
  const Schema* property_names = nullptr;
  std::vector<std::string> required;
  Counts property_count;
  // Then an object gets no keys but those listed, unless some schema speaks of others.
  bool lists_keys = false;

  bool is_true = false;            // whether it is known to assert nothing
  bool is_only_reference = false;  // to all_of's one schema
  std::string refusal;             // why a value of its types cannot be written

  const Schema* property(std::string_view name) const;
};

// Owns schemas, which may refer to one another in circles.
class SchemaStore {
 public:
  Schema& add(Schema schema) { return schemas_.emplace_back(std::move(schema)); }
  const Schema* of_types(Types types) { return &add({.types = types}); }
  // That of the objects that lack a property, and of every other value.
  const Schema* without_property(const std::string& name) {
    return &add({.properties = {{name, of_types(0)}}});
  }

  // What a value satisfies if and only if it does not satisfy `schema`.
  const Schema* opposite(const Schema* schema);

 private:
  Schemas ways_to_fail(const Schema& schema);
  void add_member_failures(const Schema& schema, Schemas& ways);

  std::deque<Schema> schemas_;
  std::map<const Schema*, const Schema*> opposites_;
};

}  // namespace tenon::grammar

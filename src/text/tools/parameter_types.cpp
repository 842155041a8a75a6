#include "text/tools/parameter_types.h"

#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

namespace tenon {
namespace {

using namespace json_type;

JsonTypes type_called(std::string_view name) {
  if (name == "null") return kNull;
  if (name == "boolean") return kBoolean;
  if (name == "integer") return kInteger;
  if (name == "number") return kInteger | kFraction;
  if (name == "string") return kString;
  if (name == "array") return kArray;
  return name == "object" ? kObject : kAny;
}

JsonTypes type_named(const Json& name) {
  return name.is_string() ? type_called(name.get_ref<const std::string&>()) : kAny;
}

JsonTypes type_of(const Json& value) { return type_called(value.type_name()); }

JsonTypes union_of(const Json& list, const auto& types_of) {
  JsonTypes types = 0;
  for (const Json& item : list) types |= types_of(item);
  return types;
}

class SchemaWalk {
 public:
  explicit SchemaWalk(const Json& root) : root_(root) {}

  ParameterTypes parameters() {
    collect(root_, false, 0);
    ParameterTypes types{.listed = std::move(certain_)};
    types.listed.merge(in_branches_);
    const auto others = root_.find("additionalProperties");
    const auto patterns = root_.find("patternProperties");
    if (others == root_.end() && patterns == root_.end()) return types;
    types.others = others != root_.end() && others->is_object() ? types_of(*others, 0) : 0;
    if (patterns != root_.end())
      types.others |= union_of(*patterns, [&](const Json& schema) { return types_of(schema, 0); });
    if (types.others == 0 || (others != root_.end() && *others == true)) types.others = kAny;
    return types;
  }

 private:
  void collect(const Json& schema, bool is_branch, int depth) {
    if (!schema.is_object() || depth > kMaxJsonDepth || !collected_.insert(&schema).second) return;
    for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
      if (keyword == "$ref") collect(target_of(value), is_branch, depth + 1);
      if (keyword == "allOf" || keyword == "anyOf" || keyword == "oneOf") {
        for (const Json& part : value) collect(part, is_branch || keyword != "allOf", depth + 1);
      }
      if (keyword != "properties" || !value.is_object()) continue;
      for (const auto& [key, property] : value.get_ref<const Json::object_t&>()) {
        if (is_branch) {
          in_branches_[key] |= types_of(property, 0);
        } else {
          certain_.try_emplace(key, kAny).first->second &= types_of(property, 0);
        }
      }
    }
  }

  JsonTypes types_of(const Json& schema, int depth) {
    if (!schema.is_object() || depth > kMaxJsonDepth) return kAny;
    // A schema that is met again on the way to itself adds nothing.
    const auto [known, is_new] = types_.try_emplace(&schema, kAny);
    if (!is_new) return known->second;
    const auto inner = [&](const Json& part) { return types_of(part, depth + 1); };
    JsonTypes types = kAny;
    for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
      // Iterating over a string visits it once.
      if (keyword == "type") types &= union_of(value, type_named);
      if (keyword == "enum") types &= union_of(value, type_of);
      if (keyword == "const") types &= type_of(value);
      if (keyword == "$ref") types &= inner(target_of(value));
      if (keyword == "anyOf" || keyword == "oneOf") types &= union_of(value, inner);
      if (keyword != "allOf") continue;
      for (const Json& part : value) types &= inner(part);
    }
    return known->second = types != 0 ? types : kAny;
  }

  // Null unless the reference is a path of keys within the schema.
  const Json& target_of(const Json& reference) {
    static const Json kNothing;
    if (!reference.is_string()) return kNothing;
    std::string_view path = reference.get_ref<const std::string&>();
    if (!path.starts_with('#')) return kNothing;
    const Json* place = &root_;
    for (path.remove_prefix(1); !path.empty();) {
      const std::string_view key = path.substr(1, path.find('/', 1) - 1);
      path.remove_prefix(1 + key.size());
      const Members& members = members_of(*place);
      const auto found = members.find(key);
      if (found == members.end()) return kNothing;
      place = found->second;
    }
    return *place;
  }

  // Json finds a key by a linear search.
  using Members = std::unordered_map<std::string_view, const Json*>;
  const Members& members_of(const Json& value) {
    const auto [entry, is_new] = members_.try_emplace(&value);
    if (is_new && value.is_object()) {
      for (const auto& [key, member] : value.get_ref<const Json::object_t&>())
        entry->second.emplace(key, &member);
    }
    return entry->second;
  }

  const Json& root_;
  decltype(ParameterTypes::listed) certain_;
  decltype(ParameterTypes::listed) in_branches_;
  std::set<const Json*> collected_;
  std::map<const Json*, JsonTypes> types_;
  std::map<const Json*, Members> members_;
};

}  // namespace

ParameterTypes ParameterTypes::of(const Json& schema) { return SchemaWalk(schema).parameters(); }

}  // namespace tenon

#include "grammar/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "grammar/pattern.h"
#include "grammar/source.h"

namespace tenon::grammar {
namespace {

constexpr size_t kMaxMembers = 1024;  // Json finds a key in linear time
// Keywords beside anyOf or $ref are copied into each branch, which nesting multiplies.
constexpr size_t kMaxCopiedBytes = 2 * kMaxSourceBytes;

struct Keyword {
  std::string_view name;
  std::string_view type;  // of the values that it restricts; empty for all
};

constexpr auto kEnforced = std::to_array<Keyword>({
    {"type"},
    {"$ref"},
    {"const"},
    {"enum"},
    {"anyOf"},
    {"oneOf"},
    {"allOf"},
    {"properties", "object"},
    {"required", "object"},
    {"additionalProperties", "object"},
    {"unevaluatedProperties", "object"},
    {"patternProperties", "object"},
    {"propertyNames", "object"},
    {"minProperties", "object"},
    {"maxProperties", "object"},
    {"items", "array"},
    {"prefixItems", "array"},
    {"unevaluatedItems", "array"},
    {"minItems", "array"},
    {"maxItems", "array"},
    {"pattern", "string"},
    {"format", "string"},
    {"minLength", "string"},
    {"maxLength", "string"},
    {"minimum", "number"},
    {"maximum", "number"},
    {"exclusiveMinimum", "number"},
    {"exclusiveMaximum", "number"},
    {"multipleOf", "number"},
});

constexpr auto kRefused = std::to_array<std::string_view>(
    {"not", "if", "dependentRequired", "dependentSchemas", "dependencies", "uniqueItems", "contains",
     "minContains", "maxContains", "$dynamicRef", "$recursiveRef"});

constexpr auto kFormats = std::to_array<std::string_view>(
    {"email", "date", "time", "date-time", "duration", "ipv4", "ipv6", "hostname", "uuid", "uri",
     "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"});

// XGrammar's own allows leading zeros.
constexpr const char* kIpv4 = R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

// The meaning of each of these depends on the others beside it.
constexpr auto kMemberKeywords =
    std::to_array<std::string_view>({"properties", "patternProperties", "additionalProperties",
                                     "unevaluatedProperties", "items", "prefixItems", "unevaluatedItems"});

bool is_among(std::string_view name, const auto& names) { return std::ranges::count(names, name) > 0; }

const Keyword* find_keyword(std::string_view name) {
  const auto* found = std::ranges::find(kEnforced, name, &Keyword::name);
  return found == kEnforced.end() ? nullptr : found;
}

[[noreturn]] void refuse(const std::string& place, std::string_view keyword, std::string_view why) {
  throw GrammarError("\"{}\" at {:.200} {}", keyword, place, why);
}

void require(bool holds, const std::string& place, std::string_view keyword, std::string_view why) {
  if (!holds) refuse(place, keyword, why);
}

bool allows_type(const Json& schema, std::string_view type) {
  if (!schema.contains("type")) return true;
  const Json& types = schema["type"];
  return std::any_of(types.begin(), types.end(), [&](const Json& listed) { return listed == type; });
}

bool has_allowed_type(const Json& schema, const Json& value) {
  const bool is_whole = value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
  return allows_type(schema, value.type_name()) || (is_whole && allows_type(schema, "integer"));
}

void check_sizes(const Json& value) {
  if (value.is_object() && value.size() > kMaxMembers) {
    throw GrammarError("an object in it has {} members, and the limit is {}", value.size(), kMaxMembers);
  }
  if (!value.is_structured()) return;
  for (const Json& inner : value) check_sizes(inner);
}

// JSON Schema makes every keyword that it does not know an annotation.
Json assertions_of(const Json& schema, const std::string& place) {
  Json result = Json::object();
  if (schema == true) return result;
  if (schema == false) throw GrammarError("the schema at {:.200} is false, which nothing satisfies", place);
  if (!schema.is_object()) {
    throw GrammarError("the schema at {:.200} must be an object, not {}", place, schema.type_name());
  }
  for (const auto& [key, value] : schema.items()) {
    const bool asks_nothing = key == "uniqueItems" && value == false;
    require(asks_nothing || !is_among(key, kRefused), place, key, "is not supported");
    if (find_keyword(key) != nullptr) result[key] = value;
  }
  return result;
}

// Adds what `other` asserts to `schema`.
void merge(Json& schema, const Json& other, const std::string& place, std::string_view keyword) {
  const auto member_keyword = [](const Json& of) {
    const auto* found = std::ranges::find_if(kMemberKeywords, [&](auto name) { return of.contains(name); });
    return found == kMemberKeywords.end() ? "" : *found;
  };
  const auto refuse_both = [&](std::string_view key) {
    refuse(place, keyword, fmt::format("cannot be merged with the \"{}\" that also applies there", key));
  };
  if (!member_keyword(schema).empty() && !member_keyword(other).empty()) refuse_both(member_keyword(other));
  for (const auto& [key, value] : other.items()) {
    if (!schema.contains(key)) {
      schema[key] = value;
    } else if (key == "required" && value.is_array() && schema[key].is_array()) {
      schema[key].insert(schema[key].end(), value.begin(), value.end());
    } else if (key == "type" && schema[key].is_string()) {
      if (!allows_type(other, schema[key].get<std::string>())) refuse_both(key);
    } else if (schema[key] != value) {
      refuse_both(key);
    }
  }
}

class Simplifier {
 public:
  explicit Simplifier(const Json& root) : root_(root) {}

  PlainSchema run() {
    Json result = simplify(root_, "#", 0);
    for (; !unvisited_.empty(); unvisited_.pop_front()) {
      const std::string& uri = unvisited_.front();
      Json definition = simplify(resolve(uri, "#"), uri, 0);
      result["$defs"][names_.at(uri)] = std::move(definition);
    }
    return {result.dump(), std::move(patterns_)};
  }

 private:
  Json simplify(const Json& original, const std::string& place, int depth) {
    if (depth > kMaxJsonDepth) {
      throw GrammarError("it nests more than {} schemas deep at {:.200}", kMaxJsonDepth, place);
    }
    Json schema = assertions_of(original, place);
    if (schema.contains("$ref")) return simplify_reference(std::move(schema), place, depth);
    for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
      if (schema.contains(keyword)) return simplify_branches(std::move(schema), keyword, place, depth);
    }
    if (schema.contains("const") || schema.contains("enum")) return simplify_values(schema, place);

    // Without a type XGrammar may allow any value, whatever the other keywords say.
    if (!schema.contains("type")) {
      if (schema.empty()) return schema;
      const std::string_view implied = find_keyword(schema.begin().key())->type;
      schema["type"] = implied;
    }
    require(!schema["type"].empty(), place, "type", "names no type");
    if (allows_type(schema, "object")) simplify_object(schema, place, depth);
    if (allows_type(schema, "array")) simplify_array(schema, place, depth);
    if (allows_type(schema, "string")) simplify_string(schema, place);
    return schema;
  }

  Json simplify_reference(Json schema, const std::string& place, int depth) {
    require(schema["$ref"].is_string(), place, "$ref", "must be a string");
    const auto uri = schema["$ref"].get<std::string>();
    const Json& target = resolve(uri, place);
    schema.erase("$ref");
    if (!schema.empty()) {
      Json merged = assertions_of(counted_copy(target), uri);
      merge(merged, schema, place, "$ref");
      return simplify(merged, place, depth + 1);
    }
    const auto [entry, is_new] = names_.try_emplace(uri, fmt::format("d{}", names_.size()));
    if (is_new) unvisited_.push_back(uri);
    if (names_.size() > kMaxMembers) throw GrammarError("it refers to more than {} schemas", kMaxMembers);
    return {{"$ref", "#/$defs/" + entry->second}};
  }

  Json simplify_branches(Json schema, const std::string& keyword, const std::string& place, int depth) {
    const Json branches = std::move(schema[keyword]);
    schema.erase(keyword);
    require(branches.is_array() && !branches.empty(), place, keyword, "must be an array of schemas");
    Json results = Json::array();
    for (size_t i = 0; i < branches.size(); ++i) {
      const std::string inner = fmt::format("{}/{}/{}", place, keyword, i);
      Json branch = assertions_of(branches[i], inner);
      if (keyword == "oneOf") branch = with_required_tags(std::move(branch), inner);
      merge(branch, counted_copy(schema), place, keyword);
      if (keyword == "allOf") {
        schema = std::move(branch);
      } else {
        results.push_back(simplify(branch, inner, depth + 1));
      }
    }
    return keyword == "allOf" ? simplify(schema, place, depth + 1) : Json{{keyword, std::move(results)}};
  }

  // XGrammar accepts oneOf if it sees that no value fits two branches, as when each requires its own value
  // for some property. It does not follow references to find out.
  Json with_required_tags(Json branch, const std::string& place) {
    if (branch.size() != 1 || !branch.value("$ref", Json()).is_string()) return branch;
    const auto uri = branch["$ref"].get<std::string>();
    branch = assertions_of(counted_copy(resolve(uri, place)), uri);
    if (!branch.value("required", Json::array()).is_array()) return branch;
    const Json properties = branch.value("properties", Json::object());
    for (const auto& [name, property] : properties.items()) {
      if (property.contains("const")) branch["required"].push_back(name);
    }
    return branch;
  }

  static Json simplify_values(const Json& schema, const std::string& place) {
    const char* keyword = schema.contains("const") ? "const" : "enum";
    require(!schema.contains("enum") || schema["enum"].is_array(), place, "enum", "must be an array");
    Json values = Json::array();
    for (const Json& value : schema.contains("const") ? Json::array({schema["const"]}) : schema["enum"]) {
      if (has_allowed_type(schema, value)) values.push_back(value);
    }
    require(!values.empty(), place, keyword, "has no value of the stated type");
    if (schema.contains("const") && schema.contains("enum")) {
      require(std::count(schema["enum"].begin(), schema["enum"].end(), values[0]) > 0, place, "const",
              "is not in the \"enum\" beside it");
    }
    for (const auto& entry : schema.items()) {
      const std::string_view type = find_keyword(entry.key())->type;
      const auto is_restricted = [&](const Json& value) { return value.type_name() == type; };
      require(std::none_of(values.begin(), values.end(), is_restricted), place, entry.key(),
              fmt::format("is not supported beside \"{}\"", keyword));
    }
    return {{"enum", std::move(values)}};
  }

  void simplify_object(Json& schema, const std::string& place, int depth) {
    if (schema.contains("unevaluatedProperties")) {
      schema.emplace("additionalProperties", Json(schema["unevaluatedProperties"]));
      schema.erase("unevaluatedProperties");
    }
    simplify_member(schema, "additionalProperties", place, depth);
    for (const char* keyword : {"properties", "patternProperties"}) {
      if (!schema.contains(keyword)) continue;
      require(schema[keyword].is_object(), place, keyword, "must be an object");
      for (const auto& entry : schema[keyword].items()) {
        entry.value() =
            simplify(entry.value(), fmt::format("{}/{}/{}", place, keyword, entry.key()), depth + 1);
      }
    }
    // An object that lists its properties gets no others unless it asks for them.
    const bool lists_properties = schema.contains("properties") || schema.contains("patternProperties");
    declare_required(schema, place);
    schema.emplace("additionalProperties", !lists_properties);
    simplify_key_rules(schema, place, depth);

    const bool has_free_keys =
        schema["additionalProperties"] != false || schema.contains("patternProperties");
    require(!has_free_keys || schema.value("minProperties", Json(0)) <= 1, place, "minProperties",
            "above 1 is not supported where the model chooses the keys, since it may repeat one");
  }

  // XGrammar requires only properties that are declared.
  void declare_required(Json& schema, const std::string& place) {
    const Json required = schema.value("required", Json::array());
    const auto is_name = [](const Json& name) { return name.is_string(); };
    require(required.is_array() && std::all_of(required.begin(), required.end(), is_name), place, "required",
            "must be an array of strings");
    require(required.size() <= kMaxMembers, place, "required", fmt::format("has over {} names", kMaxMembers));
    const Json others = schema.value("additionalProperties", Json(true));
    size_t copied = 0;
    for (const std::string& name : required.get<std::vector<std::string>>()) {
      if (schema["properties"].contains(name)) continue;
      copied += others.dump().size();
      require(others != false && copied <= kMaxSourceBytes, place, "required",
              fmt::format(R"(names "{:.100}", which is not among the "properties")", name));
      schema["properties"][name] = counted_copy(others);
    }
  }

  // XGrammar holds a key to one rule, even where several apply to it.
  void simplify_key_rules(Json& schema, const std::string& place, int depth) {
    const bool has_names = !schema.value("properties", Json()).empty();
    if (schema.contains("patternProperties")) {
      require(schema["patternProperties"].size() == 1 && !has_names && !schema.contains("propertyNames"),
              place, "patternProperties", "is supported only with one pattern, and no other rule for keys");
      const auto rule = schema["patternProperties"].begin();
      schema["patternProperties"] = Json{{noted_pattern(rule.key()), rule.value()}};
    } else if (schema.contains("propertyNames")) {
      require(!has_names && schema["additionalProperties"] != false, place, "propertyNames",
              "is supported only where the model chooses all the keys");
      Json names = assertions_of(schema["propertyNames"], place + "/propertyNames");
      merge(names, {{"type", "string"}}, place, "propertyNames");
      schema["propertyNames"] = simplify(names, place + "/propertyNames", depth + 1);
    }
  }

  void simplify_array(Json& schema, const std::string& place, int depth) {
    if (schema.contains("unevaluatedItems")) schema.emplace("items", Json(schema["unevaluatedItems"]));
    require(!schema.value("items", Json()).is_array(), place, "items",
            "must be a schema: use \"prefixItems\"");
    simplify_member(schema, "items", place, depth);
    if (!schema.contains("prefixItems")) {
      schema.emplace("items", true);
      return;
    }
    Json& items = schema["prefixItems"];
    require(items.is_array(), place, "prefixItems", "must be an array of schemas");
    for (size_t i = 0; i < items.size(); ++i) {
      items[i] = simplify(items[i], fmt::format("{}/prefixItems/{}", place, i), depth + 1);
    }
  }

  void simplify_member(Json& schema, const char* keyword, const std::string& place, int depth) {
    if (!schema.contains(keyword) || schema[keyword].is_boolean()) return;
    schema[keyword] = simplify(schema[keyword], fmt::format("{}/{}", place, keyword), depth + 1);
  }

  void simplify_string(Json& schema, const std::string& place) {
    for (const char* keyword : {"format", "pattern"}) {
      if (!schema.contains(keyword)) continue;
      require(schema[keyword].is_string(), place, keyword, "must be a string");
      for (const std::string_view other : {"pattern", "minLength", "maxLength"}) {
        require(other == keyword || !schema.contains(other), place, other,
                fmt::format("is not supported beside \"{}\"", keyword));
      }
    }
    if (schema.value("format", "") == "ipv4") {
      schema.erase("format");
      schema["pattern"] = kIpv4;
    }
    if (schema.contains("pattern")) schema["pattern"] = noted_pattern(schema["pattern"].get<std::string>());
    if (!schema.contains("format")) return;
    const auto format = schema["format"].get<std::string>();
    require(is_among(format, kFormats), place, "format",
            fmt::format("is \"{:.100}\", which is not supported", format));
  }

  std::string noted_pattern(const std::string& pattern) {
    std::string respelt = respell_regex(pattern, Spelling::kEscapes);
    patterns_.emplace(Json{{"type", "string"}, {"pattern", respelt}}.dump(), pattern);
    return respelt;
  }

  const Json& resolve(const std::string& uri, const std::string& place) const {
    require(uri == "#" || uri.starts_with("#/"), place, "$ref", "must point into this schema, with \"#/\"");
    try {
      return root_.at(Json::json_pointer(uri.substr(1)));
    } catch (const Json::exception&) {
      refuse(place, "$ref", fmt::format("is \"{:.200}\", where there is nothing", uri));
    }
  }

  Json counted_copy(const Json& copied) {
    copied_bytes_ += copied.dump().size();
    if (copied_bytes_ > kMaxCopiedBytes) {
      throw GrammarError("writing out its branches and references takes over {} bytes", kMaxCopiedBytes);
    }
    return copied;
  }

  const Json& root_;
  std::map<std::string, std::string> names_;  // of the definitions, by the reference that the client wrote
  std::deque<std::string> unvisited_;
  std::map<std::string, std::string> patterns_;
  size_t copied_bytes_ = 0;
};

}  // namespace

PlainSchema simplify_schema(std::string_view text) {
  try {
    const Json root = parse_json(text, "it");
    check_sizes(root);
    return Simplifier(root).run();
  } catch (const JsonError& error) {
    throw GrammarError("{}", error.what());
  }
}

}  // namespace tenon::grammar

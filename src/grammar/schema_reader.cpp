#include "grammar/schema_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "grammar/formats.h"
#include "grammar/regex.h"

namespace tenon::grammar {
namespace {

constexpr size_t kMaxMembers = 4096;  // Json finds a key in linear time
constexpr int kLongestHostname = 253;

constexpr auto kTypeNames = std::to_array<std::pair<std::string_view, Types>>({{"null", kNull},
                                                                               {"boolean", kFalse | kTrue},
                                                                               {"integer", kInteger},
                                                                               {"number", kNumber},
                                                                               {"string", kString},
                                                                               {"array", kArray},
                                                                               {"object", kObject}});

const Json* member_of(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found != object.end() ? &*found : nullptr;
}

const std::string& text_of(const Json& string) { return string.get_ref<const std::string&>(); }

long double number_of(const Json& number) {
  if (number.is_number_unsigned()) return static_cast<long double>(number.get<uint64_t>());
  return number.is_number_integer() ? static_cast<long double>(number.get<int64_t>()) : number.get<double>();
}

// Of a URI's fragment, and then of a JSON Pointer.
std::string unescaped(std::string_view token) {
  std::string text;
  for (size_t i = 0; i < token.size(); ++i) {
    uint8_t byte = token[i];
    if (byte == '%' && i + 2 < token.size() &&
        std::from_chars(&token[i + 1], &token[i + 2] + 1, byte, 16).ec == std::errc())
      i += 2;
    if (byte == '~' && i + 1 < token.size()) byte = token[++i] == '1' ? '/' : '~';
    text += static_cast<char>(byte);
  }
  return text;
}

class Reader {
 public:
  Reader(const Json& root, SchemaStore& store) : root_(root), store_(store) { survey(root); }

  const Schema* read() {
    const Schema* root = schema_at(root_, "#");
    for (; !unread_.empty(); unread_.pop_front()) read(*unread_.front().first, *unread_.front().second);
    for (const auto& [json, schema] : schemas_) check_for_circles(schema);
    return root;
  }

 private:
  void survey(const Json& value) {
    if (value.is_object() && value.size() > kMaxMembers)
      throw GrammarError("an object in it has {} members, and the limit is {}", value.size(), kMaxMembers);
    for (const auto& [keyword, prefix] : {std::pair("$anchor", "#"), {"$id", ""}}) {
      if (const Json* name = member_of(value, keyword); name != nullptr && name->is_string())
        named_.try_emplace(prefix + text_of(*name), &value);
    }
    if (!value.is_structured()) return;
    for (const Json& inner : value) survey(inner);
  }

  const Schema* schema_at(const Json& json, const std::string& place) {
    Schema*& schema = schemas_[&json];
    if (schema == nullptr) unread_.emplace_back(&json, schema = &store_.add({.place = place}));
    return schema;
  }

  void read(const Json& json, Schema& schema) {
    json_ = &json;
    schema_ = &schema;
    assertions_ = 0;
    if (json.is_boolean()) {
      schema.is_true = json.get<bool>();
      schema.types = schema.is_true ? kAnyType : 0;
      return;
    }
    if (!json.is_object())
      throw GrammarError("the schema at {:.200} must be an object, not {}", schema.place, json.type_name());
    for (const char* keyword : {"contains", "$dynamicRef", "$recursiveRef"})
      require(!json.contains(keyword), keyword, "is not supported");
    read_types();
    read_branches();
    read_conditions();
    read_numbers();
    read_strings();
    read_arrays();
    read_objects();
    schema.is_true = assertions_ == 0;
    schema.is_only_reference = assertions_ == 1 && schema.all_of.size() == 1;
  }

  void require(bool holds, std::string_view keyword, std::string_view why) const {
    if (!holds) throw GrammarError("\"{}\" at {:.200} {}", keyword, schema_->place, why);
  }

  const Json* find(std::string_view keyword) {
    const Json* found = member_of(*json_, keyword);
    assertions_ += found != nullptr ? 1 : 0;
    return found;
  }

  const Json* find(std::string_view keyword, bool (Json::*has_type)() const noexcept, std::string_view type) {
    const Json* found = find(keyword);
    if (found != nullptr && !(found->*has_type)()) require(false, keyword, fmt::format("must be {}", type));
    return found;
  }

  std::string place_of(std::string_view keyword) const {
    return fmt::format("{:.200}/{}", schema_->place, keyword);
  }

  const Schema* find_schema(std::string_view keyword) {
    const Json* found = find(keyword);
    return found != nullptr ? schema_at(*found, place_of(keyword)) : nullptr;
  }

  Schemas find_schemas(std::string_view keyword, bool may_be_empty = false) {
    Schemas schemas;
    const Json* list = find(keyword, &Json::is_array, "an array of schemas");
    if (list == nullptr) return schemas;
    require(may_be_empty || !list->empty(), keyword, "must be an array of schemas, and is empty");
    for (const Json& item : *list)
      schemas.push_back(schema_at(item, fmt::format("{}/{}", place_of(keyword), schemas.size())));
    return schemas;
  }

  // Calls visit(name, value, place).
  template <typename Visit>
  void for_members(std::string_view keyword, const Visit& visit) {
    const Json* object = find(keyword, &Json::is_object, "an object");
    if (object == nullptr) return;
    for (const auto& [name, value] : object->get_ref<const Json::object_t&>())
      visit(name, value, fmt::format("{}/{:.100}", place_of(keyword), name));
  }

  Counts find_counts(std::string_view least, std::string_view most) {
    const auto count = [&](std::string_view keyword, int otherwise) {
      const Json* found = find(keyword, &Json::is_number, "a whole number");
      const long double value = found != nullptr ? number_of(*found) : otherwise;
      require(value >= 0 && value == std::trunc(value), keyword, "must be a whole number");
      return static_cast<int>(std::min<long double>(value, kNoLimit));
    };
    return {count(least, 0), count(most, kNoLimit)};
  }

  std::vector<std::string> names_in(const Json& list, std::string_view keyword) const {
    require(list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)), keyword,
            "must be an array of strings");
    return list.get<std::vector<std::string>>();
  }

  Pattern pattern_of(const std::string& regex, Match match, std::string_view keyword) {
    Pattern& known = patterns_[{regex, match}];
    try {
      if (!known) known = std::make_shared<Nfa>(texts_matching(regex, match));
    } catch (const GrammarError& error) {
      require(false, keyword, fmt::format("cannot be followed: {}", error.what()));
    }
    return known;
  }

  void read_types() {
    const Json* type = find("type");
    if (type == nullptr) return;
    require(!type->empty(), "type", "names no type");
    schema_->types = 0;
    for (const Json& name : *type) {
      const auto* known = std::ranges::find_if(
          kTypeNames, [&](const auto& entry) { return name.is_string() && entry.first == text_of(name); });
      if (known == kTypeNames.end())
        require(false, "type", fmt::format("has {:.100}, which is no type", name.dump()));
      schema_->types |= known->second;
    }
  }

  void read_branches() {
    if (const Json* uri = find("$ref", &Json::is_string, "a string"))
      schema_->all_of.push_back(schema_at(resolve(text_of(*uri)), text_of(*uri)));
    std::ranges::copy(find_schemas("allOf"), std::back_inserter(schema_->all_of));
    for (const std::string_view keyword : {"anyOf", "oneOf"}) {
      if (json_->contains(keyword)) schema_->choices.push_back({find_schemas(keyword), keyword == "oneOf"});
    }
    // OpenAPI's, which pydantic writes. Readers choose the branch by it, even where it has a default.
    const Json* discriminator = schema_->choices.empty() ? nullptr : member_of(*json_, "discriminator");
    const Json* tag = discriminator != nullptr ? member_of(*discriminator, "propertyName") : nullptr;
    if (tag != nullptr && tag->is_string()) schema_->required.push_back(text_of(*tag));
    if (const Json* value = find("const")) allow_only({value});
    if (const Json* list = find("enum", &Json::is_array, "an array")) {
      std::vector<const Json*> values;
      for (const Json& value : *list) values.push_back(&value);
      allow_only(values);
    }
  }

  void allow_only(const std::vector<const Json*>& values) {
    Schemas branches;
    std::vector<std::string> strings;
    std::set<std::string> literals;
    for (const Json* value : values) {
      if (value->is_string()) {
        strings.push_back(text_of(*value));
      } else {
        branches.push_back(equal_to(*value));
      }
      literals.insert(value->is_structured() ? value->type_name()
                      : value->is_number()   ? fmt::format("{}", number_of(*value) + 0)
                                             : value->dump());
    }
    if (!strings.empty()) branches.push_back(one_of_strings(strings));
    schema_->choices.push_back({std::move(branches)});
    schema_->literals = std::move(literals);
  }

  const Schema* one_of_strings(std::span<const std::string> strings) {
    return &store_.add({.types = kString, .patterns = {std::make_shared<Nfa>(Nfa::of_literals(strings))}});
  }

  const Schema* equal_to(const Json& value) {
    if (value.is_string()) return one_of_strings({&text_of(value), 1});
    if (value.is_number())
      return &store_.add({.types = kNumber, .numbers = {{number_of(value)}, {number_of(value)}}});
    if (!value.is_structured())
      return store_.of_types(value.is_null() ? kNull : value.get<bool>() ? kTrue : kFalse);
    const Counts size{static_cast<int>(value.size()), static_cast<int>(value.size())};
    Schema schema{.types = value.is_array() ? kArray : kObject, .item_count = size, .property_count = size};
    for (const auto& entry : value.items()) {
      if (value.is_array()) {
        schema.prefix_items.push_back(equal_to(entry.value()));
      } else {
        schema.properties.emplace_back(entry.key(), equal_to(entry.value()));
        schema.required.push_back(entry.key());
      }
    }
    return &store_.add(std::move(schema));
  }

  void read_conditions() {
    if (const Schema* excluded = find_schema("not")) schema_->none_of.push_back(excluded);
    if (const Schema* condition =
            json_->contains("then") || json_->contains("else") ? find_schema("if") : nullptr) {
      Schema& if_so = store_.add({.all_of = {condition}});
      Schema& if_not = store_.add({.none_of = {condition}});
      if (const Schema* then = find_schema("then")) if_so.all_of.push_back(then);
      if (const Schema* otherwise = find_schema("else")) if_not.all_of.push_back(otherwise);
      schema_->choices.push_back({{&if_so, &if_not}});
    }
    for (const char* keyword : {"dependentRequired", "dependentSchemas", "dependencies"}) {
      for_members(keyword, [&](const std::string& name, const Json& value, const std::string& place) {
        Schema& with = store_.add({.types = kObject});
        if (value.is_array()) {
          with.required = names_in(value, keyword);
        } else {
          with.all_of = {schema_at(value, place)};
        }
        with.required.push_back(name);
        schema_->choices.push_back({{store_.without_property(name), &with}});
      });
    }
  }

  void read_numbers() {
    for (const auto& [inclusive, exclusive, side] :
         {std::tuple("minimum", "exclusiveMinimum", &NumberRange::least),
          {"maximum", "exclusiveMaximum", &NumberRange::most}}) {
      const auto narrow = [&, bounded = side](std::string_view keyword, bool is_exclusive) {
        NumberRange range;
        if (const Json* bound = find(keyword, &Json::is_number, "a number"))
          range.*bounded = {number_of(*bound), is_exclusive};
        schema_->numbers.narrow_to(range);
      };
      // In draft 4 it is a switch on the other.
      const Json* switched = member_of(*json_, exclusive);
      const bool is_switch = switched != nullptr && switched->is_boolean();
      narrow(inclusive, is_switch && switched->get<bool>());
      if (!is_switch) narrow(exclusive, true);
    }
    if (const Json* divisor = find("multipleOf", &Json::is_number, "a number")) {
      require(number_of(*divisor) > 0, "multipleOf", "must be above 0");
      schema_->numbers.divisors = {divisor->get<double>()};
    }
  }

  void read_strings() {
    schema_->length = find_counts("minLength", "maxLength");
    if (const Json* pattern = find("pattern", &Json::is_string, "a string"))
      schema_->patterns.push_back(pattern_of(text_of(*pattern), Match::kAnywhere, "pattern"));
    const Json* format = find("format", &Json::is_string, "a string");
    if (const auto regex = format != nullptr ? regex_of_format(text_of(*format)) : std::nullopt) {
      schema_->patterns.push_back(pattern_of(*regex, Match::kWhole, "format"));
      if (text_of(*format) == "hostname") schema_->length.narrow_to({0, kLongestHostname});
    }
  }

  void read_arrays() {
    // Before draft 2020-12, `items` could be what is now `prefixItems`.
    const Json* items = member_of(*json_, "items");
    const bool is_tuple = items != nullptr && items->is_array();
    schema_->prefix_items = find_schemas(is_tuple ? "items" : "prefixItems", true);
    schema_->items = find_schema(is_tuple ? "additionalItems" : "items");
    schema_->unevaluated_items = find_schema("unevaluatedItems");
    schema_->item_count = find_counts("minItems", "maxItems");
    const Json* unique = find("uniqueItems", &Json::is_boolean, "true or false");
    require(unique == nullptr || !unique->get<bool>() || schema_->item_count.most < 2, "uniqueItems",
            "is not supported");
  }

  void read_objects() {
    for_members("properties", [&](const std::string& name, const Json& value, const std::string& place) {
      schema_->properties.emplace_back(name, schema_at(value, place));
    });
    for_members("patternProperties",
                [&](const std::string& regex, const Json& value, const std::string& place) {
                  schema_->pattern_properties.emplace_back(
                      pattern_of(regex, Match::kAnywhere, "patternProperties"), schema_at(value, place));
                });
    schema_->lists_keys = json_->contains("properties") || json_->contains("patternProperties");
    schema_->additional_properties = find_schema("additionalProperties");
    schema_->unevaluated_properties = find_schema("unevaluatedProperties");
    schema_->property_names = find_schema("propertyNames");
    schema_->property_count = find_counts("minProperties", "maxProperties");
    if (const Json* required = find("required"))
      std::ranges::move(names_in(*required, "required"), std::back_inserter(schema_->required));
  }

  const Json& resolve(const std::string& uri) const {
    if (const auto named = named_.find(uri); named != named_.end()) return *named->second;
    const size_t hash = std::min(uri.find('#'), uri.size());
    const auto document = named_.find(uri.substr(0, hash));
    require(hash == 0 || document != named_.end(), "$ref", "must point into this schema, with \"#/\"");
    const Json* target = hash == 0 ? &root_ : document->second;
    for (size_t slash = hash + 1; target != nullptr && slash < uri.size();) {
      const size_t end = std::min(uri.find('/', slash + 1), uri.size());
      const std::string token = unescaped(std::string_view(uri).substr(slash + 1, end - slash - 1));
      size_t index = target->size();
      std::from_chars(token.data(), token.data() + token.size(), index);
      target = uri[slash] != '/'        ? nullptr
               : !target->is_array()    ? member_of(*target, token)
               : index < target->size() ? &(*target)[index]
                                        : nullptr;
      slash = end;
    }
    if (target == nullptr) require(false, "$ref", fmt::format("is \"{:.200}\", where there is nothing", uri));
    return *target;
  }

  // A schema may apply to its value's members, but no reader could finish applying it to the same value.
  void check_for_circles(const Schema* schema) {
    const auto [is_checked, is_new] = checked_.try_emplace(schema, false);
    if (!is_new && !is_checked->second)
      throw GrammarError("the schema at {:.200} refers to itself, with no object or array between",
                         schema->place);
    if (!is_new) return;
    for (const Schemas* parts : {&schema->all_of, &schema->none_of}) {
      for (const Schema* part : *parts) check_for_circles(part);
    }
    for (const Choice& choice : schema->choices) {
      for (const Schema* branch : choice.branches) check_for_circles(branch);
    }
    is_checked->second = true;
  }

  const Json& root_;
  SchemaStore& store_;
  std::map<std::string, const Json*> named_;  // by $id or $anchor
  std::map<const Json*, Schema*> schemas_;
  std::deque<std::pair<const Json*, Schema*>> unread_;
  std::map<std::pair<std::string, Match>, Pattern> patterns_;
  std::map<const Schema*, bool> checked_;

  // Of the schema that is being read.
  const Json* json_ = nullptr;
  Schema* schema_ = nullptr;
  int assertions_ = 0;
};

}  // namespace

const Schema* read_schema(const Json& root, SchemaStore& store) { return Reader(root, store).read(); }

}  // namespace tenon::grammar

#include "frontend/field.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace tenon {

bool Field::is_negative() const { return is_number() && number() < 0; }

bool Field::equals(std::string_view json_text) const {
  return value() != nullptr && *value() == parse_json(json_text, path());
}

Field Field::operator[](std::string_view name) const { return {member_value(name), member_path(name)}; }

void Field::for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const {
  if (!*this) return;
  expect(is_object(), "an object");
  for (const auto& [name, member] : value()->get_ref<const Json::object_t&>())
    visit(name, {&member, member_path(name)});
}

size_t Field::size() const {
  expect(is_array(), "an array");
  return value()->size();
}

Field Field::item(size_t index) const { return {&(*value())[index], item_path(index)}; }

std::string Field::dump() const { return value() == nullptr ? "null" : value()->dump(); }

void Field::reject_type(std::string_view expected) const {
  if (value() == nullptr) reject("is required, and must be {}", expected);
  if (value()->is_number_float()) reject("must be {}, not {}", expected, value()->get<double>());
  if (value()->is_number_unsigned()) reject("must be {}, not {}", expected, value()->get<uint64_t>());
  if (value()->is_number()) reject("must be {}, not {}", expected, value()->get<int64_t>());
  const char* article = value()->is_null() ? "" : value()->is_structured() ? "an " : "a ";
  reject("must be {}, not {}{}", expected, article, value()->type_name());
}

template <typename T>
T Field::as() const {
  if constexpr (std::is_same_v<T, bool>) {
    return boolean();
  } else if constexpr (std::is_integral_v<T>) {
    if (!is_number()) reject_type("an integer");
    if (const auto integer = whole_number<T>(*value())) return *integer;
    reject_type(fmt::format("an integer of at most {} bits", 8 * sizeof(T)));
  } else if constexpr (std::is_same_v<T, float>) {
    const double real = number();
    if (std::abs(real) > std::numeric_limits<float>::max()) reject_type("a number that a 32-bit float holds");
    return static_cast<float>(real);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return string();
  } else {
    if (!is_array()) reject_type("an array of token ids");
    T ids;
    ids.reserve(size());
    for (const Json& entry : *value()) {
      const auto id = whole_number<TokenId>(entry);
      if (!id) item(ids.size()).reject_type("a token id");
      ids.push_back(*id);
    }
    return ids;
  }
}

template bool Field::as() const;
template int Field::as() const;
template int64_t Field::as() const;
template uint64_t Field::as() const;
template float Field::as() const;
template std::string Field::as() const;
template std::vector<TokenId> Field::as() const;

}  // namespace tenon

#include "frontend/field.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace tenon {
namespace {

template <typename T, typename Wide>
std::optional<T> narrowed(Wide value) {
  return std::in_range<T>(value) ? std::optional(static_cast<T>(value)) : std::nullopt;
}

// Clients that keep every number as a double write 5 as 5.0.
template <typename T>
std::optional<T> integer_of(const Json& value) {
  if (value.is_number_unsigned()) return narrowed<T>(value.get<uint64_t>());
  if (value.is_number_integer()) return narrowed<T>(value.get<int64_t>());
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) > 0x1p53) return std::nullopt;
  return narrowed<T>(static_cast<int64_t>(real));
}

}  // namespace

Field::operator bool() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_null() const { return value_ != nullptr && value_->is_null(); }
bool Field::is_string() const { return value_ != nullptr && value_->is_string(); }
bool Field::is_array() const { return value_ != nullptr && value_->is_array(); }
bool Field::is_number() const { return value_ != nullptr && value_->is_number(); }
bool Field::is_negative() const { return is_number() && value_->get<double>() < 0; }

bool Field::equals(std::string_view json_text) const {
  return value_ != nullptr && *value_ == parse_json(json_text, path_);
}

Field Field::member(std::string_view name, const Json* value) const {
  return {value, fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", name)};
}

Field Field::operator[](std::string_view name) const {
  if (!*this) return member(name, nullptr);
  if (!value_->is_object()) reject_type("an object");
  const auto found = value_->find(std::string(name));
  return member(name, found == value_->end() ? nullptr : &*found);
}

void Field::for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const {
  if (!*this) return;
  if (!value_->is_object()) reject_type("an object");
  for (const auto& [name, value] : value_->get_ref<const Json::object_t&>())
    visit(name, member(name, &value));
}

size_t Field::size() const {
  if (!is_array()) reject_type("an array");
  return value_->size();
}

Field Field::item(size_t index) const { return {&(*value_)[index], fmt::format("{}[{}]", path_, index)}; }

std::string_view Field::text() const {
  if (!is_string()) reject_type("a string");
  return value_->get_ref<const std::string&>();
}

std::string Field::dump() const { return value_ == nullptr ? "null" : value_->dump(); }

void Field::reject_type(std::string_view expected) const {
  if (value_ == nullptr) reject("is required, and must be {}", expected);
  if (value_->is_number_float()) reject("must be {}, not {}", expected, value_->get<double>());
  if (value_->is_number_unsigned()) reject("must be {}, not {}", expected, value_->get<uint64_t>());
  if (value_->is_number()) reject("must be {}, not {}", expected, value_->get<int64_t>());
  const char* article = value_->is_null() ? "" : value_->is_structured() ? "an " : "a ";
  reject("must be {}, not {}{}", expected, article, value_->type_name());
}

template <typename T>
T Field::as() const {
  if constexpr (std::is_same_v<T, bool>) {
    if (value_ == nullptr || !value_->is_boolean()) reject_type("true or false");
    return value_->get<bool>();
  } else if constexpr (std::is_integral_v<T>) {
    if (!is_number()) reject_type("an integer");
    if (const auto integer = integer_of<T>(*value_)) return *integer;
    reject_type(fmt::format("an integer of at most {} bits", 8 * sizeof(T)));
  } else if constexpr (std::is_same_v<T, float>) {
    if (!is_number()) reject_type("a number");
    const auto real = value_->get<double>();
    if (std::abs(real) > std::numeric_limits<float>::max()) reject_type("a number that a 32-bit float holds");
    return static_cast<float>(real);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return std::string(text());
  } else {
    if (!is_array()) reject_type("an array of token ids");
    T ids;
    ids.reserve(size());
    for (const Json& entry : *value_) {
      const auto id = integer_of<TokenId>(entry);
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

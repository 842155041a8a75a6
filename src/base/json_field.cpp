#include "base/json_field.h"

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>

namespace tenon {
namespace {

template <typename T, typename Wide>
std::optional<T> narrowed(Wide value) {
  return std::in_range<T>(value) ? std::optional(static_cast<T>(value)) : std::nullopt;
}

}  // namespace

const Json* find_member(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string abridged(const Json& value, size_t most_bytes) {
  return value.dump(-1, ' ', true).substr(0, most_bytes);
}

template <typename T>
std::optional<T> whole_number(const Json& value) {
  if (value.is_number_unsigned()) return narrowed<T>(value.get<uint64_t>());
  if (value.is_number_integer()) return narrowed<T>(value.get<int64_t>());
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) > 0x1p53) return std::nullopt;
  return narrowed<T>(static_cast<int64_t>(real));
}

template std::optional<int> whole_number(const Json&);
template std::optional<int64_t> whole_number(const Json&);
template std::optional<uint64_t> whole_number(const Json&);

bool JsonField::present() const { return value_ != nullptr && !value_->is_null(); }
bool JsonField::is_null() const { return value_ != nullptr && value_->is_null(); }
bool JsonField::is_string() const { return value_ != nullptr && value_->is_string(); }
bool JsonField::is_number() const { return value_ != nullptr && value_->is_number(); }
bool JsonField::is_array() const { return value_ != nullptr && value_->is_array(); }
bool JsonField::is_object() const { return value_ != nullptr && value_->is_object(); }

void JsonField::expect(bool holds, std::string_view expected) const {
  if (!holds) reject_type(expected);
}

bool JsonField::boolean() const {
  expect(present() && value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double JsonField::number() const {
  expect(is_number(), "a number");
  return value_->get<double>();
}

const std::string& JsonField::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

int JsonField::count(int least, int most) const {
  const int64_t none = int64_t{least} - 1;
  const int64_t number = present() ? whole_number<int64_t>(*value_).value_or(none) : none;
  if (number < least || number > most) reject_type(fmt::format("a whole number from {} to {}", least, most));
  return static_cast<int>(number);
}

const Json* JsonField::member_value(std::string_view key) const {
  if (!present()) return nullptr;
  expect(is_object(), "an object");
  const auto found = value_->find(key);
  return found == value_->end() ? nullptr : &*found;
}

std::string JsonField::member_path(std::string_view key) const {
  return fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", key);
}

std::string JsonField::item_path(size_t index) const { return fmt::format("{}[{}]", path_, index); }

}  // namespace tenon

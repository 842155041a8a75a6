#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"

namespace tenon {

// Null if `object` has no such key, or has null there.
const Json* find_member(const Json& object, std::string_view key);

// For a message: in ASCII, so that cutting it short cannot split a character.
std::string abridged(const Json& value, size_t most_bytes);

// Empty unless `value` is a whole number that T holds. Writers that keep every number as a double write 5 as
// 5.0, so that counts too. T is int, int64_t or uint64_t.
template <typename T>
std::optional<T> whole_number(const Json& value);

// A view of one place in a JSON document, such as `messages[2].content`, which may be empty. It reads the
// value there by its type. A subclass says whose fault a wrong type is, and in which words.
class JsonField {
 public:
  // False for a missing key and for null.
  bool present() const;
  bool is_null() const;
  bool is_string() const;
  bool is_number() const;
  bool is_array() const;
  bool is_object() const;

  const std::string& path() const { return path_; }

  bool boolean() const;
  double number() const;
  const std::string& string() const;
  // A whole number in the range, both ends included.
  int count(int least, int most) const;

  bool boolean_or(bool fallback) const { return present() ? boolean() : fallback; }
  double number_or(double fallback) const { return present() ? number() : fallback; }
  std::string string_or(std::string_view fallback) const {
    return present() ? string() : std::string(fallback);
  }

  // `expected` completes "must be", as "a string" does.
  [[noreturn]] virtual void reject_type(std::string_view expected) const = 0;

 protected:
  // `value` is null for a missing key.
  JsonField(const Json* value, std::string path) : value_(value), path_(std::move(path)) {}
  JsonField(const JsonField&) = default;
  JsonField(JsonField&&) = default;
  JsonField& operator=(const JsonField&) = default;
  JsonField& operator=(JsonField&&) = default;
  ~JsonField() = default;

  const Json* value() const { return value_; }
  void expect(bool holds, std::string_view expected) const;

  // Null for a missing key, which every key of a field that is not present is.
  const Json* member_value(std::string_view key) const;
  std::string member_path(std::string_view key) const;
  std::string item_path(size_t index) const;

 private:
  const Json* value_;
  std::string path_;
};

// One key of a settings object, whose faults go to the owner's reject(key, reason).
template <typename Owner>
class JsonSetting final : public JsonField {
 public:
  JsonSetting(const Owner& owner, std::string key, const Json* value)
      : JsonField(value, std::move(key)), owner_(&owner) {}

  [[noreturn]] void reject_type(std::string_view expected) const override {
    owner_->reject(path(), fmt::format("it must be {}", expected));
  }

 private:
  const Owner* owner_;
};

}  // namespace tenon

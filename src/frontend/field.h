#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/token.h"

namespace tenon {

// A view of one place in a request, such as `messages[2].content`, which may be empty. Reading it as the
// wrong type throws a RequestError that names the place.
class Field {
 public:
  explicit Field(const Json& root) : value_(&root) {}

  // Absent and null both mean "not given".
  explicit operator bool() const;
  bool is_null() const;
  bool is_string() const;
  bool is_array() const;
  bool is_number() const;
  bool is_negative() const;
  bool equals(std::string_view json_text) const;

  const std::string& path() const { return path_; }
  const Json& json() const { return *value_; }

  // A member of this object. The members of a field that is not given are not given either.
  Field operator[](std::string_view name) const;
  void for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const;

  // The length of this array, and its items.
  size_t size() const;
  Field item(size_t index) const;

  // This string, without a copy.
  std::string_view text() const;
  // This value, as JSON.
  std::string dump() const;

  // T is bool, int, int64_t, uint64_t, float, std::string or std::vector<TokenId>.
  template <typename T>
  T as() const;

  template <typename T>
  std::optional<T> get() const {
    return *this ? std::optional(as<T>()) : std::nullopt;
  }

  // Leaves `target` at its default unless the field is given.
  template <typename T>
  void read(T& target) const {
    if (*this) target = as<T>();
  }

  // The message is this field's path and then the formatted text.
  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    throw RequestError(path_.substr(0, path_.find_first_of(".[")), "{} {}", path_,
                       fmt::format(format, std::forward<Args>(args)...));
  }

  [[noreturn]] void reject_type(std::string_view expected) const;

 private:
  Field(const Json* value, std::string path) : value_(value), path_(std::move(path)) {}

  Field member(std::string_view name, const Json* value) const;

  const Json* value_;
  std::string path_;
};

}  // namespace tenon

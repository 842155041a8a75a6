#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json_field.h"
#include "base/token.h"

namespace tenon {

// A view of one place in a request, such as `messages[2].content`, which may be empty. Reading it as the
// wrong type throws a RequestError that names the place.
class Field final : public JsonField {
 public:
  explicit Field(const Json& root) : JsonField(&root, "") {}

  // Absent and null both mean "not given".
  explicit operator bool() const { return present(); }
  bool is_negative() const;
  bool equals(std::string_view json_text) const;

  const Json& json() const { return *value(); }

  // A member of this object. The members of a field that is not given are not given either.
  Field operator[](std::string_view name) const;
  void for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const;

  // The length of this array, and its items.
  size_t size() const;
  Field item(size_t index) const;

  // This string, without a copy.
  std::string_view text() const { return string(); }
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

  // The request's own field, which this place is in.
  std::string top_path() const { return path().substr(0, path().find_first_of(".[")); }

  // The message is this field's path and then the formatted text.
  template <typename... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    throw RequestError(top_path(), "{} {}", path(), fmt::format(format, std::forward<Args>(args)...));
  }

  [[noreturn]] void reject_type(std::string_view expected) const override;

 private:
  Field(const Json* value, std::string path) : JsonField(value, std::move(path)) {}
};

}  // namespace tenon

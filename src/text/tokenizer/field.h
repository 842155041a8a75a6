#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace tenon::tokenization {

// In quotes, escaped and cut short, so that a message stays on one line.
std::string quote(std::string_view text);

// A place in one of a tokenizer's JSON files. Asking for a type that is not there throws a ModelError that
// names the file and the place.
class Field {
 public:
  Field(Json root, const std::filesystem::path& file);

  // JSON that stands for `file`.
  static Field parse(std::string_view text, const std::filesystem::path& file);
  // A file that does not exist reads as an absent field.
  static Field read_optional(const std::filesystem::path& file);

  // False for a missing key and for null.
  bool present() const;
  bool has(std::string_view key) const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // An absent field has no members and no items.
  Field operator[](std::string_view key) const;
  std::vector<std::pair<std::string, Field>> members() const;
  std::vector<Field> items() const;

  const std::string& string() const;
  std::string string_or(std::string_view fallback) const;
  bool boolean_or(bool fallback) const;
  int64_t integer() const;
  double number() const;
  // A string of exactly one character.
  const std::string& character() const;

  // The steps of a normalizer, pre-tokenizer, post-processor or decoder, with each Sequence (whose list is
  // under `list_key`) opened up.
  std::vector<Field> steps(std::string_view list_key) const;

  // Throws "FILE: PLACE problem".
  [[noreturn]] void fail(std::string_view problem) const;
  // Throws "FILE: PLACE is VALUE, which is not supported", and lists what is.
  [[noreturn]] void unsupported(std::string_view supported) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string file, std::string place);
  Field child(const Json* value, std::string place) const;
  void expect(bool holds, std::string_view what) const;

  std::shared_ptr<const Json> value_;  // Null for a missing key. Keeps the whole document alive.
  std::string file_;
  std::string place_;
};

}  // namespace tenon::tokenization

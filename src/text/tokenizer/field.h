#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_field.h"

namespace tenon::tokenization {

// In quotes, escaped and cut short, so that a message stays on one line.
std::string quote(std::string_view text);

// A place in one of a tokenizer's JSON files. Asking for a type that is not there throws a ModelError that
// names the file and the place.
class Field final : public JsonField {
 public:
  Field(Json root, const std::filesystem::path& file);

  // JSON that stands for `file`.
  static Field parse(std::string_view text, const std::filesystem::path& file);
  // A file that does not exist reads as an absent field.
  static Field read_optional(const std::filesystem::path& file);

  bool has(std::string_view key) const;

  // An absent field has no members and no items.
  Field operator[](std::string_view key) const;
  std::vector<std::pair<std::string, Field>> members() const;
  std::vector<Field> items() const;

  int64_t integer() const;
  // A string of exactly one character.
  const std::string& character() const;

  // The steps of a normalizer, pre-tokenizer, post-processor or decoder, with each Sequence (whose list is
  // under `list_key`) opened up.
  std::vector<Field> steps(std::string_view list_key) const;

  // Throws "FILE: PLACE problem".
  [[noreturn]] void fail(std::string_view problem) const;
  // Throws "FILE: PLACE is VALUE, which is not supported", and lists what is.
  [[noreturn]] void unsupported(std::string_view supported) const;
  [[noreturn]] void reject_type(std::string_view expected) const override;

 private:
  struct File;
  explicit Field(const std::shared_ptr<const File>& file);
  Field(std::shared_ptr<const File> file, const Json* value, std::string path);

  std::shared_ptr<const File> file_;
};

}  // namespace tenon::tokenization

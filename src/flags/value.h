#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/weight_format.h"

namespace tenon {

constexpr int kSecondsInDay = 24 * 60 * 60;

// What was written after a flag. Each reader throws UsageError, naming the flag and what it takes.
class FlagValue {
 public:
  // `source` is the flag or environment variable, as messages should name it.
  FlagValue(std::string source, std::span<const std::string> values);

  const std::string& source() const { return source_; }
  const std::string& text() const { return values_.front(); }
  std::string nonempty_text() const;
  // Empty for "None".
  std::string optional_text() const { return is_none() ? "" : nonempty_text(); }
  std::vector<std::string> nonempty_texts() const;
  std::span<const std::string> texts() const { return values_; }
  // Visits each part of a list with commas, such as "16GiB,24GiB".
  void for_each_item(const std::function<void(const FlagValue&)>& visit) const;
  // A JSON list of strings, or words with commas between them.
  std::vector<std::string> text_list() const;
  // "None", which scripts write for a Python value that is unset.
  bool is_none() const;

  bool boolean() const;
  int integer(int least = std::numeric_limits<int>::min(), int most = std::numeric_limits<int>::max()) const;
  uint64_t unsigned_integer() const;
  double number() const;
  // An integer that may have a suffix: 8k is 8000, 8K is 8192, and likewise m and g.
  int count() const;
  // The same suffixes and t, and also KB, MB, GB, TB (powers of 1000) and KiB, MiB, GiB, TiB.
  uint64_t bytes() const;
  uint64_t positive_bytes() const;
  // Empty for "auto".
  std::optional<DType> dtype() const;
  Quantization quantization() const;
  // Which of `choices` it is.
  size_t choice(std::initializer_list<std::string_view> choices) const;
  // The content of the file that it names, or else the text itself if that could be a template.
  std::string template_text() const;
  // The text, if a folder of that name exists.
  std::string folder() const;

  bool looks_like_object() const;
  // The text, once it is known to be a JSON object.
  std::string json_object() const;
  // Visits each key of a JSON object, and its value: a string as it is, and anything else as JSON text.
  void for_each_member(const std::function<void(const std::string&, const FlagValue&)>& visit) const;
  // Sets the member of `object` that `keys`, with dots between them, lead to. A text that is not JSON is a
  // string.
  void store_at(std::string& object, std::string_view keys) const;
  // Sets `key` of `object`, the text of a JSON object or nothing, to this value.
  void store_json_object(std::string& object, const char* key) const;
  void store_positive_number(std::string& object, const char* key) const;

  [[noreturn]] void reject(std::string_view expected) const;

 private:
  std::string source_;
  std::span<const std::string> values_;
};

// The start of a user's text, on one line, without the credentials and queries of any URLs in it.
std::string excerpt(std::string_view text);

}  // namespace tenon

#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tenon {

// Writes JSON straight into a string. Building a tree first would cost dozens of allocations for each
// streamed token, on cores that the model is using.
class JsonWriter {
 public:
  JsonWriter& begin_object() { return open('{'); }
  JsonWriter& end_object() { return close('}'); }
  JsonWriter& begin_array() { return open('['); }
  JsonWriter& end_array() { return close(']'); }
  JsonWriter& key(std::string_view name);

  // `whole` is valid UTF-8.
  JsonWriter& value(std::string_view whole);
  JsonWriter& value(std::nullptr_t);
  // Reads back as exactly this value, be it a float or a double. JSON has no infinity or NaN: they are null.
  JsonWriter& value(double number);
  template <std::integral Number>
    requires(!std::same_as<Number, bool>)
  JsonWriter& value(Number number) {
    return integer(static_cast<int64_t>(number));
  }
  // A template, so that no pointer converts to it.
  template <std::same_as<bool> Truth>
  JsonWriter& value(Truth truth) {
    return boolean(truth);
  }

  // A string in parts, each of them valid UTF-8.
  JsonWriter& begin_string() { return open('"'); }
  JsonWriter& text(std::string_view part);
  JsonWriter& end_string() { return close('"'); }

  JsonWriter& member(std::string_view name, const auto& content) { return key(name).value(content); }

  // Text between documents, such as a stream's framing.
  JsonWriter& framing(std::string_view text);

  void reserve(size_t bytes) { out_.reserve(bytes); }
  size_t size() const { return out_.size(); }
  // The text so far. Writing may go on where it left off.
  std::string take();

 private:
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);
  JsonWriter& integer(int64_t number);
  JsonWriter& boolean(bool truth);
  void begin_value();

  std::string out_;
  bool after_value_ = false;
};

}  // namespace tenon

#include "frontend/document.h"

#include <nlohmann/json.hpp>

namespace tenon {

uint64_t Document::bytes_to_parse(std::string_view text) {
  // The lexer keeps a token twice in growing buffers, and a syntax error quotes it several times more.
  constexpr uint64_t kByte = 8;
  constexpr uint64_t kControl = 7 * kByte;  // quoted as <U+000A>
  constexpr uint64_t kValue = 48;           // 16 bytes, in a vector while it doubles
  constexpr uint64_t kOwner = 80;           // the two allocations of a string, an array or an object
  constexpr uint64_t kKey = 160;
  uint64_t bytes = kByte * text.size();
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if (in_string) {
      if (next == '\\') ++i;
      in_string = next != '"';
    } else if (next == '"') {
      in_string = true;
      bytes += kOwner;
    } else if (next == '[' || next == '{') {
      bytes += kOwner + kValue;
    } else if (next == ',') {
      bytes += kValue;
    } else if (next == ':') {
      bytes += kKey;
    } else if (next < ' ') {
      bytes += kControl;
    }
  }
  return bytes;
}

Document::Document(std::string_view text, std::string_view what) {
  try {
    root_ = std::make_unique<Json>(parse_json(text, what));
  } catch (const JsonError& error) {
    if (error.key().empty()) throw RequestError("", "{}", error.what());
    throw RequestError(error.key(), "{}, in {}", error.what(), error.key());
  }
  if (!root_->is_object()) throw RequestError("", "{} must be a JSON object", what);
}

Document::~Document() = default;

}  // namespace tenon

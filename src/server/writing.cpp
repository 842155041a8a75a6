#include "server/writing.h"

#include <algorithm>

namespace tenon {

void Writing::advance() {
  while (handle_) {
    Writing& inner = handle_.promise().inner;
    inner.advance();
    if (!inner.finished()) return;
    handle_.resume();
    if (handle_.done()) {
      std::exchange(handle_, {}).destroy();
    } else if (inner.finished()) {
      return;
    }
  }
}

Writing write_ids(JsonWriter& json, std::span<const TokenId> ids) {
  json.begin_array();
  for (const TokenId id : ids) co_yield json.value(id);
  json.end_array();
}

Writing write_text(JsonWriter& json, std::string_view text) {
  constexpr size_t kSliceBytes = 1024;
  while (!text.empty()) {
    size_t size = std::min(text.size(), kSliceBytes);
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    co_yield json.text(text.substr(0, size));
    text.remove_prefix(size);
  }
}

}  // namespace tenon

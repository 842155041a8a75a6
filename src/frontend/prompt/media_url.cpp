#include "frontend/prompt/media_url.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "media/item.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr int8_t kInvalid = -1;
constexpr int8_t kSkipped = -2;
constexpr int8_t kPadding = -3;

constexpr auto kSextets = [] {
  std::array<int8_t, 256> sextets{};
  sextets.fill(kInvalid);
  int8_t value = 0;
  for (const char digit :
       std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"))
    sextets[digit] = value++;
  sextets['-'] = sextets['+'];
  sextets['_'] = sextets['/'];
  sextets[' '] = sextets['\t'] = sextets['\r'] = sextets['\n'] = kSkipped;
  sextets['='] = kPadding;
  return sextets;
}();

// `word` is in lower case.
bool spells(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {},
                            [](char letter) { return std::tolower(static_cast<uint8_t>(letter)); });
}

bool skip(std::string_view& text, std::string_view word) {
  if (!spells(text.substr(0, word.size()), word)) return false;
  text.remove_prefix(word.size());
  return true;
}

// As in a browser, a percent sign that escapes nothing stands for itself.
std::string percent_decoded(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    bytes += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return bytes;
}

}  // namespace

UrlKind kind_of_url(std::string_view url) {
  if (skip(url, "data:")) return UrlKind::kData;
  if (skip(url, "file:")) return UrlKind::kFile;
  if (skip(url, "http://") || skip(url, "https://")) return UrlKind::kRemote;
  throw MediaError("the URL must begin with data:, http://, https:// or file:");
}

std::string decode_base64(std::string_view text) {
  std::string bytes(text.size() / 4 * 3 + 2, '\0');
  size_t size = 0;
  uint32_t bits = 0;
  int count = 0;
  bool padded = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const int8_t sextet = kSextets[static_cast<uint8_t>(text[i])];
    if (sextet == kInvalid || (padded && sextet >= 0)) {
      throw MediaError("the data is not base64 at character {}", i);
    }
    padded |= sextet == kPadding;
    if (sextet < 0) continue;
    bits = bits << 6 | static_cast<uint32_t>(sextet);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes[size++] = static_cast<char>(bits >> count);
  }
  if (count == 6) throw MediaError("the base64 data is cut short");
  bytes.resize(size);
  return bytes;
}

std::string decode_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos) {
    throw MediaError("a data URL needs a comma before its data, as in data:image/png;base64,...");
  }
  const std::string_view label = url.substr(0, comma);
  const std::string_view data = url.substr(comma + 1);
  if (!spells(label.substr(label.find_last_of(":;") + 1), "base64")) return percent_decoded(data);
  return data.find('%') == std::string_view::npos ? decode_base64(data)
                                                  : decode_base64(percent_decoded(data));
}

std::optional<std::string_view> frame_list_in(std::string_view url) {
  return skip(url, "data:video/jpeg;base64,") ? std::optional(url) : std::nullopt;
}

fs::path resolve_file_url(std::string_view url, const fs::path& root) {
  if (root.empty()) throw MediaError("file: URLs need a server started with --allowed-local-media-path");
  skip(url, "file:");
  if (skip(url, "//")) skip(url, "localhost");
  if (!url.starts_with('/'))
    throw MediaError("a file URL needs an absolute path and no host, as in file:///a/b");
  constexpr size_t kLongestPath = 3 * 4096;
  const std::string name =
      percent_decoded(url.substr(0, std::min(url.find_first_of("?#"), kLongestPath + 1)));

  // One message for every case, which tells nothing about what exists elsewhere.
  std::error_code error;
  fs::path path = fs::canonical(name, error);
  if (error || name.find('\0') != std::string::npos || std::ranges::mismatch(root, path).in1 != root.end() ||
      !fs::is_regular_file(path, error)) {
    throw MediaError("the URL names no regular file under --allowed-local-media-path");
  }
  return path;
}

}  // namespace tenon

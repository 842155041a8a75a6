#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace tenon {
namespace {

// The parser's own depth callback makes parsing quadratic in the length of an array of objects.
bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      if (--depth < 0) return false;
    }
  }
  return false;
}

// The library's messages begin with a tag and end with raw input, which may not be valid UTF-8.
std::string_view reason(std::string_view message) {
  if (const size_t tag = message.find("] "); tag != std::string_view::npos) message.remove_prefix(tag + 2);
  return message.substr(0, message.find("; last read"));
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  if (nests_too_deep(text)) throw Error("{} nests more than {} levels deep", what, kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw Error("{} is not valid JSON: {}", what, reason(error.what()));
  }
}

Json read_json_file(const std::filesystem::path& path) {
  Json value;
  try {
    value = parse_json(read_file(path), path.string());
  } catch (const Error& error) {
    throw ModelError("{}", error.what());
  }
  if (!value.is_object()) throw ModelError("{} must hold a JSON object", path.string());
  return value;
}

}  // namespace tenon

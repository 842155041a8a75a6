#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/error.h"

// Headers include this; only source files that look inside a value include <nlohmann/json.hpp>.
namespace tenon {

// Keeps the order of keys, as Python does. Finding a key is linear, so large maps such as a vocabulary
// need another representation.
using Json = nlohmann::ordered_json;

// Code that walks JSON recurses, so nesting is bounded where it is read.
constexpr int kMaxJsonDepth = 64;

class JsonError : public Error {
 public:
  JsonError(std::string key, std::string_view what, std::string_view problem)
      : Error("{} {}", what, problem), key_(std::move(key)) {}

  // The top-level key in whose value the text went wrong, if there is one.
  const std::string& key() const { return key_; }

 private:
  std::string key_;
};

// Takes time linear in the text, however many keys an object has. Throws JsonError, whose message begins with
// `what`, on bad syntax or nesting past kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view what);

// One of a model's files. Both throw ModelError, and the second also if it holds no object.
Json read_json_value(const std::filesystem::path& path);
Json read_json_file(const std::filesystem::path& path);

}  // namespace tenon

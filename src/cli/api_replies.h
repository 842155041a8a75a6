#pragma once

#include <functional>
#include <string>
#include <string_view>
#include "base/json.h"

namespace tenon::cli {

// What the clients of an OpenAI server share.

// A proxy would look for such a server on its own machine.
bool is_this_machine(std::string_view url);

// The string at a JSON pointer, or an empty one.
std::string text_at(const Json& json, const char* path);

// Null for text that is not JSON.
Json json_or_null(std::string_view text);

// Servers differ in where they put it.
std::string error_message(const Json& json);

// Reads a streamed reply's events, however they are cut into pieces. Failures throw Error.
class ChunkReader {
 public:
  void take(std::string_view piece, const std::function<void(const Json& chunk)>& visit);
  // Throws unless the reply has come to a proper end.
  std::string finish_reason() const;

 private:
  void take_line(std::string_view line, const std::function<void(const Json& chunk)>& visit);

  std::string line_;
  std::string finish_reason_;
  bool done_ = false;
};

}  // namespace tenon::cli

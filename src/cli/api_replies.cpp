#include "cli/api_replies.h"

#include <nlohmann/json.hpp>

#include "hub/names.h"

namespace tenon::cli {

bool is_this_machine(std::string_view url) {
  url.remove_prefix(url.find("://") + 3);
  const std::string_view host = url.substr(0, url.find_first_of(":/"));
  return host == "localhost" || host == "127.0.0.1" || host == "0.0.0.0" || url.starts_with("[::1]");
}

std::string text_at(const Json& json, const char* path) {
  const Json::json_pointer pointer(path);
  return json.contains(pointer) && json[pointer].is_string() ? json[pointer].get<std::string>() : "";
}

Json json_or_null(std::string_view text) {
  try {
    return parse_json(text, "the reply");
  } catch (const Error&) {
    return nullptr;
  }
}

std::string error_message(const Json& json) {
  for (const char* path : {"/error/message", "/error", "/message", "/detail"}) {
    if (const std::string message = text_at(json, path); !message.empty()) return hub::one_line(message);
  }
  return "no reason given";
}

void ChunkReader::take(std::string_view piece, const std::function<void(const Json& chunk)>& visit) {
  for (size_t end = piece.find('\n'); end != std::string_view::npos; end = piece.find('\n')) {
    line_ += piece.substr(0, end);
    take_line(line_, visit);
    line_.clear();
    piece.remove_prefix(end + 1);
  }
  line_ += piece;
}

std::string ChunkReader::finish_reason() const {
  if (!done_ && finish_reason_.empty()) throw Error("the server stopped before the end of its reply");
  if (finish_reason_ == "abort" || finish_reason_ == "error") throw Error("the server gave up on the reply");
  return finish_reason_;
}

void ChunkReader::take_line(std::string_view line, const std::function<void(const Json& chunk)>& visit) {
  constexpr std::string_view kData = "data:";
  if (!line.starts_with(kData)) return;
  line.remove_prefix(kData.size());
  if (line.starts_with(' ')) line.remove_prefix(1);
  if (line.starts_with("[DONE]")) {
    done_ = true;
    return;
  }
  const Json chunk = parse_json(line, "a part of the server's reply");
  if (chunk.contains("error") && !chunk["error"].is_null())
    throw Error("the server failed during its reply: {}", error_message(chunk));
  visit(chunk);
  if (finish_reason_.empty()) finish_reason_ = text_at(chunk, "/choices/0/finish_reason");
}

}  // namespace tenon::cli

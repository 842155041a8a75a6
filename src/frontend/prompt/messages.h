#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/field.h"
#include "frontend/prompt/placeholders.h"

// A request's messages, on their way to a chat template. The functions throw RequestError.
namespace tenon {

struct Message {
  struct Part {
    std::string_view type;  // "text", "image", "video" or "audio"
    std::string_view text;

    bool is_text() const { return type == "text"; }
  };

  size_t index = 0;  // in the request
  std::string_view role;
  std::vector<Part> parts;
  bool is_list = false;  // whether its content is a list of parts, rather than a string
  Json calls = Json::array();
  Json other_fields = Json::object();

  bool has_media() const;
  bool has_text() const;
  // With a line break between the parts.
  std::string text() const;
};

inline bool is_blank(std::string_view text) {
  return text.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

// It points into the request.
Message read_message(const Field& messages, size_t index);

// What a template is shown in place of a text, given how many of the placeholders in it stand for media.
using TextForTemplate = std::function<std::string(std::string_view text, size_t media)>;

// `placeholders` are for content that is a string.
Json message_for_template(const Message& message, const Placeholders& placeholders,
                          const TextForTemplate& show);

}  // namespace tenon

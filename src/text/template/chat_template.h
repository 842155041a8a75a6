#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"

namespace tenon {

// A model's Jinja chat template, with its special tokens. Immutable, so threads may share one.
class ChatTemplate {
 public:
  // Looks where transformers keeps templates; `source`, if given, takes their place, or names one of
  // them. Empty if the model has none. Throws ModelError for a template that does not parse.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::string>& source = std::nullopt);

  // `variables` holds `messages`, `add_generation_prompt` and any others, such as `tools`. Throws
  // RequestError if the template raises an exception or passes its bounds.
  std::string render(const Json& variables, bool continue_final_message = false) const;

  // Whether the template loops over a message's content as a list of parts, rather than using a string.
  // A model may have a second template for requests with tools.
  bool wants_content_parts(bool has_tools = false) const;

  // A copy that says so, or not, whatever its source suggests.
  ChatTemplate with_content_parts(std::optional<bool> as_parts) const;
  // Whether even a plain string is to become a list.
  bool insists_on_parts() const { return content_as_parts_.value_or(false); }

  // Whether the source of any of the model's templates holds this text.
  bool mentions(std::string_view text) const;
  // Where the template came from, for errors.
  std::string origin(bool has_tools) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
  std::optional<bool> content_as_parts_;
};

}  // namespace tenon

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <vector>
#include "extension/session.h"

namespace tenon::python {

// A session's tokenizer and chat template, as copies that can outlast it.
class TextModel {
 public:
  // Throws RequestError if the session has no tokenizer.
  explicit TextModel(Session& session);
  // For a session in another process. `source` is its --chat-template. Throws ModelError.
  TextModel(std::filesystem::path folder, const std::optional<std::string>& source);

  const std::filesystem::path& folder() const { return folder_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }

  // These two share many texts out among the processor's cores.
  std::vector<std::vector<TokenId>> encode_all(const std::vector<std::string>& texts,
                                               bool add_special_tokens) const;
  std::vector<std::string> decode_all(const std::vector<std::vector<TokenId>>& texts,
                                      bool skip_special_tokens) const;

  // `variables` is a JSON object, and `source` takes the place of the model's template. Throws RequestError.
  std::string render(const std::string& variables, bool continue_final_message,
                     const std::optional<std::string>& source) const;

 private:
  std::filesystem::path folder_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
};

}  // namespace tenon::python

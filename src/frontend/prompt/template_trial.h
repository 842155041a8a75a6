#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frontend/prompt/messages.h"
#include "text/template/chat_template.h"

namespace tenon {

// What a chat template does with a conversation. Templates drop what they do not know without a word, so it
// is found by rendering the conversation with a short tag in place of each text.
struct TemplateTrial {
  struct Outcome {
    bool drops_text = false;
    bool drops_calls = false;
    bool prints_list = false;  // as Python would, having taken the content for a string
  };

  // `variables` are all but the messages.
  TemplateTrial(const ChatTemplate& chat_template, Json variables, std::span<const Message> messages,
                const Placeholders& placeholders);

  // How many things go wrong; more than ever could if the template raises.
  size_t faults() const;

  std::vector<Outcome> outcomes;  // for each message
  bool raises = false;
  bool drops_tools = false;
};

}  // namespace tenon

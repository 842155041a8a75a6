#pragma once

#include <functional>
#include <memory>
#include <string>

#include "frontend/prompt/downloads.h"
#include "frontend/prompt/prompt.h"

namespace tenon {

// Begins to fetch the media that `messages` name, once they have been found sound. Null if nothing needs it.
std::shared_ptr<Downloads> start_downloads(const Frontend& frontend, const Field& request, WorkLease& lease,
                                           std::function<void()> wake);

// `messages`, rendered by the chat template under the request's options for it, with their media in place.
// `downloads` is what start_downloads gave, and has finished.
Prompt read_conversation(const Frontend& frontend, const Field& request, const Downloads* downloads,
                         WorkLease& lease);

// Only the text of that, by any template. It has a Shield's marks, for the tokenizer.
std::string render_conversation(const Frontend& frontend, const Field& request,
                                const ChatTemplate& chat_template, WorkLease& lease);

// Whether the conversation is rendered with the opening of a new turn after it.
bool adds_generation_prompt(const Field& request);

// With a line break between its parts.
std::string text_of_last_message(const Field& request);

// The most memory that giving `value` to a template can take.
uint64_t bytes_to_render(const Json& value);

}  // namespace tenon

#pragma once

#include <string>
#include <vector>

#include "frontend/prompt/downloads.h"
#include "frontend/prompt/prompt.h"

namespace tenon {

// The http(s) URLs of the media in `messages`. If there are any, the request's other faults are thrown first,
// so that nothing is fetched in vain.
std::vector<std::string> urls_to_fetch(const Frontend& frontend, const Field& request, WorkLease& lease);

// `messages`, rendered by the chat template under the request's options for it, with their media in place.
// `downloads` has the files of urls_to_fetch.
Prompt read_conversation(const Frontend& frontend, const Field& request, const Downloads* downloads,
                         WorkLease& lease);

// Only the text of that, by any template. It has a Shield's marks, for the tokenizer.
std::string render_conversation(const Frontend& frontend, const Field& request,
                                const ChatTemplate& chat_template, WorkLease& lease);

// Whether the conversation is rendered with the opening of a new turn after it.
bool adds_generation_prompt(const Field& request);

// With a line break between its parts.
std::string text_of_last_message(const Field& request);

// Throws UsageError for a variable that --default-chat-template-kwargs may not set.
void check_default_template_arguments(const FrontendOptions& options);

// A request's chat_template_kwargs, checked.
Json template_arguments(const Field& arguments);

// The most memory that giving `value` to a template can take.
uint64_t bytes_to_render(const Json& value);

}  // namespace tenon

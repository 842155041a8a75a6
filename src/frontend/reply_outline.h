#pragma once

#include <optional>
#include <span>

#include "frontend/output_format.h"
#include "frontend/prompt/tool_messages.h"
#include "text/tools/reply_parser.h"

namespace tenon {

// Surrounds a reply's format with the reasoning that may come before it, and with the calls to `tools` that
// the model may make in its place. Without a format, it makes one that holds only the calls. With
// `must_call`, the reply has calls and no content. Throws RequestError.
void outline_reply(const ReplyRules& rules, std::span<const Tool> tools, bool must_call,
                   std::optional<OutputFormat>& format);

}  // namespace tenon

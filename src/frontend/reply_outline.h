#pragma once

#include <optional>
#include <span>

#include "frontend/output_format.h"
#include "frontend/prompt/tool_messages.h"
#include "text/tools/reply_parser.h"

namespace tenon {

// Surrounds a reply's format with the reasoning that may come before it, and with the calls that the model
// may make in its place. Without a format, it makes one that holds only the calls. `optional_tools` are those
// that the model may choose to call. Throws RequestError.
void outline_reply(const ReplyRules& rules, std::span<const Tool> optional_tools,
                   std::optional<OutputFormat>& format);

}  // namespace tenon

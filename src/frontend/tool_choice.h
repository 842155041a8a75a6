#pragma once

#include "frontend/generation_request.h"
#include "text/tools/reply_parser.h"

namespace tenon {

// Reads `tool_choice` and the other fields that say how a chat reply is split into reasoning, content and
// calls. It has `generation` write the calls that are required, and show the markers that the parsers look
// for. Throws RequestError or PoolIsBusy.
ReplyRules read_reply_rules(const Frontend& frontend, const Field& request, GenerationRequest& generation,
                            WorkLease& lease);

// For a request that has a prompt in place of messages. Throws RequestError.
void refuse_chat_fields(const Field& request);

}  // namespace tenon

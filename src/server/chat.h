#pragma once

#include "server/api_call.h"
#include "text/tools/reply_parser.h"

namespace tenon {

// What a conversation has the engine generate, and how that is read.
struct ChatGeneration {
  GenerationRequest generation;
  ReplyRules rules;
};

// All of a chat request but the form of its reply. Throws RequestError or PoolIsBusy.
ChatGeneration read_chat_generation(const Frontend& frontend, const Field& request,
                                    const Downloads* downloads, const ReplyOptions& reply, WorkLease& lease);

}  // namespace tenon

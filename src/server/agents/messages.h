#pragma once

#include <memory>
#include "server/agents/translation.h"
#include "server/agents/turn_reply.h"

namespace tenon {

// Anthropic's /v1/messages. The functions throw RequestError or PoolIsBusy.

Translation translate_messages(const Field& body);

std::unique_ptr<PendingResponse> start_message(const Frontend& frontend, TurnCall& call,
                                               const Admission& admission, std::atomic<int>& in_flight);

}  // namespace tenon

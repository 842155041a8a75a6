#pragma once

#include <memory>
#include <string_view>

#include "frontend/field.h"
#include "frontend/generation_request.h"
#include "frontend/prompt/downloads.h"
#include "server/http.h"
#include "server/reply_format.h"

namespace tenon {

// A request to /v1/completions or /v1/chat/completions, checked and tokenized.
struct ApiCall {
  GenerationRequest generation;
  std::unique_ptr<ReplyFormat> format;
};

// Empty if the body's request_id is to be used: the client's X-Request-Id wins over that, but ours does not.
std::string_view id_for_reply(const HttpRequest& request, const Field& body);
// For logs and traces.
void name_after(const HttpRequest& request, GenerationRequest& generation);

// `request_id` is from id_for_reply. These throw RequestError or PoolIsBusy.
ReplyOptions read_reply_options(const Frontend& frontend, const Field& request, std::string_view request_id);
ApiCall read_completion_call(const Frontend& frontend, const Field& request, ReplyOptions reply,
                             WorkLease& lease);
ApiCall read_chat_call(const Frontend& frontend, const Field& request, const Downloads* downloads,
                       ReplyOptions reply, WorkLease& lease);

// Refuses a request that neither generates tokens nor scores its prompt.
void require_some_work(const GenerationRequest& generation, const ReplyOptions& reply,
                       const Field& max_tokens);

}  // namespace tenon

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

// Gives it the model that the request has chosen, and its labels for logs and traces.
void name_after(const HttpRequest& request, GenerationRequest& generation);

// These throw RequestError or PoolIsBusy.
ReplyOptions read_reply_options(const Frontend& frontend, const HttpRequest& http, const Field& request);
ApiCall read_completion_call(const Frontend& frontend, const Field& request, ReplyOptions reply,
                             WorkLease& lease);
ApiCall read_chat_call(const Frontend& frontend, const Field& request, const Downloads* downloads,
                       ReplyOptions reply, WorkLease& lease);

// Refuses a request that neither generates tokens nor scores its prompt.
void require_some_work(const GenerationRequest& generation, const ReplyOptions& reply,
                       const Field& max_tokens);

}  // namespace tenon

#pragma once

#include <memory>
#include <optional>
#include <string>
#include "server/agents/response_store.h"
#include "server/agents/translation.h"
#include "server/agents/turn_reply.h"

namespace tenon {

// OpenAI's /v1/responses. The functions throw RequestError, NotFound or PoolIsBusy.

// What a response keeps of its request.
struct ResponseSettings {
  std::string members;               // those that it repeats, as JSON without the braces
  std::optional<std::string> input;  // the whole conversation, if the response is to be stored
};

// `owner` is the request's API key, whose earlier response it may go on from.
Translation translate_responses(const Field& body, int context, ResponseStore& store, size_t owner,
                                WorkLease& lease, ResponseSettings& settings);

std::unique_ptr<PendingResponse> start_response(const Frontend& frontend, TurnCall& call,
                                                ResponseSettings settings, ResponseStore& store,
                                                const HttpRequest& request, std::atomic<int>& in_flight);

// `field` is blamed if there is none.
std::shared_ptr<const ResponseStore::Entry> find_response(ResponseStore& store, size_t owner,
                                                          std::string_view id, const std::string& field);

// GET or DELETE of one that is stored.
Answer answer_from_store(ResponseStore& store, const HttpRequest& request, std::string_view id);

}  // namespace tenon

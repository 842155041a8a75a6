#pragma once

#include <atomic>
#include <memory>

#include "server/api_call.h"
#include "server/http.h"

namespace tenon {

// The error for an output that has failed.
HttpResponse failure_of(const ChoiceOutput& output);

// Starts the call and returns its reply: one JSON object, or a stream of events. `in_flight` counts it for as
// long as it lasts. Throws RequestError or PoolIsBusy.
std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, ApiCall call,
                                             std::shared_ptr<WorkLease> lease, Waker wake,
                                             std::atomic<int>& in_flight);

}  // namespace tenon

#pragma once

#include <atomic>
#include <memory>
#include "server/http.h"
#include "server/pooling_call.h"

namespace tenon {

// Starts the call and returns its reply. `in_flight` counts it for as long as it lasts. Throws RequestError
// or PoolIsBusy.
std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, PoolingCall call,
                                             std::shared_ptr<WorkLease> lease, Waker wake,
                                             std::atomic<int>& in_flight);

}  // namespace tenon

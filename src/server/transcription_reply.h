#pragma once

#include <atomic>
#include <memory>

#include "server/http.h"
#include "server/transcription_call.h"

namespace tenon {

// Starts the call and returns its reply. `lease` is the one that it was read under, and `in_flight` counts it
// for as long as it lasts. Throws RequestError or PoolIsBusy.
std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, TranscriptionCall call,
                                             WorkLease& lease, Waker wake, std::atomic<int>& in_flight);

}  // namespace tenon

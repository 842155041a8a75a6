#pragma once

#include <atomic>
#include <memory>
#include <vector>
#include "frontend/generation.h"
#include "server/errors.h"
#include "server/http.h"
#include "server/writing.h"

namespace tenon {

// What is wrong with an output that has failed.
ApiError error_of(const ChoiceOutput& output);

// A reply that is written as its generation goes on, or at its end.
class GenerationReply : public PendingResponse {
 public:
  // `held_bytes` is what the subclass keeps. `in_flight` counts the reply for as long as it lasts. Throws
  // RequestError or PoolIsBusy.
  GenerationReply(const Frontend& frontend, GenerationRequest request, bool stream, uint64_t held_bytes,
                  std::shared_ptr<WorkLease> lease, Waker wake, std::atomic<int>& in_flight);
  ~GenerationReply() override { --in_flight_; }
  GenerationReply(const GenerationReply&) = delete;
  GenerationReply& operator=(const GenerationReply&) = delete;

  bool poll() final;
  HttpResponse read() final;
  void cancel() final { generation_.cancel(); }

 protected:
  // Writes the backlog into `json_`, and sets `complete_` with the last of the reply.
  virtual Writing write_backlog() = 0;
  virtual ApiError explain(const ChoiceOutput& failed) const { return error_of(failed); }

  Generation generation_;  // first, since it holds the lease that counts the rest
  const bool stream_;
  std::vector<ChoiceOutput> backlog_;
  JsonWriter json_;
  bool complete_ = false;

 private:
  Writing writing_;
  // A stream's head goes out at once, so that a queued client knows that it was accepted; unless its media
  // may yet turn out to be damaged.
  const bool head_waits_;
  bool begun_ = false;
  std::atomic<int>& in_flight_;
};

}  // namespace tenon

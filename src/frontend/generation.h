#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "frontend/choice.h"
#include "frontend/frontend.h"
#include "frontend/generation_request.h"

namespace tenon {

enum class Delivery {
  kEachStep,  // what each choice has gained since the last take()
  kAtEnd,     // whole choices, in order, once all have finished; or as they are, once one has failed
};

// A request at work in the engine. Destroying it cancels what is left. One thread at a time may use it.
class Generation {
 public:
  // Has `lease` keep the request's worst case and the caller's `reader_bytes`, and submits the request.
  // Throws RequestError or PoolIsBusy. `wake` is called, on any thread, when take() goes from having
  // nothing to having something, which may be before this returns or after the Generation is gone.
  // `lease` may be null if the caller has counted all that already and the request is not open-ended.
  Generation(const Frontend& frontend, GenerationRequest request, Delivery delivery,
             std::shared_ptr<WorkLease> lease, uint64_t reader_bytes, std::function<void()> wake);
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  const GenerationRequest& request() const;

  // A decoder at the start of a choice. It must not outlive this object.
  ChoiceDecoder decoder(int index) const;

  // What has come since the last call. It never waits.
  std::vector<ChoiceOutput> take();

  // Whether take() has returned the end of every choice.
  bool finished() const { return unfinished_ == 0; }

  // Unless every choice has finished, the next take() has one that ends with kAbort.
  void cancel();

 private:
  struct Shared;

  void stop_sequences();

  Engine& engine_;
  std::shared_ptr<Shared> shared_;
  std::vector<RequestId> ids_;
  size_t unfinished_ = 0;
};

}  // namespace tenon

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "frontend/choice.h"
#include "frontend/frontend.h"
#include "frontend/generation_request.h"

namespace tenon {

enum class Delivery {
  kEachStep,  // a part for every step of every choice
  kAtEnd,     // whole choices, in order, once all have finished
};

// A request at work in the engine. Destroying it cancels what is left. One thread at a time may use it.
class Generation {
 public:
  // Submits the request or throws RequestError. `wake` is called on the engine's thread when take() goes
  // from having nothing to having something, which may be before this returns or after the Generation is
  // gone.
  Generation(const Frontend& frontend, GenerationRequest request, Delivery delivery,
             std::function<void()> wake);
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  const GenerationRequest& request() const;

  // What has come since the last call. It never waits.
  std::vector<ChoiceOutput> take();

  // Whether take() has returned the end of every choice.
  bool finished() const { return unfinished_ == 0; }

  // Unfinished choices end with kAbort after the current step.
  void cancel();

 private:
  struct Shared;

  Engine& engine_;
  std::shared_ptr<Shared> shared_;
  std::vector<RequestId> ids_;
  size_t unfinished_ = 0;
};

}  // namespace tenon

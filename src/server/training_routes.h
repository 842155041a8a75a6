#pragma once

#include "frontend/field.h"
#include "frontend/frontend.h"
#include "server/slow_calls.h"

namespace tenon {

// The routes with which a trainer drives the engine. Any thread may use it. They throw RequestError.
class TrainingRoutes {
 public:
  explicit TrainingRoutes(const Frontend& frontend) : frontend_(frontend) {}

  // All but /collective_rpc, which alone has a body.
  Answer answer(const HttpRequest& request);
  Answer collective_rpc(const Field& body, Waker wake);

 private:
  Answer sleep(const HttpRequest& request);
  Answer wake_up(const HttpRequest& request);

  const Frontend& frontend_;
  SlowCalls calls_;
};

}  // namespace tenon

#pragma once

#include <functional>
#include <future>
#include <list>
#include <mutex>
#include "server/http.h"

namespace tenon {

// Answers that take too long for a worker. Each has a thread of its own, and goes on if its client leaves.
// Destroying it waits for them all.
class SlowCalls {
 public:
  // What `call` throws becomes an error's response.
  Answer start(std::function<HttpResponse()> call, Waker wake);

 private:
  std::mutex mutex_;
  std::list<std::future<void>> calls_;
};

}  // namespace tenon

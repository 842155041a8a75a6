#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>
#include "engine/request.h"
#include "ranks/ranks.h"

namespace tenon {

// Puts adapters in the ranks' slots on a thread of its own, so that steps go on meanwhile.
class AdapterQueue {
 public:
  struct Answer {
    int slot = 0;
    std::string failure;  // empty if the slot was filled
  };

  // `wake` is called, on any thread, when take_answers() has something.
  AdapterQueue(Ranks& ranks, std::function<void()> wake);

  // No step may use the slot until it is answered for.
  void order(int slot, std::shared_ptr<const Adapter> adapter);
  std::vector<Answer> take_answers();

 private:
  void work(const std::stop_token& stop);

  Ranks& ranks_;
  const std::function<void()> wake_;
  std::mutex mutex_;
  std::condition_variable_any has_orders_;
  std::deque<std::pair<int, std::shared_ptr<const Adapter>>> orders_;
  std::vector<Answer> answers_;
  std::jthread thread_;  // last, so that it ends first
};

}  // namespace tenon

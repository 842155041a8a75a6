#include "engine/adapter_queue.h"

#include <fmt/format.h>
#include <utility>
#include "engine/adapter.h"

namespace tenon {

AdapterQueue::AdapterQueue(Ranks& ranks, std::function<void()> wake)
    : ranks_(ranks), wake_(std::move(wake)), thread_([this](const std::stop_token& stop) { work(stop); }) {}

void AdapterQueue::order(int slot, std::shared_ptr<const Adapter> adapter) {
  const std::scoped_lock lock(mutex_);
  orders_.emplace_back(slot, std::move(adapter));
  has_orders_.notify_one();
}

std::vector<AdapterQueue::Answer> AdapterQueue::take_answers() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(answers_, {});
}

void AdapterQueue::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_orders_.wait(lock, stop, [&] { return !orders_.empty(); }) && !stop.stop_requested()) {
    Answer answer{orders_.front().first};
    std::shared_ptr<const Adapter> adapter = std::move(orders_.front().second);
    orders_.pop_front();
    lock.unlock();
    try {
      adapter->with_weights(
          [&](const AdapterWeights& weights) { ranks_.store_adapter(answer.slot, weights); });
    } catch (const std::exception& error) {
      answer.failure = fmt::format("the adapter has to be loaded anew, since it could not be read again: {}",
                                   error.what());
    }
    adapter.reset();
    lock.lock();
    answers_.push_back(std::move(answer));
    wake_();
  }
}

}  // namespace tenon

#include "engine/media_queue.h"

#include <algorithm>
#include <system_error>

namespace tenon {
namespace {

// Runs `work` without the lock, and returns what it threw.
template <typename Work>
std::exception_ptr attempt_unlocked(std::unique_lock<std::mutex>& lock, const Work& work) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

}  // namespace

MediaQueue::MediaQueue(const Encoder& encoder, const Plan& plan, uint64_t pool_bytes, Ranks& ranks,
                       std::function<void()> wake)
    : encoder_(encoder),
      rules_(*plan.media),
      ranks_(ranks),
      apart_(!plan.encoder_ranks().empty()),
      wake_(std::move(wake)),
      free_bytes_(pool_bytes),
      free_passes_(rules_.passes),
      abandoned_(rules_.feature_slots) {
  try {
    for (int i = 0; i < rules_.decoding_threads; ++i) threads_.emplace_back([this] { decode_batches(); });
    if (apart_) threads_.emplace_back([this] { encode_apart(); });
  } catch (const std::system_error& error) {
    stop();
    throw UsageError("cannot start the threads that decode media ({})", error.what());
  }
}

MediaQueue::~MediaQueue() { stop(); }

void MediaQueue::stop() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void MediaQueue::order(std::shared_ptr<const MediaItem> item, std::vector<Order> orders) {
  const Lock lock(mutex_);
  for (const Order& order : orders) abandoned_[order.slot] = false;
  batches_.push_back({std::move(item), std::move(orders)});
  changed_.notify_all();
}

void MediaQueue::abandon(BlockId slot) {
  const Lock lock(mutex_);
  abandoned_[slot] = true;
  changed_.notify_all();
  if (std::erase_if(passes_, [&](const EncoderPass& pass) { return pass.slot == slot; }) == 0) return;
  ++free_passes_;
  answer({slot});
}

std::vector<MediaQueue::Answer> MediaQueue::take_answers() {
  const Lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(answers_, {});
}

void MediaQueue::answer(Answer answer) {
  answers_.push_back(std::move(answer));
  wake_();
}

bool MediaQueue::is_wanted(const Batch& batch) const {
  return std::ranges::any_of(batch.orders, [&](const Order& order) { return !abandoned_[order.slot]; });
}

// The first that the pool has room for, unless the oldest has been passed often enough.
std::deque<MediaQueue::Batch>::iterator MediaQueue::next_batch() {
  constexpr int kMostPasses = 16;
  const auto fits = [&](const Batch& batch) { return bytes_for(batch) <= free_bytes_; };
  const auto found = std::ranges::find_if(batches_, fits);
  return found == batches_.begin() || batches_.front().passed < kMostPasses ? found : batches_.end();
}

void MediaQueue::decode_batches() {
  Lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || next_batch() != batches_.end(); });
    if (stopping_) return;
    const auto next = next_batch();
    ++batches_.front().passed;
    const Batch batch = std::move(*next);
    batches_.erase(next);
    const uint64_t bytes = bytes_for(batch);
    free_bytes_ -= bytes;
    changed_.notify_all();
    decode(batch, lock);
    free_bytes_ += bytes;
    changed_.notify_all();
  }
}

void MediaQueue::decode(const Batch& batch, Lock& lock) {
  PieceReader read;
  std::exception_ptr failure;
  if (is_wanted(batch)) failure = attempt_unlocked(lock, [&] { read = batch.item->decode(); });
  for (const Order& order : batch.orders) {
    const auto is_over = [&] { return stopping_ || failure || abandoned_[order.slot]; };
    changed_.wait(lock, [&] { return is_over() || free_passes_ > 0; });
    if (!is_over()) {
      --free_passes_;
      EncoderPass pass{order.slot};
      failure = attempt_unlocked(lock, [&] {
        const Piece piece = batch.item->pieces[order.piece];
        std::vector<float> values(encoder_.spec.values_of(piece));
        read(order.piece, values);
        pass.step = encoder_.arrange(piece, values);
      });
      changed_.notify_all();
      if (!is_over()) {
        passes_.push_back(std::move(pass));
        if (!apart_) wake_();
        continue;
      }
      ++free_passes_;
    }
    answer({.slot = order.slot, .failure = failure});
  }
}

bool MediaQueue::wants_ranks() const {
  const Lock lock(mutex_);
  return !apart_ && (!passes_.empty() || is_between_slices());
}

void MediaQueue::encode(int rows) {
  Lock lock(mutex_);
  for (bool first = true;; first = false) {
    for (; slice_ == 0 && !passes_.empty() && std::ssize(round_) < rules_.pieces_at_once();
         passes_.pop_front()) {
      // Replicas work side by side, so only the first one's rows count.
      if (round_.size() % rules_.replicas == 0) {
        const int hidden = passes_.front().step.encoder_rows.hidden;
        if (!first && hidden > rows) break;
        rows -= hidden;
      }
      round_.push_back(std::move(passes_.front()));
    }
    if (round_.empty()) return;
    lock.unlock();
    ranks_.encode_slice(round_, slice_);
    lock.lock();
    if (++slice_ < ranks_.encoder_slices()) return;
    slice_ = 0;
    for (const EncoderPass& pass : round_) answer({pass.slot, true});
    free_passes_ += static_cast<int>(std::exchange(round_, {}).size());
    changed_.notify_all();
    if (ranks_.encoder_slices() > 1) return;
  }
}

void MediaQueue::encode_apart() {
  try {
    while (true) {
      Lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || !passes_.empty(); });
      if (stopping_) return;
      lock.unlock();
      encode(0);
    }
  } catch (...) {
    const Lock lock(mutex_);
    failure_ = std::current_exception();
    wake_();
  }
}

}  // namespace tenon

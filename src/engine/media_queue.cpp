#include "engine/media_queue.h"

#include <algorithm>
#include <system_error>
#include "backend/numeric.h"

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
      free_room_(rules_.host_room),
      abandoned_(rules_.feature_blocks) {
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
  for (const Order& order : orders) abandoned_[order.slot()] = false;
  batches_.push_back({std::move(item), std::move(orders)});
  changed_.notify_all();
}

void MediaQueue::abandon(BlockId slot) {
  const Lock lock(mutex_);
  abandoned_[slot] = true;
  changed_.notify_all();
  const auto pass =
      std::ranges::find(passes_, slot, [](const EncoderPass& each) { return each.blocks.front(); });
  if (pass == passes_.end()) return;
  free_room_ += room_of(*pass);
  passes_.erase(pass);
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
  return std::ranges::any_of(batch.orders, [&](const Order& order) { return !abandoned_[order.slot()]; });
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
    const auto is_over = [&] { return stopping_ || failure || abandoned_[order.slot()]; };
    const Piece piece = batch.item->pieces[order.piece];
    const int room = room_for(encoder_.spec, piece);
    const auto place = line_.insert(line_.end(), order.slot());
    changed_.wait(lock, [&] { return is_over() || (place == line_.begin() && room <= free_room_); });
    line_.erase(place);
    changed_.notify_all();
    if (!is_over()) {
      free_room_ -= room;
      EncoderPass pass{order.blocks};
      failure = attempt_unlocked(lock, [&] {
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
      free_room_ += room;
    }
    answer({.slot = order.slot(), .failure = failure});
  }
}

bool MediaQueue::wants_ranks() const {
  const Lock lock(mutex_);
  return !apart_ && (!passes_.empty() || is_between_slices());
}

int MediaQueue::room_of(const EncoderPass& pass) const {
  return room_for(encoder_.spec, {pass.step.encoder_rows.features});
}

// The passes are dealt to the replicas in turn.
void MediaQueue::start_round(int& rows, bool is_first) {
  std::vector<int> taken(rules_.replicas);
  for (; !passes_.empty() && std::ssize(round_) < rules_.pieces_at_once(); passes_.pop_front()) {
    const int hidden = passes_.front().step.encoder_rows.hidden;
    const size_t replica = round_.size() % rules_.replicas;
    const int padded = round_up(hidden, numeric::kSegment);
    if (taken[replica] > 0 && taken[replica] + padded > rules_.pass_rows) return;
    taken[replica] += padded;
    // Replicas work side by side, so only the first one's rows count.
    if (replica == 0) {
      if (!is_first && hidden > rows) return;
      rows -= hidden;
    }
    round_.push_back(std::move(passes_.front()));
  }
}

void MediaQueue::encode(int rows) {
  Lock lock(mutex_);
  for (bool is_first = true;; is_first = false) {
    if (!is_between_slices_) start_round(rows, is_first);
    if (round_.empty()) return;
    lock.unlock();
    const bool is_done = ranks_.encode_slice(round_);
    lock.lock();
    is_between_slices_ = !is_done;
    if (!is_done) return;
    for (const EncoderPass& pass : std::exchange(round_, {})) {
      answer({pass.blocks.front(), true});
      free_room_ += room_of(pass);
    }
    changed_.notify_all();
    if (ranks_.encodes_in_slices()) return;
  }
}

void MediaQueue::encode_apart() {
  try {
    while (true) {
      Lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || !passes_.empty() || is_between_slices_; });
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

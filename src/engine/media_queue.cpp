#include "engine/media_queue.h"

#include <algorithm>
#include <chrono>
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
      pool_(pool_bytes),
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
  const auto waiting = batch_of(item);
  Batch& batch = waiting != batches_.end() ? *waiting : batches_.emplace_back(Batch{std::move(item)});
  std::ranges::move(orders, std::back_inserter(batch.orders));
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

std::deque<MediaQueue::Batch>::iterator MediaQueue::batch_of(const std::shared_ptr<const MediaItem>& item) {
  return std::ranges::find(batches_, item, &Batch::item);
}

// The first that the pool has room for, unless one before it has been passed often enough.
std::deque<MediaQueue::Batch>::iterator MediaQueue::next_batch() {
  constexpr int kMostPasses = 16;
  for (auto batch = batches_.begin(); batch != batches_.end(); ++batch) {
    if (pool_.is_lent(*batch->item)) continue;
    if (!is_wanted(*batch) || pool_.has_room_for(*batch->item)) return batch;
    if (batch->passed >= kMostPasses) break;
  }
  return batches_.end();
}

void MediaQueue::decode_batches() {
  // Nothing tells the queue that a request has ended.
  constexpr std::chrono::milliseconds kBetweenSweeps(250);
  Lock lock(mutex_);
  while (!stopping_) {
    pool_.sweep();
    const auto next = next_batch();
    if (next == batches_.end()) {
      if (pool_.keeps_any()) {
        changed_.wait_for(lock, kBetweenSweeps);
      } else {
        changed_.wait(lock);
      }
      continue;
    }
    std::for_each(batches_.begin(), next, [](Batch& passed) { ++passed.passed; });
    Batch batch = std::move(*next);
    batches_.erase(next);
    changed_.notify_all();
    if (is_wanted(batch)) {
      decode(batch, lock);
    } else {
      for (const Order& order : batch.orders) answer({order.slot()});
    }
    changed_.notify_all();
  }
}

void MediaQueue::decode(Batch& batch, Lock& lock) {
  const MediaItem& item = *batch.item;
  PieceReader read = pool_.borrow(batch.item);
  std::exception_ptr failure;
  bool has_more = false;
  // A long video makes way for any item that waits for nothing but a thread.
  do {
    const Order& order = batch.orders.front();
    if (failure) {
      answer({.slot = order.slot(), .failure = failure});
    } else {
      failure = lay_out(item, order, read, lock);
    }
    has_more = order.piece + 1 < std::ssize(item.pieces);
    batch.orders.pop_front();
  } while (!batch.orders.empty() && (failure || !item.is_video() || next_batch() == batches_.end()));

  if (failure || !has_more) read = nullptr;
  pool_.give_back(item, std::move(read));
  if (batch.orders.empty()) return;
  if (const auto later = batch_of(batch.item); later != batches_.end()) {
    std::ranges::move(later->orders, std::back_inserter(batch.orders));
    batches_.erase(later);
  }
  batch.passed = 0;
  batches_.push_back(std::move(batch));
}

// Makes the order's pass, or answers it. Returns why the media could not be decoded.
std::exception_ptr MediaQueue::lay_out(const MediaItem& item, const Order& order, PieceReader& read,
                                       Lock& lock) {
  std::exception_ptr failure;
  const auto is_over = [&] { return stopping_ || failure || abandoned_[order.slot()]; };
  if (!read && !is_over()) failure = attempt_unlocked(lock, [&] { read = item.decode(); });

  const Piece piece = item.pieces[order.piece];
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
      return nullptr;
    }
    free_room_ += room;
  }
  answer({.slot = order.slot(), .failure = failure});
  return failure;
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
    const auto is_abandoned = [&](const EncoderPass& pass) -> bool {
      return abandoned_[pass.blocks.front()];
    };
    is_between_slices_ = !is_done && !std::ranges::all_of(round_, is_abandoned);
    if (is_between_slices_) return;
    if (!is_done) ranks_.drop_slices();
    for (const EncoderPass& pass : std::exchange(round_, {})) {
      answer({pass.blocks.front(), is_done});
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

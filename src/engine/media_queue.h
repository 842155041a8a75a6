#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <list>
#include "engine/media_pool.h"
#include "media/item.h"
#include "models/model.h"
#include "plan/plan.h"
#include "ranks/ranks.h"

namespace tenon {

// Carries pieces from compressed media to the encoder cache. Its own threads decode them within
// the media pool, and lay out passes within MediaRules::host_room. An encoder with ranks of its own then runs
// on another thread; one that shares the decoder's runs when the engine's thread calls encode().
class MediaQueue {
 public:
  struct Order {
    std::vector<BlockId> blocks;
    int piece = 0;

    BlockId slot() const { return blocks.front(); }
  };
  struct Answer {
    BlockId slot = kNone;
    bool filled = false;
    std::exception_ptr failure;  // why the media could not be decoded; null if the order was abandoned
  };

  // All but `wake` must outlive it. `wake` is called, on any thread, when there are answers or passes.
  MediaQueue(const Encoder& encoder, const Plan& plan, uint64_t pool_bytes, Ranks& ranks,
             std::function<void()> wake);
  ~MediaQueue();
  MediaQueue(const MediaQueue&) = delete;
  MediaQueue& operator=(const MediaQueue&) = delete;

  // Each is answered.
  void order(std::shared_ptr<const MediaItem> item, std::vector<Order> orders);
  void abandon(BlockId slot);
  // Rethrows a failure of the encoder's thread.
  std::vector<Answer> take_answers();

  // Whether encode() has work. The ranks must then be idle for it.
  bool wants_ranks() const;
  // Encodes waiting passes, as many as the replicas take at once, and then up to `rows` hidden rows. If the
  // ranks encode in slices, it does only the next of those.
  void encode(int rows);
  bool is_between_slices() const { return is_between_slices_; }

 private:
  struct Batch {
    std::shared_ptr<const MediaItem> item;
    std::deque<Order> orders;
    int passed = 0;  // by smaller ones, while the pool had no room for it
  };
  using Lock = std::unique_lock<std::mutex>;

  void stop();
  bool is_wanted(const Batch& batch) const;
  std::deque<Batch>::iterator batch_of(const std::shared_ptr<const MediaItem>& item);
  std::deque<Batch>::iterator next_batch();
  void decode_batches();
  void decode(Batch& batch, Lock& lock);
  std::exception_ptr lay_out(const MediaItem& item, const Order& order, PieceReader& read, Lock& lock);
  void encode_apart();
  void start_round(int& rows, bool is_first);
  int room_of(const EncoderPass& pass) const;
  void answer(Answer answer);  // with the mutex held

  const Encoder& encoder_;
  const MediaRules& rules_;
  Ranks& ranks_;
  const bool apart_;
  const std::function<void()> wake_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  MediaPool pool_;
  int free_room_;
  std::list<BlockId> line_;    // the slots of the orders that wait for room, which they get in turn
  std::deque<Batch> batches_;  // at most one for each item
  std::deque<EncoderPass> passes_;
  std::vector<EncoderPass> round_;  // those being encoded
  std::atomic<bool> is_between_slices_ = false;
  std::vector<bool> abandoned_;  // by slot
  std::vector<Answer> answers_;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tenon

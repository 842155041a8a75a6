#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string_view>

#include "base/error.h"

namespace tenon {

class WorkLease;

// What a request may come to hold.
struct Charge {
  uint64_t firm = 0;
  // For output whose only limit is the context. Few replies come near that, so these claims together count
  // for no more than HostPool::open_capacity(), and are drawn on as the output comes.
  uint64_t open = 0;
};

// Counts the memory that requests hold outside the ranks; it allocates none. Any thread may use it, and it
// must outlive its leases.
//
// A share is for input and the rest for work. A request waits for work while holding only input, and work
// never waits for anything in the pool, so there is no deadlock.
class HostPool {
 public:
  struct Usage {
    uint64_t used = 0;
    uint64_t total = 0;
    size_t waiting = 0;
  };

  explicit HostPool(uint64_t bytes) : total_(bytes), input_capacity_(bytes / 4) {}

  // Before there is any lease.
  void set_input_capacity(uint64_t bytes) { input_capacity_ = bytes; }

  uint64_t input_capacity() const { return input_capacity_; }
  uint64_t work_capacity() const { return total_ - input_capacity(); }
  uint64_t open_capacity() const { return work_capacity() / 2; }

  Usage usage() const;

 private:
  friend class InputLease;
  friend class WorkLease;

  uint64_t footprint(Charge charge) const;
  // Call these five with the mutex held.
  bool may_pass(const WorkLease& lease, Charge wanted);
  bool try_replace(Charge& held, Charge wanted);
  void admit_waiting();
  uint64_t room_to_draw(const WorkLease& lease) const;
  void wake_drawers();
  // Call this without it, before counting the bytes as free.
  void note_freed(uint64_t bytes);

  const uint64_t total_;
  uint64_t input_capacity_;
  std::atomic<uint64_t> next_ticket_ = 0;
  std::atomic<uint64_t> freed_since_trim_ = 0;

  mutable std::mutex mutex_;
  uint64_t input_ = 0;
  Charge work_;
  uint64_t drawn_ = 0;
  // By ticket.
  std::map<uint64_t, WorkLease*> queue_;
  std::map<uint64_t, const WorkLease*> kept_;
  std::list<WorkLease*> drawers_;  // in the order of their first draws
};

// Bytes that have arrived and have not yet become work. It never waits.
class InputLease {
 public:
  explicit InputLease(HostPool& pool) : pool_(pool) {}
  ~InputLease() { resize(0); }
  InputLease(const InputLease&) = delete;
  InputLease& operator=(const InputLease&) = delete;

  // False, with nothing changed, if there is no room. Shrinking always succeeds.
  bool resize(uint64_t bytes);
  // Whether it could grow to this size now, or else has the room all to itself.
  bool fits(uint64_t bytes) const;

 private:
  HostPool& pool_;
  uint64_t held_ = 0;
};

// The pool has no room now. Free what was made under the lease, call WorkLease::wait, and then start again.
class PoolIsBusy : public std::exception {
 public:
  const char* what() const noexcept override { return "the host pool has no room now"; }
};

// The room for input is full, and waiting has not helped.
class PoolIsFull : public Error {
 public:
  using Error::Error;
};

// One request's share, from parsing to the last byte of its reply. Leases are served in the order in which
// they were made, except that one may pass those that wait if it leaves room for the first. One thread at a
// time may use it.
//
// What a request needs is known only once it has been prepared, which takes memory itself. So it calls add()
// and borrow() as it prepares, and then keep(). Each throws PoolIsBusy, or a RequestError that blames `field`
// if the request could never fit.
class WorkLease {
 public:
  explicit WorkLease(HostPool& pool) : pool_(pool), ticket_(pool.next_ticket_++) {}
  ~WorkLease();
  WorkLease(const WorkLease&) = delete;
  WorkLease& operator=(const WorkLease&) = delete;

  // For what lasts until keep(), and for what is freed before the next call. Preparing is brief, so these may
  // pass the queue: a bad request is refused at once however busy the pool is.
  void add(uint64_t bytes, std::string_view field);
  void borrow(uint64_t bytes, std::string_view field);

  // Exchanges all that for what the request holds from here on.
  void keep(Charge charge, std::string_view field);

  // Gives back what preparing has taken, for a request that will be prepared again later.
  void release();

  // Gives everything back, and queues for the most that has been asked for. `wake` is called once that is
  // held, on any thread and perhaps before this returns. It must not use the pool.
  void wait(std::function<void()> wake);
  bool waiting() const;

  // Uses some of the open claim. Half of the open capacity is kept for the lease that has drawn on it the
  // longest, so that one can always finish. Another that finds no room gets kLater, and then `wake` as for
  // wait().
  enum class Draw : uint8_t { kDone, kLater, kNever };
  Draw draw(uint64_t bytes, const std::function<void()>& wake);
  bool waits_to_draw() const;
  // Passes on that half, though the reply may lie unread for long.
  void end_drawing();

  // When the request arrived.
  std::chrono::steady_clock::time_point created() const { return created_; }

 private:
  friend class HostPool;

  void want(Charge charge, std::string_view field);
  void give_back();

  HostPool& pool_;
  const uint64_t ticket_;
  const std::chrono::steady_clock::time_point created_ = std::chrono::steady_clock::now();
  uint64_t added_ = 0;
  Charge wanted_;
  uint64_t drawn_ = 0;
  uint64_t refused_ = 0;  // the draw that it waits for
  // While the lease is queued, these belong to the pool.
  Charge held_;
  bool has_waited_ = false;
  int passed_ = 0;  // by those that did not leave it room
  std::function<void()> wake_;
};

// Stops glibc from raising its thresholds until every thread's arena keeps tens of MiB that it has freed. It
// affects the whole process, so it is for programs to call, not libraries.
void keep_allocator_lean();

}  // namespace tenon

#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "base/wire.h"
#include "comm/mpi/transport.h"

namespace tenon {

// One process's end of a conversation. Messages on it arrive in order, and one thread at a time receives
// them.
struct Line {
  enum class Topic {
    kHello,
    kHeartbeats,
    kConfiguration,
    kProof,
    kCircles,
    kSteps,
    kResults,
    kGathers,
    kHandover,
    kPieces,
    kFeatures,
    kEncoded,
    kAdapters,
    kAdapted,
    kCount,
  };

  int peer = 0;
  Topic topic = Topic::kHello;
  int channel = 0;  // tells apart the stages and replicas that speak on one topic
};

// Why a thread waits, which decides how it polls and who is blamed if nothing moves.
enum class Waiting {
  kForPeer,    // in the middle of a step: it spins first
  kForResult,  // of work that it has ordered
  kIdle,       // for an order, which may never come
};

// Messages between a job's processes, for any thread. Nothing here throws or gives up: deadlines are the
// monitor's. Once the job has failed, a thread that comes here stays until the process ends, since a rank
// cannot be unwound from the middle of an exchange.
class Links {
 public:
  using Request = mpi::Request;

  // `transport` has been started.
  explicit Links(mpi::Transport& transport);

  int process() const { return process_; }

  // The bytes must last until the request is completed.
  Request send(Line line, std::span<const std::byte> bytes);
  Request receive(Line line, std::span<std::byte> bytes);
  void complete(Request& request, int peer, Waiting waiting);
  // The size of the next message, once it has come.
  size_t await(Line line, Waiting waiting);
  // One of `peers` whose result has come.
  int await_any(std::span<const int> peers, Line::Topic topic);

  void give(Line line, std::span<const std::byte> bytes, Waiting waiting);
  void take(Line line, std::span<std::byte> bytes, Waiting waiting);
  wire::Bytes take(Line line, Waiting waiting);
  // Empty if `stop` is requested first.
  std::optional<wire::Bytes> take_order(Line line, const std::stop_token& stop);

  // For the monitor, whose calls go on after halt().
  template <typename Use>
  auto with_transport(const Use& use) {
    const std::lock_guard lock(mutex_);
    return use(transport_);
  }
  static int tag_of(Line line);
  void halt() { halted_ = true; }
  // The processes that some thread is waiting for in this way.
  std::vector<int> awaited(Waiting waiting) const;
  uint64_t waits_ended() const { return waits_ended_; }

 private:
  std::unique_lock<std::mutex> enter();
  template <typename Ready>
  void poll(int peer, Waiting waiting, const Ready& ready);

  mpi::Transport& transport_;
  int process_;
  std::mutex mutex_;
  std::condition_variable sent_to_self_;
  std::atomic<bool> halted_ = false;
  std::vector<std::array<std::atomic<int>, 3>> waiters_;  // by peer, and by Waiting
  std::atomic<uint64_t> waits_ended_ = 0;
};

// For a thread that must not go on, and cannot be unwound, while the process ends.
[[noreturn]] void stay_until_exit();

}  // namespace tenon

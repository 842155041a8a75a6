#include "comm/job/links.h"

#include <unistd.h>

#include <chrono>
#include <thread>

namespace tenon {
namespace {

using Clock = std::chrono::steady_clock;

// Longer than a round trip on a local network, since waking from the shortest sleep takes about as long.
constexpr Clock::duration kSpin = std::chrono::microseconds(500);
// A sleep is this fraction of the wait so far, which bounds what it adds to the wait.
constexpr int kWaitPerSleep = 32;
constexpr Clock::duration kShortestSleep = std::chrono::microseconds(40);
constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(10);
// Open MPI reads its sockets after it has looked for a match, so the first look finds only what came earlier.
constexpr int kLooksPerWake = 2;

}  // namespace

void stay_until_exit() {
  for (;;) ::pause();
}

Links::Links(mpi::Transport& transport)
    : transport_(transport), process_(transport.process()), waiters_(transport.processes()) {}

int Links::tag_of(Line line) {
  return line.channel * static_cast<int>(Line::Topic::kCount) + static_cast<int>(line.topic);
}

std::unique_lock<std::mutex> Links::enter() {
  if (halted_ || transport_.failure() != nullptr) stay_until_exit();
  return std::unique_lock(mutex_);
}

// MPI has no wait that sleeps, nor one with a deadline.
template <typename Ready>
void Links::poll(int peer, Waiting waiting, const Ready& ready) {
  std::atomic<int>& waiters = waiters_[peer][static_cast<size_t>(waiting)];
  ++waiters;
  const auto start = Clock::now();
  while (true) {
    std::unique_lock lock = enter();
    bool done = false;
    for (int look = 0; look < kLooksPerWake && !done; ++look) done = ready();
    if (done) break;
    if (const auto waited = Clock::now() - start; waiting == Waiting::kForPeer && waited < kSpin) {
      lock.unlock();
      std::this_thread::yield();
    } else {
      sent_to_self_.wait_for(lock, std::clamp(waited / kWaitPerSleep, kShortestSleep, kLongestSleep));
    }
  }
  --waiters;
  ++waits_ended_;
}

Links::Request Links::send(Line line, std::span<const std::byte> bytes) {
  const std::unique_lock lock = enter();
  if (line.peer == process_) sent_to_self_.notify_all();
  return transport_.send(line.peer, tag_of(line), bytes.data(), bytes.size());
}

Links::Request Links::receive(Line line, std::span<std::byte> bytes) {
  const std::unique_lock lock = enter();
  return transport_.receive(line.peer, tag_of(line), bytes.data(), bytes.size());
}

void Links::complete(Request& request, int peer, Waiting waiting) {
  poll(peer, waiting, [&] { return transport_.is_complete(&request); });
}

size_t Links::await(Line line, Waiting waiting) {
  size_t bytes = 0;
  poll(line.peer, waiting, [&] { return transport_.probe(line.peer, tag_of(line), &bytes); });
  return bytes;
}

int Links::await_any(std::span<const int> peers, Line::Topic topic) {
  auto found = peers.end();
  poll(peers.front(), Waiting::kForResult, [&] {
    size_t bytes = 0;
    found = std::ranges::find_if(
        peers, [&](int peer) { return transport_.probe(peer, tag_of({peer, topic}), &bytes); });
    return found != peers.end();
  });
  return *found;
}

void Links::give(Line line, std::span<const std::byte> bytes, Waiting waiting) {
  Request request = send(line, bytes);
  complete(request, line.peer, waiting);
}

void Links::take(Line line, std::span<std::byte> bytes, Waiting waiting) {
  Request request = receive(line, bytes);
  complete(request, line.peer, waiting);
}

wire::Bytes Links::take(Line line, Waiting waiting) {
  wire::Bytes bytes(await(line, waiting));
  take(line, bytes, Waiting::kForPeer);
  return bytes;
}

std::optional<wire::Bytes> Links::take_order(Line line, const std::stop_token& stop) {
  size_t bytes = 0;
  poll(line.peer, Waiting::kIdle,
       [&] { return stop.stop_requested() || transport_.probe(line.peer, tag_of(line), &bytes); });
  if (stop.stop_requested()) return std::nullopt;
  return take(line, Waiting::kForPeer);
}

std::vector<int> Links::awaited(Waiting waiting) const {
  std::vector<int> peers;
  for (int peer = 0; peer < std::ssize(waiters_); ++peer) {
    if (waiters_[peer][static_cast<size_t>(waiting)] > 0) peers.push_back(peer);
  }
  return peers;
}

}  // namespace tenon

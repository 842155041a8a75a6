#pragma once

#include <algorithm>

#include "server/net/event_loop.h"

namespace tenon::net {

// How much longer a client may keep the server waiting. It runs down only while the client is waited for, and
// each byte moved earns a little back. So a trickle ends as silence does, and a slow link does not.
class Patience {
 public:
  static constexpr int kSlowestBytesPerSecond = 4 << 10;

  explicit Patience(Clock::duration full) : full_(full), left_(full) {}

  Clock::duration full() const { return full_; }
  Clock::duration left() const { return since_ == kNever ? left_ : left_ - (Clock::now() - since_); }

  void start() { since_ = std::min(since_, Clock::now()); }
  void pause() {
    left_ = left();
    since_ = kNever;
  }
  void earn(size_t bytes) {
    const Clock::duration earned = Clock::duration(std::chrono::seconds(1)) / kSlowestBytesPerSecond * bytes;
    left_ += std::min(earned, full_ - left());
  }
  void refill() { left_ += full_ - left(); }

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  Clock::duration full_;
  Clock::duration left_;
  Clock::time_point since_ = kNever;
};

}  // namespace tenon::net

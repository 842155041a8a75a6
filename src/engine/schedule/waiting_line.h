#pragma once

#include <map>
#include <tuple>
#include <unordered_map>

#include "engine/schedule/sequence.h"

namespace tenon {

// The sequences that are not running, and who among them has the next turn. Only those of the first priority
// ever do. Any number may wait.
class WaitingLine {
 public:
  // `work` is how many of its tokens are still to be computed.
  void add(Sequence& sequence, int work);
  void remove(const Sequence& sequence);
  // Counts a sequence that starts or stops running.
  void count_running(const Sequence& sequence, int change);
  int running_of(RequestId request) const;

  bool empty() const { return by_order_.empty(); }
  int size() const { return static_cast<int>(by_order_.size()); }
  Sequence& first() const { return *by_order_.begin()->second.sequence; }
  int work_of(const Sequence& sequence) const { return by_order_.at(sequence.order()).work; }

  // The first of the request that has the fewest running.
  Sequence& next() const;
  // Keeps it next until it starts, if it found no room and its request has nothing running.
  void keep_turn(Sequence& sequence);
  // Of the requests' first sequences, that with the least work. It may be null.
  Sequence* smallest() const;
  // How many requests, up to `most`, wait with none running.
  int requests_left_out(int most) const;

 private:
  struct Entry {
    Sequence* sequence = nullptr;
    int work = 0;
  };
  using ByOrder = std::map<Sequence::Order, Entry>;

  // Visits the first of each request of the first priority, while that returns true.
  template <typename Visit>
  void for_requests(const Visit& visit) const;

  ByOrder by_order_;
  Sequence* due_ = nullptr;
  std::map<std::tuple<int64_t, int, RequestId>, Sequence*> by_work_;
  std::unordered_map<RequestId, int> running_;
};

}  // namespace tenon

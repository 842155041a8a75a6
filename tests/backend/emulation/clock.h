#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

// Vector clocks, which tell whether synchronization puts one event before another, whatever order the
// emulation happened to run them in.
namespace tenon::emulation {

// Something that acts in a sequence of its own: a warp, a warpgroup's wgmma, or a barrier's phases.
using Agent = uint16_t;

// Time 0 is before everything.
struct Moment {
  Agent agent = 0;
  uint32_t time = 0;
};

// The latest moment of each agent that is known to be over.
class Clock {
 public:
  uint32_t time_of(Agent agent) const { return agent < times_.size() ? times_[agent] : 0; }
  bool knows(Moment moment) const { return time_of(moment.agent) >= moment.time; }

  bool knows(const Clock& other) const {
    for (size_t i = 0; i < other.times_.size(); ++i) {
      if (time_of(static_cast<Agent>(i)) < other.times_[i]) return false;
    }
    return true;
  }

  void learn(Moment moment) {
    if (moment.agent >= times_.size()) times_.resize(moment.agent + 1);
    times_[moment.agent] = std::max(times_[moment.agent], moment.time);
  }

  void learn(const Clock& other) {
    if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
    for (size_t i = 0; i < other.times_.size(); ++i) times_[i] = std::max(times_[i], other.times_[i]);
  }

  void keep_only(const Clock& other) {
    if (other.times_.size() < times_.size()) times_.resize(other.times_.size());
    for (size_t i = 0; i < times_.size(); ++i) times_[i] = std::min(times_[i], other.times_[i]);
  }

  void clear() { times_.clear(); }

 private:
  std::vector<uint32_t> times_;
};

}  // namespace tenon::emulation

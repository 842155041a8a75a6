#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include "engine/engine.h"

namespace tenon {

// vLLM's levels of sleep and tags for waking, over an engine that either has its memory or has not. Any
// thread may use it. Wrong arguments throw RequestError.
class SleepControl {
 public:
  explicit SleepControl(Engine& engine) : engine_(engine) {}

  void sleep(int level, std::string_view mode);
  // With no tags, it wakes wholly. Returns whether it has.
  bool wake_up(std::span<const std::string> tags);
  bool is_sleeping() const { return is_sleeping_; }

 private:
  Engine& engine_;
  std::mutex mutex_;
  std::set<std::string> sleeping_tags_;
  std::atomic<bool> is_sleeping_ = false;
};

}  // namespace tenon

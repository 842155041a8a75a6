#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace tenon::hub {

// Shows how far some work has come, on standard error: a bar on a terminal, and a log line now and then
// elsewhere.
class Progress {
 public:
  enum class Unit : uint8_t { kBytes, kItems };

  Progress(std::string name, uint64_t size, bool enabled, Unit unit = Unit::kBytes);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string figures(uint64_t done, Clock::time_point now) const;
  void draw(uint64_t done, const std::string& figures);

  std::string name_;
  uint64_t size_;
  Unit unit_;
  bool enabled_;
  bool terminal_;
  bool drawn_ = false;
  uint64_t first_ = UINT64_MAX;  // what was there before does not count towards the speed
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace tenon::hub

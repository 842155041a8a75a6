#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/random.h"
#include "hardware.h"

namespace tenon::kit {

class Random {
 public:
  uint32_t bits() { return static_cast<uint32_t>(random_at(1, sampled_++)); }
  int between(int least, int most) { return least + static_cast<int>(bits() % (most - least + 1)); }

 private:
  uint64_t sampled_ = 0;
};

// Counts a check's comparisons, and keeps the first that went wrong.
class Tally {
 public:
  void count(bool is_right, uint32_t got, uint32_t wanted);
  void expect_equal(uint32_t got, uint32_t wanted) { count(got == wanted, got, wanted); }

  bool passed() const { return compared_ > 0 && wrong_ == 0; }
  int64_t compared() const { return compared_; }
  std::string differences() const;

 private:
  int64_t compared_ = 0;
  int64_t wrong_ = 0;
  std::string first_;
};

// Prints a Markdown table, a row for each check.
struct Session {
  Hardware& hardware;
  int blocks;  // of random cases, in each run
  Random random = {};
  bool passed = true;

  // If the GPU lacks it, a row says so.
  bool can_run(Instruction instruction, std::string_view name) const;
  void judge(std::string_view name, std::string_view claim, const Tally& tally);
  static void note(std::string_view name, std::string_view claim, int64_t compared, std::string_view result);
};

void check_conversions(Session& session);
void check_movements(Session& session);
void check_products(Session& session);

}  // namespace tenon::kit

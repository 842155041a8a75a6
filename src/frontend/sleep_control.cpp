#include "frontend/sleep_control.h"

#include "base/error.h"

namespace tenon {

void SleepControl::sleep(int level, std::string_view mode) {
  if (level < 0 || level > 2) throw RequestError("level", "level must be 0, 1 or 2, and is {}", level);
  if (mode != "abort" && mode != "wait") {
    throw RequestError(
        "mode", "mode must be abort or wait, and is {:.20}: Tenon keeps no half-done request in its sleep",
        mode);
  }
  const std::lock_guard lock(mutex_);
  engine_.sleep(mode == "abort" ? OpenWork::kAbort : OpenWork::kWait, level > 0);
  if (level > 0) {
    sleeping_tags_ = {"weights", "kv_cache"};
  } else if (sleeping_tags_.empty()) {
    sleeping_tags_ = {"scheduling"};
  }
  is_sleeping_ = true;
}

bool SleepControl::wake_up(std::span<const std::string> tags) {
  const std::lock_guard lock(mutex_);
  std::set<std::string> left = tags.empty() ? std::set<std::string>() : sleeping_tags_;
  for (const std::string& tag : tags) {
    if (tag != "weights" && tag != "kv_cache" && tag != "scheduling")
      throw RequestError("tags", "tags must be weights, kv_cache or scheduling, and one is {:.20}", tag);
    left.erase(tag);
  }
  if (left.empty()) engine_.wake_up();
  sleeping_tags_ = std::move(left);
  is_sleeping_ = !sleeping_tags_.empty();
  return sleeping_tags_.empty();
}

}  // namespace tenon

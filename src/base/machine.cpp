#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace tenon {
namespace {

namespace fs = std::filesystem;

// Empty for a missing file, and for "max" and -1, which both mean no limit.
std::optional<int64_t> first_number(const fs::path& file) {
  int64_t value = 0;
  std::ifstream stream(file);
  return stream >> value && value >= 0 ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> number_after(const fs::path& file, const std::string& key) {
  std::ifstream stream(file);
  int64_t value = 0;
  for (std::string word; stream >> word;) {
    if (word == key && stream >> value) return value;
  }
  return std::nullopt;
}

// This process's cgroup and its ancestors, under version 2 and under version 1's `controller`.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string line; std::getline(stream, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

int cpu_quota(const fs::path& root) {
  int64_t least = std::numeric_limits<int>::max();
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream stream(folder / "cpu.max"); !(stream >> quota >> period)) {
      quota = first_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = first_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    // Rounded down: a thread that the quota throttles in mid-task holds up the others.
    if (quota > 0 && period > 0) least = std::min(least, std::max<int64_t>(1, quota / period));
  }
  return static_cast<int>(least);
}

std::vector<int> allowed_processors() {
  cpu_set_t mask;
  const bool known = ::sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int count = known ? CPU_SETSIZE : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  std::vector<int> processors;
  for (int i = 0; i < count; ++i) {
    if (!known || CPU_ISSET(i, &mask)) processors.push_back(i);
  }
  return processors;
}

struct MemoryLimit {
  int64_t limit = 0;
  int64_t used = 0;
};

std::vector<MemoryLimit> memory_limits(const fs::path& root) {
  std::vector<MemoryLimit> limits;
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    const bool version2 = fs::exists(folder / "memory.max");
    const auto limit = first_number(folder / (version2 ? "memory.max" : "memory.limit_in_bytes"));
    if (!limit) continue;
    int64_t used = first_number(folder / (version2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
    // Cached files, such as a checkpoint just downloaded, count as used but are given back on demand.
    for (const std::string list : {"active_file", "inactive_file"}) {
      used -= number_after(folder / "memory.stat", version2 ? list : "total_" + list).value_or(0);
    }
    limits.push_back({*limit, std::clamp<int64_t>(used, 0, *limit)});
  }
  return limits;
}

// In bytes. Without /proc, the C library's count of `pages` stands in.
int64_t meminfo(const fs::path& root, const std::string& key, int pages) {
  const auto kibibytes = number_after(root / "proc/meminfo", key);
  return kibibytes ? *kibibytes * 1024 : ::sysconf(pages) * ::sysconf(_SC_PAGESIZE);
}

}  // namespace

int usable_processors(const fs::path& root) {
  return std::min(static_cast<int>(allowed_processors().size()), cpu_quota(root));
}

int usable_cores(const fs::path& root) {
  std::set<int64_t> cores;
  for (const int processor : allowed_processors()) {
    const fs::path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(processor));
    cores.insert(first_number(folder / "topology/thread_siblings_list").value_or(processor));
  }
  return std::min(static_cast<int>(cores.size()), cpu_quota(root));
}

uint64_t total_memory(const fs::path& root) {
  int64_t least = meminfo(root, "MemTotal:", _SC_PHYS_PAGES);
  for (const MemoryLimit& cgroup : memory_limits(root)) least = std::min(least, cgroup.limit);
  return static_cast<uint64_t>(least);
}

uint64_t available_memory(const fs::path& root) {
  int64_t least = meminfo(root, "MemAvailable:", _SC_AVPHYS_PAGES);
  for (const MemoryLimit& cgroup : memory_limits(root)) least = std::min(least, cgroup.limit - cgroup.used);
  return static_cast<uint64_t>(least);
}

// On Linux, each thread has a priority of its own.
void yield_to_other_threads() {
  constexpr int kNicer = 5;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNicer);
}

}  // namespace tenon

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cmath>
#include <fstream>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/machine.h"
#include "base/thread_pool.h"

namespace tenon {
namespace {

// Every value survives a round trip, and a value between two neighbours goes to the nearer, or the even one.
void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity) {
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    ASSERT_EQ(narrow(widen(bits)), bits);
    ASSERT_EQ(narrow(-widen(bits)), bits | 0x8000);
    const auto next = static_cast<uint16_t>(bits + 1);
    if (next == infinity) break;
    const auto middle = static_cast<float>((double{widen(bits)} + widen(next)) / 2);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), next);
    ASSERT_EQ(narrow(middle), bits % 2 == 0 ? bits : next);
  }
  EXPECT_EQ(narrow(std::numeric_limits<float>::max()), infinity);
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

TEST(DType, HalvesRoundToNearestEven) {
  EXPECT_EQ(f16_to_float(0x3c00), 1.0F);
  EXPECT_EQ(f16_to_float(0x7bff), 65504.0F);
  EXPECT_EQ(f16_to_float(1), 0x1p-24F);
  check_rounding(f16_to_float, float_to_f16, 0x7c00);
}

TEST(DType, BrainFloatsRoundToNearestEven) {
  EXPECT_EQ(bf16_to_float(0x3f80), 1.0F);
  check_rounding(bf16_to_float, float_to_bf16, 0x7f80);
}

TEST(ThreadPool, RunsEveryTaskOnceWithMoreThreadsThanCores) {
  for (const int threads : {1, 2, 3, 17}) {
    ThreadPool pool(threads, Cores::kShared);
    for (int job = 0; job < 500; ++job) {
      std::vector<int> runs(job % 41);
      std::vector<int> by_thread(threads);
      pool.run(job % 41, [&](int task, int thread) {
        ++runs[task];
        ++by_thread.at(thread);
      });
      ASSERT_EQ(runs, std::vector<int>(job % 41, 1));
    }
  }
}

TEST(ThreadPool, AThreadHelpsFromTheFarEndOfAnothersRun) {
  constexpr int kTasks = 8;
  ThreadPool pool(2, Cores::kShared);
  std::atomic<int> by_worker = 0;
  std::vector<int> order;
  pool.run(kTasks, [&](int task, int thread) {
    while (thread == 0 && by_worker < kTasks - 1) std::this_thread::yield();
    if (thread == 0 || task == 0) return;
    order.push_back(task);
    ++by_worker;
  });
  EXPECT_EQ(order, (std::vector{4, 5, 6, 7, 3, 2, 1}));
}

// The two tasks wait for each other, so the job ends only if the worker wakes.
TEST(ThreadPool, WorkersSleepWhenIdleAndWakeAgain) {
  const auto sleeps_of_workers = [] {
    rusage all{};
    rusage own{};
    getrusage(RUSAGE_SELF, &all);
    getrusage(RUSAGE_THREAD, &own);
    return all.ru_nvcsw - own.ru_nvcsw;
  };
  ThreadPool pool(2, Cores::kOwn);
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> arrived = 0;
    int64_t before = 0;
    pool.run(2, [&](int /*task*/, int thread) {
      if (thread == 0) before = sleeps_of_workers();
      for (++arrived; arrived < 2;) std::this_thread::yield();
    });
    for (int polls = 0; sleeps_of_workers() == before; ++polls) {
      ASSERT_LT(polls, 10000) << "the worker never slept";
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

class FakeMachine : public ::testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 8388608 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  std::filesystem::path root = std::filesystem::temp_directory_path() / fmt::format("tenon-{}", getpid());
};

TEST_F(FakeMachine, WithoutLimitsAllIsUsable) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  write("sys/fs/cgroup/cpu.max", "max 100000\n");
  cpu_set_t mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof mask, &mask), 0);
  EXPECT_EQ(available_memory(root), 8 * kGiB);
  EXPECT_EQ(usable_cores(root), CPU_COUNT(&mask));
}

TEST_F(FakeMachine, AnAncestorsLimitsApplyAndCachedFilesAreFree) {
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  write("sys/fs/cgroup/pod/memory.max", "1000\n");
  write("sys/fs/cgroup/pod/memory.current", "700\n");
  write("sys/fs/cgroup/pod/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n");
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(available_memory(root), 600);
  EXPECT_EQ(total_memory(root), 1000);
  EXPECT_EQ(usable_cores(root), 1);
}

TEST_F(FakeMachine, VersionOneLimitsApplyInsideAContainer) {
  write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(available_memory(root), 4000);
  EXPECT_EQ(usable_processors(root), 1);
}

TEST_F(FakeMachine, HardwareThreadsOfOneCoreCountOnce) {
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), "0-1023\n");
  }
  EXPECT_EQ(usable_cores(root), 1);
}

TEST_F(FakeMachine, AffinityIsHonoured) {
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_cores(root), 1);
  }).join();
}

}  // namespace
}  // namespace tenon

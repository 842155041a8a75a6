// Measures what no engine can pass on this machine: fp32 FMA throughput and memory read bandwidth.
//
//   tenon_limits [--threads N]

#include <fmt/core.h>

#include <chrono>
#include <cstring>

#include "base/bytes.h"
#include "base/machine.h"
#include "base/region.h"
#include "base/thread_pool.h"
#include "flags.h"

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "limits.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;

// Independent chains, enough to fill every FMA unit. Returns the operations done, counting two for each FMA.
double multiply_add(int rounds, float* sink) {
  constexpr int kChains = HWY_ARCH_ARM ? 24 : 12;
  const auto factor = hn::Set(kFloats, *sink);
  hn::Vec<decltype(kFloats)> sums[kChains];
#pragma GCC unroll 24
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(kFloats, static_cast<float>(i));
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
#pragma GCC unroll 24
  for (const auto& sum : sums) *sink += hn::GetLane(sum);
  return 2.0 * kChains * rounds * static_cast<double>(hn::Lanes(kFloats));
}

// Reads `streams` equal parts of the array at once, prefetching `lines_ahead`. Returns the bytes read.
double read_streams(const float* data, size_t count, size_t streams, size_t lines_ahead, float* sink) {
  constexpr size_t kLine = 16;
  // Parts a power of two apart would fight over cache sets.
  const size_t part = (count / streams / kLine - 67) * kLine;
  auto seen = hn::Zero(kFloats);
  for (size_t i = 0; i < part; i += kLine) {
    for (size_t stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(data + stream * part + i + lines_ahead * kLine);
      seen = hn::Or(seen, hn::Load(kFloats, data + stream * part + i));
    }
  }
  *sink += hn::GetLane(seen);
  return static_cast<double>(sizeof(float) * part * streams);
}

}  // namespace tenon::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::bench {
namespace {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read_streams);

// The best of several tries of `work(task, sink)` on every thread, which returns how much it did.
template <typename Work>
double best_rate(ThreadPool& pool, const Work& work) {
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    std::atomic<double> amount = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.size(), [&](int task, int /*thread*/) {
      float sink = 0.5F;
      amount += work(task, &sink);
    });
    best = std::max(best,
                    amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

void run(std::span<char*> arguments) {
  ThreadPool pool(std::stoi(flag(arguments, "--threads", std::to_string(usable_cores()))), Cores::kOwn);
  const double flops = best_rate(
      pool, [](int /*task*/, float* sink) { return HWY_DYNAMIC_DISPATCH(multiply_add)(20'000'000, sink); });

  const Region memory(kGiB);
  std::memset(memory.data(), 1, kGiB);
  const size_t count = kGiB / pool.size() / 4096 * 4096 / sizeof(float);
  double bandwidth = 0;
  for (const size_t streams : {1, 2, 4, 6, 8, 12}) {
    for (const size_t lines_ahead : {size_t{8}, size_t{64}, 128 / streams}) {
      bandwidth =
          std::max(bandwidth, best_rate(pool, [&](int task, float* sink) {
                     const float* data = reinterpret_cast<const float*>(memory.data()) + count * task;
                     return HWY_DYNAMIC_DISPATCH(read_streams)(data, count, streams, lines_ahead, sink);
                   }));
    }
  }
  fmt::print("{{\"fma_flops\": {:.4g}, \"read_bytes_per_s\": {:.4g}}}\n", flops, bandwidth);
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) { return tenon::bench::run_program(tenon::bench::run, argc, argv); }
#endif

#include "gpu/rig.h"

#include <algorithm>
#include <chrono>

#include "backend/gpu/plugin.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/plugins.h"
#include "base/random.h"

namespace tenon::bench {
namespace {

// A prime, so that no two rows of a matrix are the same.
constexpr size_t kNoiseHalves = 4'194'301;
// Long beside the microseconds that it takes to launch a graph and hear of its end.
constexpr double kGraphSeconds = 4e-3;
constexpr double kMostLaunches = 512;
constexpr size_t kAlignedHalves = 128;

gpu::Runtime& open_runtime() {
  gpu::Runtime* runtime = gpu::find_runtime();
  if (runtime == nullptr) throw UsageError("there is no GPU plug-in beside this program");
  const int devices = runtime->device_count();
  gpu::check(*runtime);
  if (devices == 0) throw UsageError("no GPU is visible");
  return *runtime;
}

}  // namespace

Rig::Rig(size_t pool_halves, int repeats)
    : runtime_(open_runtime()),
      timed_out_(runtime_, sizeof(int)),
      noise_(std::min(pool_halves, kNoiseHalves)),
      pool_halves_(pool_halves),
      repeats_(repeats) {
  runtime_.prepare(0);
  *timed_out() = 0;
  stream_ = runtime_.create_stream(0, false);
  type_ = runtime_.facts(0).has_bf16 ? gpu::HalfType::kBF16 : gpu::HalfType::kF16;
  if (void* entry = find_in_plugin("libtenon_yardstick.so", "tenon_yardstick")) {
    yardstick_ = reinterpret_cast<decltype(&tenon_yardstick)>(entry)();
  }
  finish();

  for (size_t i = 0; i < noise_.size(); ++i) {
    const float value = static_cast<float>(random_at(0, i) >> 40) * 0x1p-23F - 1;
    noise_[i] = type_ == gpu::HalfType::kF16 ? float_to_f16(value) : float_to_bf16(value);
  }
  pool_ = allocate<gpu::Half>(pool_halves);
  for (size_t done = 0; done < pool_halves; done += noise_.size()) {
    transfer(pool_ + done, noise_.data(), sizeof(gpu::Half) * std::min(noise_.size(), pool_halves - done));
  }
}

Rig::~Rig() {
  for (void* memory : memory_) runtime_.release(0, memory);
  runtime_.destroy(stream_);
}

float Rig::widen(gpu::Half bits) const {
  return type_ == gpu::HalfType::kF16 ? f16_to_float(bits) : bf16_to_float(bits);
}

double Rig::value_at(const gpu::Half* in_pool) const {
  return widen(noise_[(in_pool - pool_) % noise_.size()]);
}

gpu::Half* Rig::rotated(size_t halves, int index) const {
  const size_t step = (halves + kAlignedHalves - 1) / kAlignedHalves * kAlignedHalves;
  TENON_ASSERT(step <= pool_halves_);
  return pool_ + index % (pool_halves_ / step) * step;
}

void* Rig::allocate_bytes(size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = runtime_.allocate(0, bytes);
  gpu::check(runtime_);
  if (memory == nullptr) throw UsageError("the GPU has no room for {} more bytes", bytes);
  return memory_.emplace_back(memory);
}

void Rig::transfer(void* to, const void* from, size_t bytes) {
  if (bytes > 0) runtime_.transfer(stream_, to, from, bytes);
  finish();
}

void Rig::finish() {
  runtime_.synchronize(stream_);
  gpu::check(runtime_);
  if (*timed_out() != 0) throw std::runtime_error("a kernel gave up a wait");
  if (yardstick_ != nullptr && yardstick_->failure() != nullptr) {
    throw std::runtime_error(fmt::format("the yardstick failed: {}", yardstick_->failure()));
  }
}

double Rig::seconds(const std::function<void(int)>& queue) {
  const auto timed = [&](const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    finish();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  timed([&] { queue(0); });  // A library loads its kernel at the first call.
  const double rough = timed([&] { queue(1); });
  const int launches = static_cast<int>(std::min(kGraphSeconds / rough + 1, kMostLaunches));

  runtime_.begin_capture(stream_);
  for (int i = 0; i < launches; ++i) queue(i);
  const gpu::Graph graph = runtime_.end_capture(stream_);
  finish();
  std::vector<double> times(repeats_);
  for (double& time : times) time = timed([&] { runtime_.launch(stream_, graph); }) / launches;
  runtime_.destroy(graph);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace tenon::bench

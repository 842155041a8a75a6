#include "machine.h"

#include <fmt/ranges.h>

#include <cstdlib>

#include "base/bytes.h"
#include "ranks/devices.h"

namespace tenon::gpu::test {

Runtime& runtime() {
  // Each rank on a card has its reserve, and the emulation commits only what is written.
  static const Variable memory("TENON_EMULATED_MEMORY", std::to_string(16 * kGiB));
  static Runtime* const found = find_runtime();
  if (found == nullptr) throw std::runtime_error("there is no GPU plug-in beside this program");
  static const int devices = found->device_count();
  if (devices > 0) return *found;
  check(*found);
  throw std::runtime_error("no GPU is visible");
}

int effort() {
  const char* given = std::getenv("TENON_TEST_EFFORT");
  return given == nullptr ? 1 : std::max(1, std::stoi(given));
}

std::vector<DType> half_types() {
  if (runtime().facts(0).has_bf16) return {DType::kBF16, DType::kF16};
  return {DType::kF16};
}

bool is_emulated() { return std::string_view(runtime().facts(0).name).starts_with("Emulated"); }

EngineOptions on_gpus(EngineOptions options, int cards) {
  options.device_is_open = true;
  // The emulation would take all of that time at every start.
  if (is_emulated() && options.kernel_tuning_seconds == EngineOptions().kernel_tuning_seconds)
    options.kernel_tuning_seconds = 0;
  for (int rank = 0; rank < options.tensor_parallel_size * options.pipeline_parallel_size; ++rank) {
    options.gpus.push_back(rank % std::min(cards, runtime().device_count()));
  }
  settle_devices(options, true);
  return options;
}

std::string placement_of(const EngineOptions& options) {
  return fmt::format("{} ranks in each of {} stages on GPUs {}, {} that only encode, blocks of {}, {}",
                     options.tensor_parallel_size, options.pipeline_parallel_size, options.gpus,
                     options.mm_encoder_devices.size(), options.block_size,
                     options.enforce_eager ? "eager" : "graphs");
}

Variable::Variable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  ::setenv(name, value.c_str(), 1);
}

Variable::~Variable() { before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_); }

}  // namespace tenon::gpu::test

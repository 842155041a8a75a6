#pragma once

#include <string>
#include <vector>

#include "backend/gpu/plugin.h"
#include "base/dtype.h"
#include "plan/options.h"

// The GPUs, real or emulated, whose plug-in lies beside the program.
namespace tenon::gpu::test {

// Throws if there is no device: a run that has tested nothing must not pass.
Runtime& runtime();

bool is_emulated();

// TENON_TEST_EFFORT, which multiplies the number of random cases. Above 1, it also brings in sizes that are
// too slow to emulate.
int effort();

// The 16-bit types that the first device can multiply.
std::vector<DType> half_types();

// Deals the decoder's ranks out to as many of `cards` as there are. On the emulation, kernels are tuned only
// if the options give a time for that.
EngineOptions on_gpus(EngineOptions options, int cards = 1 << 16);

std::string placement_of(const EngineOptions& options);

// Sets a variable of the environment while it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value);
  ~Variable();
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace tenon::gpu::test

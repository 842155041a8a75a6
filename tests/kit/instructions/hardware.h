#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenon::kit {

// What each does with a thread's Registers.
enum class Instruction : uint8_t {
  // d[i] from a[i].
  kF16ToFloat,
  kFloatToF16,
  kFloatToBf16,
  kExp2,
  // d[i] from a[i] and a[i ^ 1].
  kFloatsToF16x2,
  kFloatsToBf16x2,
  kFloatsToE4m3x2,
  // d[i] is a[i] a[i ^ 1] + a[i ^ 1], in each half.
  kFmaF16x2,
  kFmaBf16x2,
  // d[0] is a[0] of lane ^ b[0].
  kShuffleXor,
  // Each lane's `a` is a row in shared memory. It gives the address of lane b[0]'s, and receives `d`.
  kLdmatrix,
  kLdmatrixTransposed,
  // Two groups copy b[0] and b[1] bytes of `a` over `d`. The first gives `d`, and the second the `a` of lane
  // ^ 1.
  kCpAsync,
  // d += a b.
  kMmaK8F16,
  kMmaK16F16,
  kMmaK16Bf16,
  kMmaK32E4m3,
  // The same as m64n8k16. All four warps of a block must hold the same `b`.
  kWgmmaF16,
  kWgmmaBf16,
};

struct alignas(16) Registers {
  uint32_t a[4];
  uint32_t d[4];
  uint32_t b[2];
};
using Threads = std::vector<Registers>;

constexpr int kBlockThreads = 128;

// The first GPU. Throws std::runtime_error if there is none, or if a call fails.
class Hardware {
 public:
  // With `corrupts`, some results are spoiled on their way back, which every check must notice.
  explicit Hardware(bool corrupts);

  const std::string& name() const { return name_; }
  // That the loaded code was written for: 80 for sm_80.
  int architecture() const { return architecture_; }
  bool has(Instruction instruction) const;

  // Takes whole blocks.
  Threads run(Instruction instruction, const Threads& threads);

 private:
  std::string name_;
  int architecture_ = 0;
  bool corrupts_;
  uint64_t runs_ = 0;
};

}  // namespace tenon::kit

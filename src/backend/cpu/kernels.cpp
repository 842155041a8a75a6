// Compiles the kernels once for each instruction set, and finds those that this processor has.

#include "backend/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "backend/bf16_products.h"
#include "backend/cpu/panels.h"
#include "backend/cpu/quantized_panels.h"
#include "backend/cpu/visibility.h"
#include "backend/host/sizing.h"
#include "backend/numeric.h"

// The SSE targets have no fused multiply-add, and SVE's vectors cannot be kept in arrays.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

// Each of these uses those before it.
#include "backend/cpu/simd/vectors.inl"

#include "backend/cpu/simd/dot.inl"
#include "backend/cpu/simd/rows.inl"
#include "backend/cpu/simd/tile.inl"

#include "backend/cpu/simd/attention.inl"
#include "backend/cpu/simd/cache_write.inl"
#include "backend/cpu/simd/delta_rule.inl"
#include "backend/cpu/simd/epilogue.inl"
#include "backend/cpu/simd/linear.inl"
#include "backend/cpu/simd/quantize_inputs.inl"

#include "backend/cpu/simd/adapters.inl"
#include "backend/cpu/simd/quantized_linear.inl"

#include "backend/cpu/simd/widened_linear.inl"

template <bool kNativeDot, Pairs kPairs = Pairs::kWidened>
constexpr Kernels kKernels{
    .name = kPairs == Pairs::kNative ? "AVX-512 BF16"
            : HWY_TARGET == HWY_AVX3 ? (kNativeDot ? "AVX-512 VNNI" : "AVX-512")
            : HWY_TARGET == HWY_AVX2 ? (kNativeDot ? "AVX2 VNNI" : "AVX2")
                                     : (kNativeDot ? "NEON DotProd" : "NEON"),
    .tile_panels = tile_panels,
    .integer_panels = integer_panels,
    .round_inputs = round_inputs<kPairs>,
    .rounded_bytes = kPairs == Pairs::kNative ? sizeof(uint16_t) : sizeof(float),
    .linear = linear<kPairs>,
    .quantize_inputs = quantize_inputs,
    .quantized_linear = quantized_linear<kNativeDot>,
    .adapt = adapt<kPairs>,
    .norm = norm,
    .elementwise = elementwise,
    .mix_experts = mix_experts,
    .scale_logits = scale_logits,
    .write_cache = write_cache,
    .attend = attend<kPairs>,
    .merge_partials = merge_partials,
    .delta_rule = delta_rule,
    .argmax = argmax,
    .exponentiate = exponentiate,
};

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tenon::cpu {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found;
#if HWY_TARGETS & HWY_AVX3
  if (hwy::SupportedTargets() & HWY_AVX3) {
    // On AMD's processors the instruction does the work of two FMAs in the time of one. Intel's have not been
    // timed.
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni") &&
        __builtin_cpu_is("amd"))
      found.push_back(&N_AVX3::kKernels<true, N_AVX3::Pairs::kNative>);
    if (__builtin_cpu_supports("avx512vnni")) found.push_back(&N_AVX3::kKernels<true>);
    found.push_back(&N_AVX3::kKernels<false>);
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if (hwy::SupportedTargets() & HWY_AVX2) {
    if (__builtin_cpu_supports("avxvnni")) found.push_back(&N_AVX2::kKernels<true>);
    found.push_back(&N_AVX2::kKernels<false>);
  }
#endif
#if HWY_TARGETS & HWY_NEON
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) found.push_back(&N_NEON::kKernels<true>);
  found.push_back(&N_NEON::kKernels<false>);  // every 64-bit Arm processor has it
#endif
  return found;
}

}  // namespace tenon::cpu
#endif

#pragma once

#include <cstdint>

#include "backend/gpu/operands.h"

// wgmma.mma_async, for 64 x n sums of which a thread has n / 2. Each function gives d = a b, plus d if
// `keep`. An operand of 64 bits is a descriptor of shared memory; one of four words is in registers, as
// mma.sync has it. With kTransposed, a row of `b` in memory is one input of every column.
//
// The instruction names every sum in its text, so each width needs functions of its own.
namespace tenon::gpu::ptx {

// clang-format off
#define TENON_NAMES_8 "%3, %4, %5, %6"
#define TENON_NAMES_16 TENON_NAMES_8 ", %7, %8, %9, %10"
#define TENON_NAMES_32 TENON_NAMES_16 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define TENON_NAMES_64 TENON_NAMES_32 \
  ", %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define TENON_NAMES_128 TENON_NAMES_64 \
  ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50" \
  ", %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define TENON_NAMES_192 TENON_NAMES_128 \
  ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82" \
  ", %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"

#define TENON_4_SUMS(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define TENON_16_SUMS(i) TENON_4_SUMS(i), TENON_4_SUMS(i + 4), TENON_4_SUMS(i + 8), TENON_4_SUMS(i + 12)
#define TENON_SUMS_8 TENON_4_SUMS(0)
#define TENON_SUMS_16 TENON_SUMS_8, TENON_4_SUMS(4)
#define TENON_SUMS_32 TENON_16_SUMS(0)
#define TENON_SUMS_64 TENON_SUMS_32, TENON_16_SUMS(16)
#define TENON_SUMS_128 TENON_SUMS_64, TENON_16_SUMS(32), TENON_16_SUMS(48)
#define TENON_SUMS_192 TENON_SUMS_128, TENON_16_SUMS(64), TENON_16_SUMS(80)
// clang-format on

// The first three operands are listed as outputs, so that they have the same numbers at every width.
#define TENON_ISSUE(n, kind, left, modes, ...)                                                   \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n kind \
               " {" TENON_NAMES_##n "}, " left ", %1, p, " modes "; }"                           \
               : "+l"(a), "+l"(b), "+r"(keep), TENON_SUMS_##n                                    \
               : __VA_ARGS__)

#define TENON_ISSUE_HALVES(n, ...)                    \
  if constexpr (kType == HalfType::kF16) {            \
    TENON_ISSUE(n, "k16.f32.f16.f16", __VA_ARGS__);   \
  } else {                                            \
    TENON_ISSUE(n, "k16.f32.bf16.bf16", __VA_ARGS__); \
  }

#define TENON_WORDS "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])

// `left` names the four operands after the sums, and `transposed` the next.
#define TENON_WGMMA(n, left, transposed)                                                                   \
  template <HalfType kType>                                                                                \
  __device__ inline void wgmma(float (&d)[n / 2], uint64_t a, uint64_t b, int keep) {                      \
    TENON_ISSUE_HALVES(n, "%0", "1, 1, 0, 0", )                                                            \
  }                                                                                                        \
  template <HalfType kType, bool kTransposed = false>                                                      \
  __device__ inline void wgmma(float (&d)[n / 2], const uint32_t (&words)[4], uint64_t b, int keep) {      \
    uint64_t a = 0;                                                                                        \
    TENON_ISSUE_HALVES(n, left, "1, 1, " transposed, TENON_WORDS, "n"(int{kTransposed}))                   \
  }                                                                                                        \
  __device__ inline void wgmma_e4m3(float (&d)[n / 2], const uint32_t (&words)[4], uint64_t b, int keep) { \
    uint64_t a = 0;                                                                                        \
    TENON_ISSUE(n, "k32.f32.e4m3.e4m3", left, "1, 1", TENON_WORDS);                                        \
  }

TENON_WGMMA(8, "{%7, %8, %9, %10}", "%11")
TENON_WGMMA(16, "{%11, %12, %13, %14}", "%15")
TENON_WGMMA(32, "{%19, %20, %21, %22}", "%23")
TENON_WGMMA(64, "{%35, %36, %37, %38}", "%39")
TENON_WGMMA(128, "{%67, %68, %69, %70}", "%71")
TENON_WGMMA(192, "{%99, %100, %101, %102}", "%103")

}  // namespace tenon::gpu::ptx

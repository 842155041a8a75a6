// The instructions that convert a value or move it between lanes.

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <limits>

#include "backend/emulation/instructions.h"
#include "checks.h"

namespace tenon::kit {
namespace {

namespace emulated = emulation;
using emulation::bits_of;
using emulation::float_of;
using emulation::kLanes;
using enum Instruction;
using Words = std::vector<uint32_t>;

constexpr uint32_t kHalves = 1 << 16;
constexpr uint32_t kSign = 1U << 31;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
// The ISA allows two from the correctly rounded result, which the C library may itself miss by one.
constexpr int kExp2Ulps = 2 + 1;

// Calls compare(result, input, the other input of its pair).
void convert(Session& session, Instruction instruction, const Words& inputs,
             const std::function<void(uint32_t, uint32_t, uint32_t)>& compare) {
  constexpr size_t kBlockWords = 4 * kBlockThreads;
  Threads threads((inputs.size() + kBlockWords - 1) / kBlockWords * kBlockThreads);
  for (size_t i = 0; i < 4 * threads.size(); ++i) threads[i / 4].a[i % 4] = inputs[i % inputs.size()];
  const Threads results = session.hardware.run(instruction, threads);
  for (size_t t = 0; t < threads.size(); ++t) {
    for (int i = 0; i < 4; ++i) compare(results[t].d[i], threads[t].a[i], threads[t].a[i ^ 1]);
  }
}

// Every 16-bit value, every tie between two of them and the floats on each side of it, and random bits.
Words floats_to_round(Session& session, float (*widen)(uint16_t)) {
  Words inputs;
  for (uint32_t half = 0; half < kHalves; ++half) {
    const float value = widen(static_cast<uint16_t>(half));
    const float next = widen(static_cast<uint16_t>(half + 1));
    const float gap = std::isinf(next) ? value - widen(static_cast<uint16_t>(half - 1)) : next - value;
    const uint32_t tie = bits_of(value + gap / 2);
    inputs.insert(inputs.end(), {bits_of(value), tie - 1, tie, tie + 1});
  }
  for (int i = 0; i < session.blocks * kBlockThreads; ++i) inputs.push_back(session.random.bits());
  return inputs;
}

void check_narrowing(Session& session, Instruction instruction, const char* name, const Words& inputs,
                     uint16_t (*narrow)(float)) {
  if (!session.can_run(instruction, name)) return;
  const bool takes_two = instruction == kFloatsToF16x2 || instruction == kFloatsToBf16x2;
  Tally tally;
  convert(session, instruction, inputs, [&](uint32_t got, uint32_t low, uint32_t high) {
    tally.expect_equal(got, narrow(float_of(low)) | (takes_two ? uint32_t{narrow(float_of(high))} << 16 : 0));
  });
  session.judge(name, "the emulation's bits, at every tie", tally);
}

void check_fp8_narrowing(Session& session, const Words& inputs) {
  if (!session.can_run(kFloatsToE4m3x2, "floats_to_e4m3x2")) return;
  // The ISA leaves the sign of a NaN open.
  const auto is_code_of = [](uint32_t code, uint32_t x) {
    return std::isnan(float_of(x)) ? (code & 0x7f) == 0x7f : code == emulated::float_to_e4m3(float_of(x));
  };
  Tally tally;
  convert(session, kFloatsToE4m3x2, inputs, [&](uint32_t got, uint32_t low, uint32_t high) {
    tally.count(is_code_of(got & 0xff, low) && is_code_of(got >> 8, high), got,
                emulated::float_to_e4m3(float_of(low)) | emulated::float_to_e4m3(float_of(high)) << 8);
  });
  session.judge("floats_to_e4m3x2", "the emulation's bits, at every tie", tally);
}

template <emulated::Element kElement>
void check_paired_fma(Session& session, Instruction instruction, const char* name) {
  if (!session.can_run(instruction, name)) return;
  Words inputs(session.blocks * kBlockThreads);
  std::ranges::generate(inputs, [&] { return session.random.bits() & 0xbfffbfff; });
  Tally tally;
  convert(session, instruction, inputs, [&](uint32_t got, uint32_t a, uint32_t b) {
    tally.expect_equal(got, emulated::fma_x2<kElement>(a, b, b));
  });
  session.judge(name, "the emulation's bits, for values below 2", tally);
}

bool are_both_nan(uint32_t a, uint32_t b) { return std::isnan(float_of(a)) && std::isnan(float_of(b)); }

void check_widening(Session& session) {
  Words inputs;
  for (uint32_t half = 0; half < kHalves; ++half) inputs.push_back(half);
  Tally tally;
  convert(session, kF16ToFloat, inputs, [&](uint32_t got, uint32_t half, uint32_t) {
    const uint32_t wanted = bits_of(emulated::f16_to_float(static_cast<uint16_t>(half)));
    tally.count(got == wanted || are_both_nan(got, wanted), got, wanted);
  });
  session.judge("f16_to_float", "the emulation's bits, for every value", tally);
}

void check_exp2(Session& session) {
  Words inputs{bits_of(kInfinity), bits_of(-kInfinity), 1, kSign | 1};
  for (int x = -160; x <= 130; ++x) inputs.push_back(bits_of(static_cast<float>(x)));
  for (int i = 0; i < session.blocks * kBlockThreads; ++i) {
    inputs.push_back(session.random.bits());
    inputs.push_back(bits_of(static_cast<float>(session.random.bits()) * -0x1p-25F));  // As in a softmax.
  }
  Tally near;
  convert(session, kExp2, inputs, [&](uint32_t got, uint32_t x, uint32_t) {
    const uint32_t wanted = bits_of(emulated::exp2(float_of(x)));
    near.count(std::abs(int64_t{got} - wanted) <= kExp2Ulps || are_both_nan(got, wanted), got, wanted);
  });
  session.judge("exp2", "within 3 units in the last place of the emulation", near);

  Tally exact;
  const Words neutral{bits_of(0.0F), bits_of(-0.0F), bits_of(-kInfinity)};
  convert(session, kExp2, neutral, [&](uint32_t got, uint32_t x, uint32_t) {
    exact.expect_equal(got, bits_of(float_of(x) == 0 ? 1.0F : 0.0F));
  });
  session.judge("exp2", "exactly 1 at zero, and 0 at minus infinity", exact);
}

Threads random_threads(Session& session) {
  Threads threads(session.blocks * kBlockThreads);
  for (Registers& thread : threads) {
    for (uint32_t& word : thread.a) word = session.random.bits();
    for (uint32_t& word : thread.d) word = session.random.bits();
  }
  return threads;
}

void check_shuffle(Session& session) {
  Threads threads = random_threads(session);
  for (size_t t = 0; t < threads.size(); ++t) threads[t].b[0] = t / kLanes % kLanes;
  const Threads results = session.hardware.run(kShuffleXor, threads);
  Tally tally;
  for (size_t first = 0; first < threads.size(); first += kLanes) {
    std::array<uint32_t, kLanes> values{};
    std::array<int, kLanes> masks{};
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = threads[first + lane].a[0];
    masks.fill(static_cast<int>(threads[first].b[0]));
    const auto wanted = emulated::shuffle_xor(values, masks);
    for (int lane = 0; lane < kLanes; ++lane) tally.expect_equal(results[first + lane].d[0], wanted[lane]);
  }
  session.judge("shuffle_xor", "the emulation's bits, for every mask", tally);
}

template <bool kTransposed>
void check_ldmatrix(Session& session, const char* name) {
  Threads threads = random_threads(session);
  for (Registers& thread : threads) thread.b[0] = session.random.bits() % kLanes;
  const Threads results = session.hardware.run(kTransposed ? kLdmatrixTransposed : kLdmatrix, threads);
  Tally tally;
  for (size_t first = 0; first < threads.size(); first += kLanes) {
    std::array<const void*, kLanes> rows{};
    for (int lane = 0; lane < kLanes; ++lane) rows[lane] = threads[first + threads[first + lane].b[0]].a;
    emulation::Lanes<uint32_t, 4> wanted{};
    emulated::ldmatrix<kTransposed>(wanted, rows);
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 4; ++i) tally.expect_equal(results[first + lane].d[i], wanted[lane][i]);
    }
  }
  session.judge(name, "the emulation's bits, from rows in any order", tally);
}

void check_cp_async(Session& session) {
  const char* name = "cp_async, cp_async_commit_group, cp_async_wait_group";
  if (!session.can_run(kCpAsync, name)) return;
  Threads threads = random_threads(session);
  for (Registers& thread : threads) {
    for (uint32_t& bytes : thread.b) bytes = 2 * session.random.between(0, 8);
  }
  const Threads results = session.hardware.run(kCpAsync, threads);
  Tally tally;
  for (size_t t = 0; t < threads.size(); ++t) {
    Registers wanted = threads[t];
    emulated::cp_async(wanted.d, threads[t].a, static_cast<int>(threads[t].b[0]));
    emulated::cp_async(wanted.a, threads[t ^ 1].a, static_cast<int>(threads[t ^ 1].b[1]));
    for (int i = 0; i < 4; ++i) {
      tally.expect_equal(results[t].d[i], wanted.d[i]);
      tally.expect_equal(results[t].a[i], wanted.a[i]);
    }
  }
  session.judge(name, "the emulation's bits, for 0 to 16 bytes in two groups", tally);
}

}  // namespace

void check_conversions(Session& session) {
  const Words near_f16 = floats_to_round(session, emulated::f16_to_float);
  const Words near_bf16 = floats_to_round(session, emulated::bf16_to_float);
  check_widening(session);
  check_narrowing(session, kFloatToF16, "float_to_f16", near_f16, emulated::float_to_f16);
  check_narrowing(session, kFloatsToF16x2, "floats_to_f16x2", near_f16, emulated::float_to_f16);
  check_narrowing(session, kFloatToBf16, "float_to_bf16", near_bf16, emulated::float_to_bf16);
  check_narrowing(session, kFloatsToBf16x2, "floats_to_bf16x2", near_bf16, emulated::float_to_bf16);
  check_fp8_narrowing(session, near_bf16);
  check_paired_fma<emulated::Element::kF16>(session, kFmaF16x2, "fma_f16x2");
  check_paired_fma<emulated::Element::kBF16>(session, kFmaBf16x2, "fma_bf16x2");
  check_exp2(session);
}

void check_movements(Session& session) {
  check_shuffle(session);
  check_ldmatrix<false>(session, "ldmatrix");
  check_ldmatrix<true>(session, "ldmatrix_transposed");
  check_cp_async(session);
}

}  // namespace tenon::kit

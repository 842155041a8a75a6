// The matrix instructions: against the emulation, and against themselves on inputs that must not matter.

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "backend/emulation/instructions.h"
#include "checks.h"

namespace tenon::kit {
namespace {

using emulation::bits_of;
using emulation::Element;
using emulation::float_of;
using emulation::kLanes;
using emulation::Lanes;

constexpr int kRows = 16;
constexpr int kColumns = 8;
constexpr int kMostDepth = 16;
constexpr int kBlockWarps = kBlockThreads / kLanes;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNotFinite[] = {kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN()};

// One warp's c += a b. The factors are rounded to 16 bits on their way into registers.
struct Case {
  float a[kRows][kMostDepth];
  float b[kMostDepth][kColumns];
  float c[kRows][kColumns];
};
using Cases = std::vector<Case>;

template <size_t kHeight, size_t kWidth>
void fill(float (&matrix)[kHeight][kWidth], const std::function<float()>& value) {
  for (auto& row : matrix) std::ranges::generate(row, value);
}

void for_each_sum(const std::function<void(int, int)>& visit) {
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) visit(row, column);
  }
}

template <Element kElement, int kDepth>
Threads emulated_products(Threads threads) {
  constexpr int kWords = kDepth / 4 / emulation::kPacked<kElement>;
  for (size_t first = 0; first < threads.size(); first += kLanes) {
    Lanes<uint32_t, 2 * kWords> a{};
    Lanes<uint32_t, kWords> b{};
    Lanes<float, 4> d{};
    for (int lane = 0; lane < kLanes; ++lane) {
      std::copy_n(threads[first + lane].a, 2 * kWords, a[lane].begin());
      std::copy_n(threads[first + lane].b, kWords, b[lane].begin());
      std::ranges::transform(threads[first + lane].d, d[lane].begin(), float_of);
    }
    emulation::mma<kElement, kDepth>(d, a, b);
    for (int lane = 0; lane < kLanes; ++lane)
      std::ranges::transform(d[lane], threads[first + lane].d, bits_of);
  }
  return threads;
}

template <Element kElement, int kDepth>
class Checks {
 public:
  Checks(Session& session, Instruction instruction, const char* name)
      : session_(session), random_(session.random), instruction_(instruction), name_(name) {}

  void run() {
    if (!session_.can_run(instruction_, name_)) return;
    session_.judge(name_, "the emulation's values, where every partial sum is exact",
                   against_emulation(instruction_, exact_cases()));
    session_.judge(name_, "the emulation's infinities and NaNs",
                   against_emulation(instruction_, cases_with_infinities()));
    session_.judge(name_, "within rounding of the emulation", within_rounding());
    session_.judge(name_, "a sum's bits depend on neither its place nor its neighbours", moved(false));
    session_.judge(name_, "NaN in other rows and columns stays there", moved(true));
    session_.judge(name_, "a zero factor hides any finite one", masked());
    session_.judge(name_, "products that are all zero leave a sum's bits alone", all_masked());
  }

  void compare_with(Instruction wgmma, const char* name) {
    if (!session_.can_run(wgmma, name)) return;
    const auto sharing_b = [](Cases cases) {
      for (size_t i = 0; i < cases.size(); ++i) {
        if (i % kBlockWarps != 0) std::memcpy(cases[i].b, cases[i - 1].b, sizeof cases[i].b);
      }
      return cases;
    };
    session_.judge(name, "the emulation's values, where every partial sum is exact",
                   against_emulation(wgmma, sharing_b(generate([&](Case& made) { integers(made, 0, 0); }))));
    const Cases cases = sharing_b(random_cases());
    session_.judge(name, "the bits of mma.sync",
                   equal_bits(multiply(wgmma, cases), multiply(instruction_, cases)));
  }

 private:
  static constexpr bool kIsF16 = kElement == Element::kF16;
  static constexpr float kLargest = kIsF16 ? 65504.0F : 0x1.fep127F;

  static uint32_t narrow(float x) {
    return kIsF16 ? emulation::float_to_f16(x) : emulation::float_to_bf16(x);
  }

  static Threads to_threads(const Cases& cases) {
    Threads threads(cases.size() * kLanes);
    for (size_t t = 0; t < threads.size(); ++t) {
      const Case& given = cases[t / kLanes];
      const int lane = static_cast<int>(t % kLanes);
      const auto at = [](const auto& matrix, emulation::Place place) {
        return matrix[place.row][place.column];
      };
      for (int i = 0; i < kDepth / 2; ++i) {
        threads[t].a[i / 2] |= narrow(at(given.a, emulation::place_in_a(lane, i))) << i % 2 * 16;
      }
      for (int i = 0; i < kDepth / 4; ++i) {
        threads[t].b[i / 2] |= narrow(at(given.b, emulation::place_in_b(lane, i))) << i % 2 * 16;
      }
      for (int i = 0; i < 4; ++i) threads[t].d[i] = bits_of(at(given.c, emulation::place_in_c(lane, i)));
    }
    return threads;
  }

  static Cases with_sums(Cases cases, const Threads& threads) {
    for (size_t t = 0; t < threads.size(); ++t) {
      for (int i = 0; i < 4; ++i) {
        const auto [row, column] = emulation::place_in_c(static_cast<int>(t % kLanes), i);
        cases[t / kLanes].c[row][column] = float_of(threads[t].d[i]);
      }
    }
    return cases;
  }

  Cases multiply(Instruction instruction, const Cases& cases) {
    return with_sums(cases, session_.hardware.run(instruction, to_threads(cases)));
  }

  static Cases emulate(const Cases& cases) {
    return with_sums(cases, emulated_products<kElement, kDepth>(to_threads(cases)));
  }

  Cases generate(const std::function<void(Case&)>& make) {
    Cases cases(session_.blocks * kBlockWarps);
    for (Case& made : cases) make(made);
    return cases;
  }

  // Of either sign, with random digits, from 2^-spread to 2^(spread + 1).
  float random_float(int spread) {
    return std::ldexp(float_of((random_.bits() & 0x807fffff) | bits_of(1.0F)),
                      random_.between(-spread, spread));
  }

  // Terms of unlike sizes show how a sum is aligned and rounded.
  Cases random_cases() {
    return generate([&](Case& made) {
      const int spread = random_.between(0, 12);
      fill(made.a, [&] { return random_float(spread); });
      fill(made.b, [&] { return random_float(spread); });
      fill(made.c, [&] { return random_float(2 * spread); });
    });
  }

  void integers(Case& made, int a_exponent, int b_exponent) {
    const auto multiples = [&](int most, int exponent) {
      return [=, this] { return std::ldexp(static_cast<float>(random_.between(-most, most)), exponent); };
    };
    fill(made.a, multiples(8, a_exponent));
    fill(made.b, multiples(8, b_exponent));
    fill(made.c, multiples(1024, a_exponent + b_exponent));
  }

  // Small integers at many scales, fp16's denormals among them; or one product with all its digits.
  Cases exact_cases() {
    return generate([&](Case& made) {
      if (random_.between(0, 3) > 0) {
        const auto exponent = [&] { return kIsF16 ? random_.between(-24, 12) : random_.between(-50, 50); };
        const int a_exponent = exponent();
        return integers(made, a_exponent, exponent());
      }
      for (auto& row : made.a) row[random_.between(0, kDepth - 1)] = random_float(12);
      fill(made.b, [&] { return random_float(12); });
    });
  }

  float not_finite() { return kNotFinite[random_.between(0, 2)]; }

  Cases cases_with_infinities() {
    return generate([&](Case& made) {
      integers(made, 0, 0);
      const auto spoil = [&](auto& matrix, int height, int width) {
        auto& row = matrix[random_.between(0, height - 1)];
        const float value = not_finite();
        row[random_.between(0, width - 1)] = value;
      };
      spoil(made.a, kRows, kDepth);
      spoil(made.b, kDepth, kColumns);
      spoil(made.c, kRows, kColumns);
    });
  }

  static Tally compare(const Cases& got, const Cases& wanted,
                       const std::function<bool(float, float, size_t, int, int)>& is_right) {
    Tally tally;
    for (size_t i = 0; i < got.size(); ++i) {
      for_each_sum([&](int row, int column) {
        const float x = got[i].c[row][column];
        const float y = wanted[i].c[row][column];
        tally.count(is_right(x, y, i, row, column), bits_of(x), bits_of(y));
      });
    }
    return tally;
  }

  static Tally equal_bits(const Cases& got, const Cases& wanted) {
    return compare(got, wanted, [](float x, float y, auto...) { return bits_of(x) == bits_of(y); });
  }

  // The ISA fixes neither the sign of a zero sum nor the bits of a NaN.
  Tally against_emulation(Instruction instruction, const Cases& cases) {
    return compare(multiply(instruction, cases), emulate(cases),
                   [](float x, float y, auto...) { return x == y || (std::isnan(x) && std::isnan(y)); });
  }

  // A tensor core may truncate every term at the last place of the largest, and the emulation rounds each
  // sum.
  Tally within_rounding() {
    const Cases cases = random_cases();
    Cases sizes = cases;
    const auto strip_signs = [](auto& matrix) {
      for (auto& row : matrix) std::ranges::transform(row, row, [](float x) { return std::abs(x); });
    };
    for (Case& size : sizes) {
      strip_signs(size.a);
      strip_signs(size.b);
      strip_signs(size.c);
    }
    sizes = emulate(sizes);
    return compare(multiply(instruction_, cases), emulate(cases),
                   [&](float x, float y, size_t i, int r, int c) {
                     return std::abs(x - y) <= (kDepth + 1) * 0x1p-22F * sizes[i].c[r][c];
                   });
  }

  template <size_t kCount>
  std::array<int, kCount> shuffled() {
    std::array<int, kCount> order{};
    std::iota(order.begin(), order.end(), 0);
    for (int i = kCount - 1; i > 0; --i) std::swap(order[i], order[random_.between(0, i)]);
    return order;
  }

  // Half of the rows and half of the columns move to random places in another warp's matrices.
  Tally moved(bool among_nans) {
    const Cases cases = random_cases();
    Cases others = random_cases();
    std::vector<std::pair<std::array<int, kRows>, std::array<int, kColumns>>> places;
    const auto other_of = [&](size_t i) { return (i + 1) % cases.size(); };
    for (size_t i = 0; i < cases.size(); ++i) {
      const auto& [rows, columns] = places.emplace_back(shuffled<kRows>(), shuffled<kColumns>());
      Case& other = others[other_of(i)];
      if (among_nans) {
        fill(other.a, [&] { return not_finite(); });
        fill(other.b, [&] { return not_finite(); });
        fill(other.c, [&] { return not_finite(); });
      }
      for (int r = 0; r < kRows / 2; ++r) {
        std::ranges::copy(cases[i].a[r], other.a[rows[r]]);
        for (int c = 0; c < kColumns / 2; ++c) other.c[rows[r]][columns[c]] = cases[i].c[r][c];
      }
      for (int c = 0; c < kColumns / 2; ++c) {
        for (int k = 0; k < kDepth; ++k) other.b[k][columns[c]] = cases[i].b[k][c];
      }
    }
    const Cases before = multiply(instruction_, cases);
    const Cases after = multiply(instruction_, others);
    Tally tally;
    for (size_t i = 0; i < cases.size(); ++i) {
      const auto& [rows, columns] = places[i];
      for (int r = 0; r < kRows / 2; ++r) {
        for (int c = 0; c < kColumns / 2; ++c) {
          tally.expect_equal(bits_of(after[other_of(i)].c[rows[r]][columns[c]]), bits_of(before[i].c[r][c]));
        }
      }
    }
    return tally;
  }

  // Zeros one factor of the terms at depth k, and gives the other any finite value if `hides`, or else zero.
  void mask(Case& given, int k, bool zeros_a, bool hides) {
    const auto hidden = [&] {
      const float extreme = random_.between(0, 1) == 0 ? kLargest : -kLargest;
      return !hides ? 0 : random_.between(0, 3) == 0 ? extreme : random_float(kIsF16 ? 14 : 126);
    };
    for (auto& row : given.a) row[k] = zeros_a ? 0 : hidden();
    for (float& value : given.b[k]) value = zeros_a ? hidden() : 0;
  }

  // Attention multiplies whatever the cache holds beyond a sequence's end by zero.
  Tally masked() {
    Cases blank = random_cases();
    Cases littered = blank;
    for (size_t i = 0; i < blank.size(); ++i) {
      for (int k = 0; k < kDepth; ++k) {
        if (random_.between(0, 1) == 0) continue;
        mask(blank[i], k, i % 2 == 0, false);
        mask(littered[i], k, i % 2 == 0, true);
      }
    }
    return equal_bits(multiply(instruction_, littered), multiply(instruction_, blank));
  }

  // One row skips a tile that another, in a different batch, goes through fully masked.
  Tally all_masked() {
    const Cases cases = generate([&](Case& made) {
      const bool zeros_a = random_.between(0, 1) == 0;
      for (int k = 0; k < kDepth; ++k) mask(made, k, zeros_a, true);
      fill(made.c, [&] { return random_.between(0, 7) == 0 ? 0 : random_float(100); });
    });
    return equal_bits(multiply(instruction_, cases), cases);
  }

  Session& session_;
  Random& random_;
  Instruction instruction_;
  const char* name_;
};

// The tensor cores keep fewer bits of these sums than the emulation does, so the factors are from 1/2 to 2.
void check_fp8_product(Session& session) {
  const char* name = "mma_m16n8k32_e4m3";
  if (!session.can_run(Instruction::kMmaK32E4m3, name)) return;
  Threads threads(session.blocks * kBlockThreads);
  const auto four_codes = [&] { return (session.random.bits() & 0x8e8e8e8e) | 0x30303030; };
  for (Registers& thread : threads) {
    std::ranges::generate(thread.a, four_codes);
    std::ranges::generate(thread.b, four_codes);
  }
  const Threads results = session.hardware.run(Instruction::kMmaK32E4m3, threads);
  const Threads wanted = emulated_products<Element::kE4M3, 32>(threads);
  Tally tally;
  for (size_t i = 0; i < 4 * threads.size(); ++i) {
    const uint32_t got = results[i / 4].d[i % 4];
    tally.count(float_of(got) == float_of(wanted[i / 4].d[i % 4]), got, wanted[i / 4].d[i % 4]);
  }
  session.judge(name, "the emulation's values, where every partial sum is exact", tally);
}

}  // namespace

void check_products(Session& session) {
  check_fp8_product(session);
  Checks<Element::kF16, 8>(session, Instruction::kMmaK8F16, "mma_m16n8k8_f16").run();
  Checks<Element::kF16, 16> f16(session, Instruction::kMmaK16F16, "mma_m16n8k16_f16");
  Checks<Element::kBF16, 16> bf16(session, Instruction::kMmaK16Bf16, "mma_m16n8k16_bf16");
  f16.run();
  bf16.run();
  f16.compare_with(Instruction::kWgmmaF16, "wgmma m64n8k16 f16");
  bf16.compare_with(Instruction::kWgmmaBf16, "wgmma m64n8k16 bf16");
}

}  // namespace tenon::kit

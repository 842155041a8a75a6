// Compares the emulation's layouts, and the kernels' descriptors, with CuTe's. It runs on the host, and
// prints each comparison with its number of values and of differences.

#include <cstdint>
#include <cstdio>

// Stands for shared memory, whose addresses CuTe can otherwise find only on a device.
alignas(1024) static char shared[1 << 16];
#define CUTE_CVTA_GENERIC_TO_SHARED_ACTIVATED 1
static size_t __cvta_generic_to_shared(const void* pointer) {
  return static_cast<const char*>(pointer) - shared;
}

#include <cute/tensor.hpp>

#include "backend/cuda/hopper/descriptors.h"
#include "layouts.h"

namespace {

using namespace cute;
namespace emulation = tenon::emulation;
namespace hopper = tenon::gpu::hopper;
using GMMA::Major;

class Comparison {
 public:
  explicit Comparison(const char* name) : name_(name) {}
  ~Comparison() { std::printf("%s: %d %d\n", name_, values_, differences_); }

  void expect_equal(int64_t ours, int64_t theirs) {
    ++values_;
    differences_ += ours != theirs;
  }

 private:
  const char* name_;
  int values_ = 0;
  int differences_ = 0;
};

template <int kBits>
void compare_swizzle(const char* name) {
  Comparison comparison(name);
  for (uint32_t address = 0; address < 4096; ++address)
    comparison.expect_equal(emulation::swizzle(address, 16 << kBits), Swizzle<kBits, 4, 3>{}(address));
}

// Every slice of 32 bytes of a tile of 128 lines.
template <typename Element, typename Atom>
void compare_lines(const char* name, bool is_the_kernels) {
  constexpr int kSlice = hopper::kSliceBytes / sizeof(Element);
  constexpr int kLine = hopper::kLineBytes / sizeof(Element);
  const auto tile =
      make_tensor(make_smem_ptr<Element>(shared), tile_to_shape(Atom{}, Shape<_128, Int<kLine>>{}));
  Comparison comparison(name);
  for (int k = 0; k < kLine / kSlice; ++k) {
    const auto slice = local_tile(tile, Shape<_128, Int<kSlice>>{}, make_coord(0, k));
    const uint64_t bits = GMMA::make_gmma_desc<Major::K>(slice);
    if (is_the_kernels)
      comparison.expect_equal(hopper::further(hopper::descriptor_of(0), k * hopper::kSliceBytes), bits);
    for (int row = 0; row < 128; ++row) {
      for (int piece = 0; piece < 2; ++piece) {
        comparison.expect_equal(emulation::Descriptor(bits).piece_of_inputs(row, piece),
                                __cvta_generic_to_shared(&slice(row, piece * kSlice / 2)));
      }
    }
  }
}

// Attention's values: 128 keys of 128 dimensions, as two chunks of lines.
void compare_transposed() {
  constexpr int kChunkBytes = 128 * hopper::kLineBytes;
  const auto layout =
      tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>{}, Shape<_128, _128>{}, Step<_2, _1>{});
  const auto tile = make_tensor(make_smem_ptr<half_t>(shared), layout);
  Comparison comparison("transposed, 128-byte swizzle");
  for (int k = 0; k < 8; ++k) {
    const auto slice = local_tile(tile, Shape<_128, _16>{}, make_coord(0, k));
    const uint64_t bits = GMMA::make_gmma_desc<Major::MN>(slice);
    comparison.expect_equal(
        hopper::further(hopper::descriptor_of(0, kChunkBytes), k * 16 * hopper::kLineBytes), bits);
    for (int input = 0; input < 16; ++input) {
      for (int piece = 0; piece < 16; ++piece) {
        comparison.expect_equal(emulation::Descriptor(bits).piece_of_columns(input, piece),
                                __cvta_generic_to_shared(&slice(8 * piece, input)));
      }
    }
  }
}

// CuTe's layout takes a thread and the index of a value to a place in a column-major matrix.
template <typename Layout, typename PlaceOf>
void compare_registers(const char* name, int height, const PlaceOf& place_of) {
  Comparison comparison(name);
  for (int thread = 0; thread < size<0>(Layout{}); ++thread) {
    for (int i = 0; i < size<1>(Layout{}); ++i) {
      const auto [row, column] = place_of(thread % emulation::kLanes, i);
      comparison.expect_equal(thread / emulation::kLanes * emulation::kWarpRows + row + column * height,
                              Layout{}(thread, i));
    }
  }
}

}  // namespace

int main() {
  compare_swizzle<1>("32-byte swizzle");
  compare_swizzle<2>("64-byte swizzle");
  compare_swizzle<3>("128-byte swizzle");
  compare_lines<half_t, GMMA::Layout_K_INTER_Atom<half_t>>("halves, no swizzle", false);
  compare_lines<half_t, GMMA::Layout_K_SW64_Atom<half_t>>("halves, 64-byte swizzle", false);
  compare_lines<half_t, GMMA::Layout_K_SW128_Atom<half_t>>("halves, 128-byte swizzle", true);
  compare_lines<float_e4m3_t, GMMA::Layout_K_SW128_Atom<float_e4m3_t>>("FP8, 128-byte swizzle", true);
  compare_transposed();

  const auto in_a = [](int packed) {
    return [=](int lane, int i) { return emulation::place_in_a(lane, i, packed); };
  };
  compare_registers<GMMA::CLayout_64xN<192>>("wgmma's sums", 64, emulation::place_in_d);
  compare_registers<GMMA::ALayout_64x16>("wgmma's halves", 64, in_a(2));
  compare_registers<GMMA::ALayout_64x32>("wgmma's FP8", 64, in_a(4));
  using Fp8Mma = MMA_Traits<SM89_16x8x32_F32E4M3E4M3F32_TN>;
  compare_registers<Fp8Mma::ALayout>("mma's left FP8", 16, in_a(4));
  compare_registers<Fp8Mma::BLayout>("mma's right FP8", 8, [](int lane, int i) {
    const auto [input, column] = emulation::place_in_b(lane, i, 4);
    return emulation::Place{column, input};
  });
}

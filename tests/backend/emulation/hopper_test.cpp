// As emulation_test.cpp, for Hopper. This file's kernels report their accesses, as those of cuda/hopper do.

#include <backend/cuda/hopper/ptx.cuh>
#include <cstdlib>
#include <numeric>
#include <random>

#include "backend/cuda/half.cuh"
#include "backend/cuda/hopper/descriptors.h"
#include "launches.h"

namespace tenon::gpu {
namespace {

using hopper::descriptor_of;
using hopper::further;
using hopper::kLineBytes;
using hopper::kSliceBytes;

constexpr HalfType kF16 = HalfType::kF16;
constexpr unsigned kGroup = 128;

int thread() { return static_cast<int>(threadIdx.x); }
int lane() { return thread() % 32; }
int warp() { return thread() / 32; }
int block() { return static_cast<int>(blockIdx.x); }

uint32_t barrier_at(int index) { return ptx::shared_address(ptx::shared_memory()) + 8 * index; }
uint32_t first_line() { return (barrier_at(16) + 1023) & ~1023U; }

template <typename T>
T* pointer_to(uint32_t address) {
  return reinterpret_cast<T*>(ptx::shared_memory() + (address - barrier_at(0)));
}

void wait_at(uint32_t barrier, int parity) {
  while (!ptx::barrier_try_wait(barrier, parity)) {
  }
}

Half* halves(size_t count) { return reinterpret_cast<Half*>(words(count / 2)); }

struct Tensor {
  void* data = nullptr;
  std::vector<cuuint64_t> sizes;
  std::vector<cuuint64_t> strides;
  std::vector<cuuint32_t> box;
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT16;
};

CUresult encode(CUtensorMap& map, const Tensor& tensor) {
  void* function = nullptr;
  EXPECT_EQ(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault),
            cudaSuccess);
  const cuuint32_t steps[] = {1, 1, 1};
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      &map, tensor.type, static_cast<cuuint32_t>(tensor.sizes.size()), tensor.data, tensor.sizes.data(),
      tensor.strides.data(), tensor.box.data(), steps, CU_TENSOR_MAP_INTERLEAVE_NONE, tensor.swizzle,
      CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

CUtensorMap map_of(const Tensor& tensor) {
  CUtensorMap map{};
  EXPECT_EQ(encode(map, tensor), CUDA_SUCCESS);
  return map;
}

// With boxes of whole swizzled lines.
CUtensorMap map_of_rows(void* data, size_t width, size_t rows, cuuint32_t box_rows) {
  return map_of({data, {width, rows}, {2 * width}, {kDepth, box_rows}, CU_TENSOR_MAP_SWIZZLE_128B});
}

// The settings are read once, so each needs a process of its own.
#define EXPECT_TRUE_WITH(name, value, condition)  \
  GTEST_FLAG_SET(death_test_style, "threadsafe"); \
  EXPECT_EXIT((::setenv(name, value, 1), std::_Exit((condition) ? 0 : 1)), testing::ExitedWithCode(0), "")

// A product with every kind of wait and fence, of which it can leave out one.
namespace pipeline {

constexpr int kStages = 2;
constexpr int kSteps = 3;
constexpr int kTiles = 2;
constexpr int kRows = 16;      // of a tile
constexpr int kChannels = 64;  // of each of the two blocks
constexpr int kInputs = kSteps * kDepth;
constexpr int kStageBytes = (kChannels + kRows) * kLineBytes;

enum Part {
  kNothing,
  kInitFence,
  kFirstClusterBarrier,
  kWaitUntilEmptied,
  kWaitUntilFilled,
  kExpectation,
  kRelease,
  kWgmmaFence,
  kWgmmaCommit,
  kWaitBeforeRelease,
  kLastWgmmaWait,
  kWaitBeforeStaging,
  kBarrierBeforeStaging,
  kSharedFence,
  kBarrierBeforeStore,
  kLastStoreWait,
  kLastClusterBarrier,
  kGivingUpRegisters,
};

struct Product {
  bool has(Part part) const { return part != missing; }

  CUtensorMap weights;
  CUtensorMap in;
  CUtensorMap out;
  uint32_t* gave_up;
  Part missing;
};

class Ring {
 public:
  explicit Ring(const Product& p) : p_(p) {}

  uint32_t stage() const { return first_line() + count_ % kStages * kStageBytes; }
  uint32_t filled() const { return barrier_at(count_ % kStages); }
  uint32_t emptied() const { return barrier_at(kStages + count_ % kStages); }
  void advance() { ++count_; }
  bool wait_until_filled() { return !p_.has(kWaitUntilFilled) || wait(filled(), count_ / kStages % 2); }
  bool wait_until_emptied() {
    return !p_.has(kWaitUntilEmptied) || wait(emptied(), 1 - count_ / kStages % 2);
  }

  void release(uint32_t barrier) const {
    if (thread() >= 2 || has_given_up_ || !p_.has(kRelease)) return;
    ptx::barrier_arrive_in_cluster(ptx::in_block(barrier, thread()));
  }

 private:
  bool wait(uint32_t barrier, int parity) {
    const uint64_t start = ptx::nanoseconds();
    while (!has_given_up_ && !ptx::barrier_try_wait(barrier, parity)) {
      if ((ptx::nanoseconds() - start) >> 20 > 250) *p_.gave_up = has_given_up_ = true;
    }
    return !has_given_up_;
  }

  const Product& p_;
  int count_ = 0;
  bool has_given_up_ = false;
};

void feed(const Product& p) {
  Ring ring(p);
  for (int i = 0; i < kTiles * kSteps && ring.wait_until_emptied(); ++i, ring.advance()) {
    const int x = i % kSteps * kDepth;
    const int skipped = block() * kRows / 2;
    p.has(kExpectation) ? ptx::barrier_expect(ring.filled(), kStageBytes)
                        : ptx::barrier_arrive(ring.filled());
    ptx::load_box(ring.stage(), p.weights, ring.filled(), x, block() * kChannels);
    ptx::multicast_box(ring.stage() + (kChannels + skipped) * kLineBytes, p.in, ring.filled(), x,
                       i / kSteps * kRows + skipped, 0b11);
  }
}

void sum(const Product& p, Ring& ring, float (&sums)[kRows / 2]) {
  uint32_t previous = 0;
  for (int step = 0; step < kSteps; ++step, ring.advance()) {
    ring.wait_until_filled();
    if (p.has(kWgmmaFence)) ptx::wgmma_fence();
    for (int slice = 0; slice < kLineBytes; slice += kSliceBytes) {
      ptx::wgmma<kF16>(sums, descriptor_of(ring.stage() + slice),
                       descriptor_of(ring.stage() + kChannels * kLineBytes + slice), step + slice);
    }
    if (p.has(kWgmmaCommit)) ptx::wgmma_commit();
    if (p.has(kWaitBeforeRelease)) ptx::wgmma_wait<1>();
    if (step > 0) ring.release(previous);
    previous = ring.emptied();
  }
  if (p.has(kLastWgmmaWait)) ptx::wgmma_wait<0>();
  ring.release(previous);
}

void store(const Product& p, const float (&sums)[kRows / 2], int tile) {
  const uint32_t staging = first_line() + kStages * kStageBytes;
  if (thread() == 0 && p.has(kWaitBeforeStaging)) ptx::wait_for_stores_to_read();
  if (p.has(kBarrierBeforeStaging)) ptx::sync_threads(1, kGroup);
  uint32_t pairs[4];
  for (int i = 0; i < 4; ++i) pairs[i] = ptx::floats_to_f16x2(sums[2 * i], sums[2 * i + 1]);
  const int row = lane() / 16 * 8 + lane() % 8;
  ptx::stmatrix_transposed(pointer_to<Half>(staging) + swizzled(row, warp() * 16 + lane() / 8 % 2 * 8),
                           pairs);
  if (p.has(kSharedFence)) ptx::fence_shared_for_async();
  if (p.has(kBarrierBeforeStore)) ptx::sync_threads(1, kGroup);
  if (thread() == 0) ptx::store_box(p.out, staging, block() * kChannels, tile * kRows);
}

__global__ void multiply(const Product p) {
  if (thread() == 0) {
    for (int i = 0; i < 2 * kStages; ++i) ptx::barrier_init(barrier_at(i), i < kStages ? 1 : 2);
    if (p.has(kInitFence)) ptx::fence_barrier_init();
  }
  p.has(kFirstClusterBarrier) ? ptx::sync_cluster() : __syncthreads();
  if (threadIdx.x >= kGroup) {
    if (p.has(kGivingUpRegisters)) ptx::give_up_registers<40>();
    if (threadIdx.x == kGroup) feed(p);
    // The rest return, and then two warpgroups have nothing to do.
    if (threadIdx.x != kGroup) return;
  } else {
    ptx::take_registers<232>();
    Ring ring(p);
    for (int tile = 0; tile < kTiles; ++tile) {
      float sums[kRows / 2];
      sum(p, ring, sums);
      store(p, sums, tile);
    }
    if (p.has(kLastStoreWait)) ptx::wait_for_stores_to_read();
  }
  if (p.has(kLastClusterBarrier)) ptx::sync_cluster();
}

// Small whole numbers, whose sums are exact. The last row is outside the tensors.
class Trial {
 public:
  Trial() {
    std::mt19937 random(1);
    const auto number = [&] { return ptx::float_to_f16(static_cast<float>(random() % 7) - 3); };
    std::generate_n(weights_, 2 * kChannels * kInputs, number);
    std::generate_n(in_, kAllRows * kInputs, number);
  }

  bool gave_up() const { return *gave_up_ != 0; }

  bool is_right(Part missing = kNothing) const {
    *gave_up_ = 0;
    std::fill_n(out_, (kAllRows + 1) * 2 * kChannels, 1);
    run_as({.blocks = 2, .threads = 3 * kGroup, .cluster = 2}, multiply,
           {map_of_rows(weights_, kInputs, 2 * kChannels, kChannels),
            map_of_rows(in_, kInputs, kAllRows, kRows / 2), map_of_rows(out_, 2 * kChannels, kAllRows, kRows),
            gave_up_, missing});
    return std::ranges::equal(expected(), std::span(out_, expected().size()));
  }

 private:
  static constexpr int kAllRows = kTiles * kRows - 1;

  const std::vector<Half>& expected() const {
    for (int i = static_cast<int>(expected_.size()); i < kAllRows * 2 * kChannels; ++i) {
      float sum = 0;
      for (int k = 0; k < kInputs; ++k) {
        sum += ptx::f16_to_float(in_[i / (2 * kChannels) * kInputs + k]) *
               ptx::f16_to_float(weights_[i % (2 * kChannels) * kInputs + k]);
      }
      expected_.push_back(ptx::float_to_f16(sum));
    }
    expected_.resize((kAllRows + 1) * 2 * kChannels, 1);
    return expected_;
  }

  Half* weights_ = halves(2 * kChannels * kInputs);
  Half* in_ = halves(kAllRows * kInputs);
  Half* out_ = halves((kAllRows + 1) * 2 * kChannels);
  uint32_t* gave_up_ = words(1);
  mutable std::vector<Half> expected_;
};

TEST(EmulatedPipeline, GivesTheProductInAnyOrder) {
  const Trial trial;
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(trial.is_right());
}

TEST(EmulatedPipeline, AbortsWithoutAnyOneWaitOrFence) {
  const std::pair<Part, const char*> mistakes[] = {
      {kInitFence, "before fence_barrier_init"},
      {kFirstClusterBarrier, "may not have started"},
      {kWaitUntilEmptied, "too many arrivals|a load .* races with"},
      {kWaitUntilFilled, "wgmma .* races with a write by a load|too many arrivals"},
      {kExpectation, "more bytes than are expected|too many arrivals|races with|deadlock"},
      {kRelease, "deadlock.*waits for parity 0"},
      {kWgmmaFence, "no wgmma_fence"},
      {kWgmmaCommit, "no wgmma_commit"},
      {kWaitBeforeRelease, "races with"},
      {kLastWgmmaWait, "races with|wgmma is pending|were written before"},
      {kWaitBeforeStaging, "a store .* races with a write"},
      {kBarrierBeforeStaging, "stmatrix .* races with a read|a store .* races with a write"},
      {kSharedFence, "no fence_shared_for_async"},
      {kBarrierBeforeStore, "a store .* races with a write"},
      {kLastStoreWait, "a store has yet to read"},
      {kLastClusterBarrier, "has ended|may have ended"},
      {kGivingUpRegisters, "deadlock.*register file"}};
  const Trial trial;
  for (const auto& [missing, message] : mistakes) EXPECT_DEATH(trial.is_right(missing), message) << missing;
}

TEST(EmulatedPipeline, ThreadsCanGiveUpOnALostCopy) {
  const auto gives_up = [] {
    const Trial trial;
    return !trial.is_right() && trial.gave_up();
  };
  EXPECT_TRUE_WITH("TENON_EMULATED_LOST_COPIES", "24,8", gives_up());
  EXPECT_TRUE_WITH("TENON_EMULATED_LOST_COPIES", "24", Trial().is_right());
}

TEST(EmulatedPipeline, WgmmaOfOneWidthCanBeWrong) {
  EXPECT_TRUE_WITH("TENON_EMULATED_WRONG_WGMMA", "8,16", !Trial().is_right());
  EXPECT_TRUE_WITH("TENON_EMULATED_WRONG_WGMMA", "8", Trial().is_right());
}

}  // namespace pipeline

struct Mapped {
  CUtensorMap map;
  uint32_t* data = nullptr;
  int variant = 0;
};

// One thread's load of a box at the map's corner.
void load_and_wait(const CUtensorMap& map, int bytes, int x = 0, uint32_t to = first_line()) {
  ptx::barrier_init(barrier_at(0), 1);
  ptx::fence_barrier_init();
  ptx::barrier_expect(barrier_at(0), bytes);
  ptx::load_box(to, map, barrier_at(0), x, 0);
  wait_at(barrier_at(0), 0);
}

// Its box is its one row of four words.
Mapped mapped_words(int variant = 0) {
  uint32_t* data = words(8);
  return {map_of({data, {8, 1}, {16}, {8, 1}}), data, variant};
}

constexpr Shape kOneThread{.threads = 1};

TEST(EmulatedBarrier, MustBeInitialisedForThoseWhoUseIt) {
  const auto kernel = [](Words op) {
    if (thread() == 0 && op.variant > 0) ptx::barrier_init(barrier_at(0), 1);
    if (op.variant != 1) __syncthreads();
    if (thread() == 32) ptx::barrier_arrive(barrier_at(0));
    if (thread() == 0) wait_at(barrier_at(0), 0);
  };
  run(kernel, {nullptr, 2}, 64);
  EXPECT_DEATH(run(kernel, {nullptr, 0}, 64), "before it is initialised");
  EXPECT_DEATH(run(kernel, {nullptr, 1}, 64), "before it is initialised|no barrier since it was initialised");
}

TEST(EmulatedBarrier, CountsArrivalsAndKeepsItsBytes) {
  const auto kernel = [](Words op) {
    ptx::barrier_init(barrier_at(0), 1);
    for (int phase = 0; phase < 2; ++phase) {
      ptx::barrier_arrive(barrier_at(0));
      if (op.variant != 1) wait_at(barrier_at(0), phase);
    }
    *pointer_to<uint32_t>(barrier_at(op.variant == 2 ? 0 : 1)) = 0;
  };
  run(kernel, {}, 1);
  EXPECT_DEATH(run(kernel, {nullptr, 1}, 1), "too many arrivals");
  EXPECT_DEATH(run(kernel, {nullptr, 2}, 1), "touches a barrier");
}

TEST(EmulatedBarrier, LanesKeepTheirOperandsWhileOneWaits) {
  const auto kernel = [](Words op) {
    if (thread() == 0) ptx::barrier_init(barrier_at(0), 1);
    __syncthreads();
    if (thread() == 0) wait_at(barrier_at(0), 0);
    op.data[thread()] = __shfl_sync(~0U, thread(), 5);
    if (thread() == 32) ptx::barrier_arrive(barrier_at(0));
  };
  uint32_t* data = words(64);
  const auto shuffles = [&] {
    run(kernel, {data}, 64);
    return std::count(data, data + 32, 5) == 32 && std::count(data + 32, data + 64, 37) == 32;
  };
  EXPECT_EQ(failures_of(shuffles), 0);
}

TEST(EmulatedBarrier, ANamedOneOrdersWhatItCounts) {
  const auto kernel = [](Words op) {
    if (thread() == 0) *pointer_to<uint32_t>(first_line()) = 7;
    if (warp() == 0) ptx::arrive_threads(1, op.variant);
    if (warp() == 1) ptx::sync_threads(1, op.variant);
    if (thread() == 32) *op.data = *pointer_to<uint32_t>(first_line());
  };
  uint32_t* data = words(1);
  run(kernel, {data, 64}, 96);
  EXPECT_EQ(*data, 7);
  EXPECT_DEATH(run(kernel, {data, 32}, 96), "races with");
  EXPECT_DEATH(run(kernel, {data, 96}, 96), "deadlock.*named barrier");
}

TEST(EmulatedCluster, BlocksReadOneAnotherBetweenBarriers) {
  const auto kernel = [](Words op) {
    ptx::sync_cluster();
    *pointer_to<float>(first_line()) = static_cast<float>(block());
    if (op.variant != 1) ptx::sync_cluster();
    float four[4];
    ptx::load_from_cluster(four, ptx::in_block(first_line(), (block() + 1) % 4));
    op.data[block()] = static_cast<uint32_t>(four[0]);
    if (op.variant != 2) ptx::sync_cluster();
  };
  constexpr Shape kShape{.blocks = 8, .cluster = 4};
  uint32_t* data = words(8);
  run_as<Words>(kShape, kernel, {data});
  EXPECT_EQ(std::vector(data, data + 8), (std::vector<uint32_t>{1, 2, 3, 0, 5, 6, 7, 4}));
  EXPECT_DEATH(run_as<Words>(kShape, kernel, {data, 1}), "races with");
  EXPECT_DEATH(run_as<Words>(kShape, kernel, {data, 2}), "has ended|may have ended");
  EXPECT_EQ(launch_as<Words>({.blocks = 6, .cluster = 4}, stream_on(0), kernel, {}),
            cudaErrorInvalidClusterSize);
}

TEST(EmulatedCopyEngine, MapsFollowTheDriversRules) {
  Half* data = halves(64);
  const Tensor good{data, {64, 4, 2}, {128, 512}, {64, 8, 1}, CU_TENSOR_MAP_SWIZZLE_128B};
  const std::function<void(Tensor&)> mistakes[] = {
      [&](Tensor& tensor) { tensor.data = data + 4; },
      [](Tensor& tensor) { tensor.sizes[2] = 0; },
      [](Tensor& tensor) { tensor.sizes[2] = (uint64_t{1} << 32) + 1; },
      [](Tensor& tensor) { tensor.strides[1] = 520; },
      [](Tensor& tensor) { tensor.strides[1] = uint64_t{1} << 40; },
      [](Tensor& tensor) { tensor.strides[0] = 112; },
      [](Tensor& tensor) { tensor.strides = {512, 128}; },
      [](Tensor& tensor) { tensor.box[1] = 257; },
      [](Tensor& tensor) { tensor.box[0] = 60; },
      [](Tensor& tensor) { tensor.swizzle = CU_TENSOR_MAP_SWIZZLE_64B; }};
  CUtensorMap map{};
  EXPECT_EQ(encode(map, good), CUDA_SUCCESS);
  for (const auto& spoil : mistakes) {
    Tensor tensor = good;
    spoil(tensor);
    EXPECT_EQ(encode(map, tensor), CUDA_ERROR_INVALID_VALUE) << &spoil - mistakes;
  }
}

TEST(EmulatedCopyEngine, ABoxHasZerosOutsideItsTensor) {
  const auto kernel = [](Mapped op) {
    ptx::barrier_init(barrier_at(0), 1);
    ptx::fence_barrier_init();
    ptx::barrier_expect(barrier_at(0), 64);
    ptx::load_box_3d(first_line(), op.map, barrier_at(0), 2, -1, 1, ptx::kEvictFirst);
    wait_at(barrier_at(0), 0);
    for (int i = 0; i < 8; ++i) op.data[i] = pointer_to<uint32_t>(first_line())[2 * i];
  };
  auto* numbers = reinterpret_cast<uint64_t*>(words(48));
  std::iota(numbers, numbers + 24, 100);
  uint32_t* data = words(8);
  const Tensor tensor{.data = numbers,
                      .sizes = {3, 2, 3},
                      .strides = {32, 64},
                      .box = {2, 2, 2},
                      .type = CU_TENSOR_MAP_DATA_TYPE_UINT64};
  run_as<Mapped>(kOneThread, kernel, {map_of(tensor), data});
  EXPECT_EQ(std::vector(data, data + 8), (std::vector<uint32_t>{0, 0, 110, 0, 0, 0, 118, 0}));
}

TEST(EmulatedCopyEngine, BadLoadsAbort) {
  const auto load = [](void (*kernel)(Mapped)) { run_as(kOneThread, kernel, mapped_words()); };
  load([](Mapped op) { load_and_wait(op.map, 16, 8, first_line() + 128); });
  EXPECT_DEATH(load([](Mapped op) { load_and_wait(op.map, 16, 4); }), "misaligned in global memory");
  EXPECT_DEATH(load([](Mapped op) { load_and_wait(op.map, 16, 0, first_line() + 64); }),
               "a box .* misaligned");
  EXPECT_DEATH(load([](Mapped op) { load_and_wait(op.map, 8); }), "more bytes than are expected");
  EXPECT_DEATH(load([](Mapped op) { load_and_wait(op.map, 32); }), "deadlock.*16 of 32 bytes");
  EXPECT_DEATH(load([](Mapped) { load_and_wait({}, 16); }), "never encoded");
  const auto abandon = [](Mapped op) {
    load_and_wait(op.map, 16);
    ptx::load_box(first_line(), op.map, barrier_at(0), 0, 0);
  };
  EXPECT_DEATH(load(abandon), "loads are pending");
}

TEST(EmulatedCopyEngine, SeesGlobalWritesOnlyAfterAFence) {
  const auto kernel = [](Mapped op) {
    if (thread() == 32) op.data[0] = 7;
    if (op.variant != 1) ptx::fence_global_for_async();
    __syncthreads();
    if (thread() != 0) return;
    load_and_wait(op.map, 16);
    op.data[4] = *pointer_to<uint32_t>(first_line());
  };
  const Mapped operands = mapped_words();
  run_as<Mapped>({.threads = 64}, kernel, operands);
  EXPECT_EQ(operands.data[4], 7);
  EXPECT_DEATH(run_as<Mapped>({.threads = 64}, kernel, mapped_words(1)), "no fence_global_for_async");
}

// Fills the first eight lines with cp.async.
void fetch_lines(const uint32_t* from, bool fences = true) {
  if (thread() < 64) ptx::cp_async(pointer_to<Piece>(first_line()) + thread(), from, 0);
  ptx::cp_async_commit_group();
  ptx::cp_async_wait_group<0>();
  if (fences) ptx::fence_shared_for_async();
  __syncthreads();
}

TEST(EmulatedWgmma, NeedsFencesForItsRegistersAndItsMemory) {
  enum { kRight, kLateSums, kLateWords, kSecondChain, kEarlyWrite, kNoFence, kOverwrite, kMisaligned };
  const auto kernel = [](Words op) {
    fetch_lines(op.data, op.variant != kNoFence);
    const uint64_t right = descriptor_of(first_line() + (op.variant == kMisaligned ? kLineBytes : 0));
    float sums[4] = {};
    uint32_t left[4] = {};
    for (int chain = 0; chain < 2; ++chain) {
      if (chain == 0 || op.variant != kSecondChain) ptx::wgmma_fence();
      if (op.variant == kLateSums) sums[3] = 1;
      if (op.variant == kLateWords) left[3] = 1;
      ptx::wgmma<kF16>(sums, left, right, 1 - chain);
      ptx::wgmma_commit();
      if (op.variant == kEarlyWrite) sums[1] = 1;
      if (op.variant == kOverwrite && thread() == 0) *pointer_to<uint32_t>(first_line()) = 0;
      ptx::wgmma_wait<0>();
    }
  };
  const auto run_variant = [&](int variant) {
    run_as<Words>({.threads = kGroup}, kernel, {words(4), variant});
  };
  run_variant(kRight);
  EXPECT_DEATH(run_variant(kLateSums), "no wgmma_fence since its sums");
  EXPECT_DEATH(run_variant(kLateWords), "no wgmma_fence since its register operand");
  EXPECT_DEATH(run_variant(kSecondChain), "no wgmma_fence since its sums");
  EXPECT_DEATH(run_variant(kEarlyWrite), "written before the wgmma_wait");
  EXPECT_DEATH(run_variant(kNoFence), "no fence_shared_for_async");
  EXPECT_DEATH(run_variant(kOverwrite), "races with");
  EXPECT_DEATH(run_variant(kMisaligned), "misaligned for its swizzle");
}

// Two squares of 64 lines each, and the sums of one times the other.
struct Squares {
  const Half* halves;
  float* sums;  // [thread][32]
  int way;
};

enum Way { kMma, kFromShared, kFromRegisters, kTransposed, kSwapped };
constexpr int kSquareHalves = kDepth * kDepth;

template <HalfType kType, bool kFp8>
__global__ void multiply_squares(const Squares op) {
  Half* lines = pointer_to<Half>(first_line());
  for (int i = thread(); i < 2 * kSquareHalves; i += kGroup) {
    const int row = i / kDepth;
    const bool turns = op.way == kTransposed && row >= kDepth;
    lines[turns ? swizzled(kDepth + i % kDepth, row - kDepth) : swizzled(row, i % kDepth)] = op.halves[i];
  }
  ptx::fence_shared_for_async();
  __syncthreads();
  const uint64_t first = descriptor_of(first_line());
  const uint64_t second = descriptor_of(first_line() + kDepth * kLineBytes);
  float sums[32] = {};
  for (int k = 0; k < 4; ++k) {
    uint32_t left[4];
    ptx::ldmatrix(left, lines + swizzled(16 * warp() + lane() % 16, 16 * k + lane() / 16 * 8));
    if (op.way == kMma) {
      for (int tile = 0; tile < 8; ++tile) {
        uint32_t b[4];
        ptx::ldmatrix(b, lines + swizzled(kDepth + 8 * tile + lane() % 8, 16 * k + lane() / 8 % 2 * 8));
        const auto mma = kFp8            ? ptx::mma_m16n8k32_e4m3
                         : kType == kF16 ? ptx::mma_m16n8k16_f16
                                         : ptx::mma_m16n8k16_bf16;
        mma(sums + 4 * tile, left, b[0], b[1]);
      }
      continue;
    }
    const uint64_t a = further(first, k * kSliceBytes);
    const uint64_t b = further(second, k * kSliceBytes);
    ptx::wgmma_fence();
    if (op.way == kFromShared) ptx::wgmma<kType>(sums, a, b, k);
    if (op.way == kSwapped) ptx::wgmma<kType>(sums, b, a, k);
    if (op.way == kTransposed) ptx::wgmma<kType, true>(sums, left, further(second, 16 * k * kLineBytes), k);
    if (op.way == kFromRegisters)
      kFp8 ? ptx::wgmma_e4m3(sums, left, b, k) : ptx::wgmma<kType>(sums, left, b, k);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
  }
  for (int i = 0; i < 32; ++i) {
    const int row = 16 * warp() + lane() / 4 + i / 2 % 2 * 8;
    const int column = i / 4 * 8 + lane() % 4 * 2 + i % 2;
    op.sums[op.way == kSwapped ? column * kDepth + row : row * kDepth + column] = sums[i];
  }
}

std::vector<float> product_of(void (*kernel)(Squares), const Half* squares, Way way) {
  auto* sums = reinterpret_cast<float*>(words(kSquareHalves));
  run_as({.threads = kGroup}, kernel, {squares, sums, way});
  return {sums, sums + kSquareHalves};
}

// Finite and less than 2 in each of the three types.
Half* random_squares() {
  Half* squares = halves(2 * kSquareHalves);
  std::generate_n(squares, 2 * kSquareHalves, [random = std::mt19937(1)]() mutable {
    return static_cast<Half>((random() & 0xbfbf) | 0x3000);
  });
  return squares;
}

TEST(EmulatedWgmma, GivesTheBitsOfMma) {
  const Half* squares = random_squares();
  for (const auto kernel : {multiply_squares<kF16, false>, multiply_squares<HalfType::kBF16, false>}) {
    const std::vector<float> expected = product_of(kernel, squares, kMma);
    for (const Way way : {kFromShared, kFromRegisters, kTransposed, kSwapped}) {
      EXPECT_TRUE(product_of(kernel, squares, way) == expected) << way;
    }
  }
}

TEST(EmulatedWgmma, KeepsFewerBitsOfFp8SumsThanMma) {
  const auto kernel = multiply_squares<kF16, true>;
  Half* squares = random_squares();
  const std::vector<float> wide = product_of(kernel, squares, kMma);
  const std::vector<float> narrow = product_of(kernel, squares, kFromRegisters);
  EXPECT_FALSE(narrow == wide);
  // Each of the four steps drops less than a unit in the 14th place of a sum that is below 64.
  for (int i = 0; i < kSquareHalves; ++i) ASSERT_NEAR(narrow[i], wide[i], 4 * 64 * 0x1p-14);
  for (int i = 0; i < kSquareHalves; ++i) squares[i] &= i / kDepth == i % kDepth ? 0xff : 0;
  EXPECT_TRUE(product_of(kernel, squares, kFromRegisters) == product_of(kernel, squares, kMma));
}

constexpr Shape kEarly{.threads = 1, .is_early = true};

__global__ void write_variant(Mapped op) { op.data[0] = op.variant; }

// Variant 1 reads before it waits.
__global__ void read_word(Mapped op) {
  const uint32_t before = op.data[0];
  ptx::wait_for_prerequisites();
  op.data[4] = op.variant == 1 ? before : op.data[0];
}

TEST(EmulatedEarlyLaunch, AReadBeforeTheWaitIsStale) {
  cudaStream_t stream = stream_on(0);
  const auto sees_the_write = [&](int variant, bool is_captured, void (*between)(Mapped)) {
    const Mapped operands = mapped_words(variant);
    if (is_captured) cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    launch_as(kOneThread, stream, write_variant, {.data = operands.data, .variant = 7});
    if (between != nullptr) launch_as(kEarly, stream, between, operands);
    launch_as(kEarly, stream, read_word, operands);
    if (is_captured) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t ready = nullptr;
      cudaStreamEndCapture(stream, &graph);
      cudaGraphInstantiateWithFlags(&ready, graph, 0);
      cudaGraphLaunch(ready, stream);
    }
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    return operands.data[4] == 7;
  };
  const auto hasty = [](Mapped) { ptx::launch_dependents(), ptx::wait_for_prerequisites(); };
  const auto patient = [](Mapped) { ptx::wait_for_prerequisites(), ptx::launch_dependents(); };
  for (const bool is_captured : {false, true}) {
    EXPECT_TRUE(sees_the_write(0, is_captured, nullptr));
    EXPECT_FALSE(sees_the_write(1, is_captured, nullptr));
    EXPECT_TRUE(sees_the_write(0, is_captured, hasty));
    EXPECT_FALSE(sees_the_write(1, is_captured, hasty));
    EXPECT_TRUE(sees_the_write(1, is_captured, patient));
  }
}

TEST(EmulatedEarlyLaunch, CopiesAndWritesMustFollowTheWait) {
  enum { kRight, kNoWait, kLoad, kAsyncCopy, kWrite, kStore };
  const auto kernel = [](Mapped op) {
    // What the kernel ahead does not write can be fetched at once.
    ptx::cp_async(pointer_to<Piece>(first_line() + 128), op.data + (op.variant == kAsyncCopy ? 0 : 4), 16);
    if (op.variant == kLoad) load_and_wait(op.map, 16);
    if (op.variant == kWrite) op.data[5] = 0;
    if (op.variant == kStore) ptx::store_box(op.map, first_line(), 0, 0);
    if (op.variant != kNoWait) ptx::wait_for_prerequisites();
    if (op.variant == kRight) load_and_wait(op.map, 16);
  };
  const auto follow = [&](int variant) {
    cudaStream_t stream = stream_on(0);
    const Mapped operands = mapped_words(variant);
    launch_as(kOneThread, stream, write_variant, operands);
    launch_as<Mapped>(kEarly, stream, kernel, operands);
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  };
  follow(kRight);
  EXPECT_DEATH(follow(kNoWait), "ends without wait_for_prerequisites");
  EXPECT_DEATH(follow(kLoad), "which a kernel ahead then wrote");
  EXPECT_DEATH(follow(kAsyncCopy), "which a kernel ahead then wrote");
  EXPECT_DEATH(follow(kWrite), "a write to global memory comes before wait_for_prerequisites");
  EXPECT_DEATH(follow(kStore), "a store comes before wait_for_prerequisites");
}

TEST(EmulatedEarlyLaunch, MustNotFollowATransferOrAnEvent) {
  const Mapped operands = mapped_words();
  cudaStream_t stream = stream_on(0);
  cudaMemsetAsync(operands.data, 1, 4, stream);
  EXPECT_DEATH(launch_as(kEarly, stream, read_word, operands), "directly follows a transfer");
  launch_as(kOneThread, stream, read_word, operands);
  EXPECT_EQ(launch_as(kEarly, stream, read_word, operands), cudaSuccess);
  cudaStreamWaitEvent(stream, recorded_in(stream_on(0)));
  EXPECT_DEATH(launch_as(kEarly, stream, read_word, operands), "directly follows a wait for an event");
  cudaStreamSynchronize(stream);
  EXPECT_EQ(operands.data[4], 0x01010101);
}

TEST(EmulatedCard, AnotherCapabilityHasItsOwnLimits) {
  const auto is_card = [](int capability, size_t shared_bytes, cudaError_t early, CUresult maps) {
    cudaDeviceProp card{};
    cudaFuncAttributes code{};
    cudaGetDeviceProperties(&card, 0);
    cudaFuncGetAttributes(&code, read_word);
    CUtensorMap map{};
    const Mapped operands{.data = words(8)};
    return 10 * card.major + card.minor == capability && code.ptxVersion == capability &&
           card.sharedMemPerBlockOptin == shared_bytes &&
           launch_as(kEarly, stream_on(0), read_word, operands) == early &&
           launch_as({.cluster = 1}, stream_on(0), read_word, operands) == early &&
           encode(map, {operands.data, {8, 1}, {16}, {8, 1}}) == maps;
  };
  const char* name = "TENON_EMULATED_CAPABILITY";
  EXPECT_TRUE_WITH(name, "89", is_card(89, 99 << 10, cudaErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED));
  EXPECT_TRUE_WITH(name, "90", is_card(90, 227 << 10, cudaSuccess, CUDA_SUCCESS));
  EXPECT_TRUE_WITH(name, "120", is_card(120, 99 << 10, cudaSuccess, CUDA_ERROR_NOT_SUPPORTED));
  EXPECT_DEATH((::setenv(name, "120", 1), run([](Words) { ptx::wgmma_fence(); }, {}, kGroup)),
               "needs sm_90a");
}

}  // namespace
}  // namespace tenon::gpu

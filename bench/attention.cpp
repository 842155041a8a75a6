// Times the blocksparse attention op against the dense one, on Phi-3-small's heads, turn and turn about.
//
//   tenon_attention [--threads N] [--length L]

#include <fmt/core.h>

#include <chrono>
#include <numeric>

#include "backend/cpu/attention_tasks.h"
#include "backend/host/sizing.h"
#include "base/machine.h"
#include "base/region.h"
#include "base/thread_pool.h"
#include "checkpoint/dummy_weights.h"
#include "flags.h"

namespace tenon::bench {
namespace {

constexpr int kQueryHeads = 32;
constexpr PageGeometry kPage{{CacheKind::kSelf, 8, 128}, DType::kBF16, 16};
constexpr Blocksparse kSparse{.block = 64, .local_blocks = 16, .stride = 8, .head_step = 1};
constexpr int kChunk = 256;
constexpr int kWidth = kQueryHeads * kPage.shape.head_size;
// Each op reads another layer's cache, so that it comes from memory, as it does in a model.
constexpr int kLayers = 7;
constexpr int kDecodeSteps = 256;

class Layers {
 public:
  Layers(int length, int threads)
      : layer_bytes_(kPage.bytes() * ceil_div(length, kPage.block_size)),
        cache_(layer_bytes_ * kLayers),
        pool_(threads, Cores::kOwn),
        step_{.blocks = std::vector<BlockId>(ceil_div(length, kPage.block_size))},
        queries_(host::row_stride(kWidth) * kChunk),
        out_(queries_.size()) {
    const auto elements = static_cast<int64_t>(layer_bytes_ * kLayers / size_of(kPage.type));
    DummyWeights(0).read({"cache", {elements, 1}}, {0, elements}, cache_.data());
    for (size_t i = 0; i < queries_.size(); ++i)
      queries_[i] = load_element(kPage.type, cache_.data(), i) / 16;
    std::iota(step_.blocks.begin(), step_.blocks.end(), 0);
    const Op op = op::Attention{.cache = 0, .query_heads = kQueryHeads};
    scratch_.resize(host::scratch_bytes({.caches = {kPage.shape}}, op, {.max_length = length}) /
                    sizeof(float));
  }

  double seconds(Range positions, const Blocksparse& sparse) {
    step_.rows.clear();
    for (int position = positions.begin; position < positions.end; ++position)
      step_.rows.push_back({0, position, 0});
    step_.sequences = {{.rows = {0, positions.size()}}};
    const auto rows = [&](std::vector<float>& data) {
      return RowsView{data.data(), host::row_stride(kWidth), positions.size(), kWidth};
    };
    const AttentionOperands operands{.step = &step_,
                                     .qkv = rows(queries_),
                                     .cache = {cache_.data() + layer_bytes_ * (ops_++ % kLayers), kPage,
                                               static_cast<int>(step_.blocks.size())},
                                     .query_heads = kQueryHeads,
                                     .sparse = sparse,
                                     .scratch = scratch_,
                                     .out = rows(out_)};
    const auto start = std::chrono::steady_clock::now();
    tasks_.plan(operands, pool_.size());
    pool_.run(tasks_.size(), [&](int task, int /*thread*/) { tasks_.run(kernels_, operands, task); });
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  const cpu::Kernels& kernels_ = *cpu::supported_kernels().at(0);
  size_t layer_bytes_;
  Region cache_;
  ThreadPool pool_;
  Step step_;
  std::vector<float> queries_;
  std::vector<float> out_;
  std::vector<float> scratch_;
  cpu::AttentionTasks tasks_;
  size_t ops_ = 0;
};

// Runs `ops` chunks of `rows` positions, the last of which ends at `length`, and prints a row of the table.
void compare(Layers& layers, std::string_view name, int length, int ops, int rows) {
  double dense = 0;
  double sparse = 0;
  double flops = 0;
  for (int end = length - (ops - 1) * rows; end <= length; end += rows) {
    dense += layers.seconds({end - rows, end}, {});
    sparse += layers.seconds({end - rows, end}, kSparse);
    flops += 4.0 * kWidth * rows * (end - (rows - 1) / 2.0);
  }
  const double scale = rows == 1 ? 1e3 / ops : 1e3;
  fmt::print("| {} | {:.2f} ms, {:.0f} GFLOP/s | {:.2f} ms | {:.2f} |\n", name, dense * scale,
             flops / dense / 1e9, sparse * scale, dense / sparse);
}

void run(std::span<char*> arguments) {
  const int length = round_up(std::stoi(flag(arguments, "--length", "16384")), kChunk);
  Layers layers(length, std::stoi(flag(arguments, "--threads", std::to_string(usable_cores()))));
  fmt::print("| One layer, {} tokens | Dense | Blocksparse | Ratio |\n| --- | ---: | ---: | ---: |\n",
             length);
  compare(layers, "Prefill, the whole prompt", length, length / kChunk, kChunk);
  compare(layers, "Decode, one token", length, kDecodeSteps, 1);
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) { return tenon::bench::run_program(tenon::bench::run, argc, argv); }

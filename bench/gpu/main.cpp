// Times the GPU plug-in that lies beside this program, and prints a line of JSON for each case.
//
//   tenon_gpu_kernels card | products | attention | sampler  [--width W] [--mlp-width M] [--heads H]
//                     [--kv-heads K] [--head-size D] [--vocabulary V] [--least-rows R] [--most-rows R]
//                     [--longest L] [--pool-mib P] [--repeats N]
//
// The defaults are Llama-3.1-8B's.

#include <fmt/core.h>

#include <cstdio>
#include <limits>
#include <numeric>

#include "backend/gpu/attention_tasks.h"
#include "backend/gpu/sample_scratch.h"
#include "backend/gpu/sizing.h"
#include "base/error.h"
#include "base/random.h"
#include "flags.h"
#include "gpu/rig.h"

namespace tenon::bench {
namespace {

using gpu::Half;

void describe_card(Rig& rig) {
  double nominal = 0;
  double copied = 0;
  size_t cublas_version = 0;
  if (Yardstick* yardstick = rig.yardstick()) {
    const size_t halves = rig.pool_halves() / 2;
    const size_t bytes = sizeof(Half) * halves;
    nominal = yardstick->nominal_bytes_per_second();
    cublas_version = yardstick->library_version();
    const auto copy = [&](int) { yardstick->copy(rig.stream(), rig.pool() + halves, rig.pool(), bytes); };
    copied = 2 * static_cast<double>(bytes) / rig.seconds(copy);
  }
  const gpu::DeviceFacts facts = rig.runtime().facts(0);
  fmt::print(R"({{"name": "{}", "has_bf16": {}, "total_bytes": {}, "nominal_bytes_per_s": {:.4g}, )"
             R"("copied_bytes_per_s": {:.4g}, "cublas_version": {}}})"
             "\n",
             facts.name, facts.has_bf16, facts.total_bytes, nominal, copied, cublas_version);
}

// The last `rows` of each of some sequences.
struct AttentionCase {
  int sequences = 0;
  int length = 0;
  int rows = 0;
  int lanes = 1;  // the tasks over which lone rows are spread
};

void time_attention_case(Rig& rig, const Shape& shape, const AttentionCase& given) {
  const int table_size = ceil_div(given.length, gpu::kTile);
  const int padded_size = round_up(shape.head_size, gpu::kTile);
  const gpu::Cache cache{nullptr,
                         shape.kv_heads,
                         shape.head_size,
                         padded_size,
                         gpu::kTile,
                         gpu::Code::kPlain,
                         given.sequences * table_size};
  std::vector<int> blocks(size_t{1} * given.sequences * table_size);
  const size_t cache_halves = blocks.size() * shape.kv_heads * cache.tile_halves();
  if (cache_halves > rig.pool_halves()) return;
  // Scattered, as in a cache that has been in use.
  std::iota(blocks.begin(), blocks.end(), 0);
  for (size_t i = 1; i < blocks.size(); ++i) std::swap(blocks[i], blocks[random_at(2, i) % (i + 1)]);

  std::vector<gpu::Run> runs;
  runs.reserve(given.sequences);
  for (int sequence = 0; sequence < given.sequences; ++sequence)
    runs.push_back(
        {Range{0, given.rows} + sequence * given.rows, given.length - given.rows, sequence * table_size});
  const gpu::AttentionWork work = gpu::cut_attention({.group = shape.heads / shape.kv_heads}, runs,
                                                     given.lanes, std::numeric_limits<int>::max());
  const int slots = work.merges.empty() ? 0 : work.merges.back().first_slot + work.merges.back().slots;

  const int width = round_up(shape.heads * shape.head_size, gpu::kTile);
  gpu::Attention attention{
      .type = rig.type(),
      .qkv = {rig.pool(), width},
      .cache = cache,
      .query_heads = shape.heads,
      .task_heads = work.task_heads,
      .tasks = rig.upload(work.tasks),
      .task_count = static_cast<int>(work.tasks.size()),
      .wide_tasks = rig.upload(work.wide_tasks),
      .wide_count = static_cast<int>(work.wide_tasks.size()),
      .merges = rig.upload(work.merges),
      .blocks = rig.upload(blocks),
      .slots = rig.allocate<float>(size_t{1} * slots * shape.heads * (gpu::kSlotHeader + padded_size)),
      .counters = rig.upload(std::vector<int>(work.merges.size() * shape.heads)),
      .out = {rig.allocate<Half>(size_t{1} * given.sequences * given.rows * width), width},
      .timed_out = rig.timed_out()};
  for (const gpu::Variant& variant : rig.runtime().variants(0, attention)) {
    if (variant.wgmma && work.wide_tasks.empty()) continue;
    attention.variant = variant.id;
    const double seconds = rig.seconds([&](int index) {
      attention.cache.data = rig.rotated(cache_halves, index);
      rig.runtime().launch(rig.stream(), attention);
    });
    fmt::print(
        R"({{"sequences": {}, "length": {}, "rows": {}, "lanes": {}, "kernel": "{}", "seconds": {:.4g}}})"
        "\n",
        given.sequences, given.length, given.rows, given.lanes, variant.name, seconds);
  }
}

void time_attention(Rig& rig, const Shape& shape, int most_rows, int longest) {
  for (const int length : {256, 2048, 16384}) {
    if (length > longest) break;
    for (const int sequences : {1, 16, 256}) {
      for (const int lanes : {1, 32, gpu::kMostLanes}) {
        if (sequences <= most_rows) time_attention_case(rig, shape, {sequences, length, 1, lanes});
      }
    }
    time_attention_case(rig, shape, {1, length, std::min(length, most_rows)});
  }
}

void time_sampler(Rig& rig, const Shape& shape, int most_rows) {
  constexpr auto kSample = DeviceSample::Kind::kSample;
  const std::pair<const char*, DeviceSample> kinds[] = {
      {"greedy", {.kind = kSample}},
      {"temperature 1", {.kind = kSample, .temperature = 1}},
      {"top-p 0.9", {.kind = kSample, .temperature = 1, .top_p = 0.9F}},
      {"top-k 50", {.kind = kSample, .temperature = 1, .top_k = 50}},
      {"greedy, 20 logprobs", {.kind = kSample, .listed = kMostListed}},
  };
  const int stride = round_up(shape.vocabulary, gpu::kTile);
  for (const int rows : {1, 16, 256}) {
    if (rows > most_rows) break;
    std::vector<float> logits(size_t{1} * rows * stride);
    for (size_t i = 0; i < logits.size(); ++i) {
      // A sum of two uniform values: few tokens are near the top.
      const uint64_t bits = random_at(3, i);
      logits[i] = static_cast<float>((bits & 0xffffff) + (bits >> 40)) * 0x1p-20F;
    }
    gpu::Sample sample{{rig.upload(logits), stride}, rows, shape.vocabulary};
    sample.sampled = rig.allocate<Sampled>(rows);
    const int most_parts = rows <= gpu::kMostSpreadRows ? gpu::most_sample_parts(shape.vocabulary) : 1;
    sample.scratch = rig.allocate<std::byte>(gpu::sample_scratch_bytes(rows, shape.vocabulary, most_parts));
    sample.counters = rig.upload(std::vector<int>(rows));
    for (const auto& [name, request] : kinds) {
      sample.samples = rig.upload(std::vector(rows, request));
      for (sample.parts = most_parts; sample.parts > 0; sample.parts /= 4) {
        const double seconds = rig.seconds([&](int) { rig.runtime().launch(rig.stream(), sample); });
        fmt::print("{{\"name\": \"{}\", \"rows\": {}, \"parts\": {}, \"seconds\": {:.4g}}}\n", name, rows,
                   sample.parts, seconds);
      }
    }
  }
}

void run(std::span<char*> arguments) {
  const auto number = [&](std::string_view name, int fallback) {
    return std::stoi(flag(arguments, name, std::to_string(fallback)));
  };
  const Shape shape{number("--width", 4096), number("--mlp-width", 14336), number("--heads", 32),
                    number("--kv-heads", 8), number("--head-size", 128),   number("--vocabulary", 128256)};
  const int most_rows = number("--most-rows", 2048);
  const std::string_view subject = arguments.size() > 1 ? arguments[1] : "";
  Rig rig((size_t{1} << 20) * number("--pool-mib", 2048) / sizeof(Half), number("--repeats", 7));
  if (subject == "card") return describe_card(rig);
  if (subject == "products") return time_products(rig, shape, {number("--least-rows", 1), most_rows + 1});
  if (subject == "attention") return time_attention(rig, shape, most_rows, number("--longest", 16384));
  if (subject == "sampler") return time_sampler(rig, shape, most_rows);
  throw UsageError("name one of card, products, attention and sampler");
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) { return tenon::bench::run_program(tenon::bench::run, argc, argv); }

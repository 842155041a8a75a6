// Attention is within the bounds of its arithmetic, and has the same bits however it is cut into tasks.

#include <fmt/core.h>

#include <numeric>

#include "backend/numeric.h"
#include "codes.h"
#include "graph/ops.h"

namespace tenon::gpu::test {
namespace {

using numeric::kSegment;

struct Shape {
  int kv_heads = 1;
  int group = 1;
  int size = 16;
  int window = 0;
  Blocksparse sparse;
  int first_head = 0;
  std::optional<DType> code_type;  // of an 8-bit cache
  float soft_cap = 0;
  std::vector<float> sinks;
  std::vector<Range> images;  // their positions, in every sequence that has all of one

  int query_heads() const { return kv_heads * group; }
  Range columns_of(int head) const { return Range{head, head + 1} * size; }
  int span_end(int position, int length) const {
    const auto image =
        std::ranges::find_if(images, [&](Range positions) { return positions.contains(position); });
    return image != images.end() && image->end <= length ? image->end : 0;
  }
  bool sees(int head, int position, int key, int length) const {
    if (key >= std::max(position + 1, span_end(position, length)) || (window > 0 && position - key >= window))
      return false;
    return sparse.block == 0 || position / sparse.block - key / sparse.block < sparse.local_blocks ||
           sparse.keeps_distant(first_head + head, key / sparse.block);
  }
};

// One way to do the work.
struct Cut {
  int block_size = kTile;  // of causal attention
  int task_heads = 1;
  int task_rows = 1;        // at most
  int task_segments = 0;    // if set, each row is spread over tasks that take so many
  int rows_to_come = 0;     // of each causal run: these are left out, and their keys not yet written
  int last_rows = 1 << 20;  // how many before those are done
  bool coded = false;
  bool wide = false;
  int variant = kUsualVariant;
};

// Runs of queries and the contexts that they see. A causal run is the end of the context of the same index.
class Problem {
 public:
  Problem(Card& card, const Shape& shape, const std::vector<int>& lengths, Dice& dice)
      : card_(card), shape_(shape) {
    for (const int length : lengths) {
      // Scores that are nearly equal, that favour a few keys, and that would overflow an exponential.
      const float reach = dice.one_of({1.0F, 8.0F, 8.0F, 200.0F}) / std::sqrt(static_cast<float>(shape.size));
      keys_.push_back(Sheet::random(card, length, shape.kv_heads * shape.size, dice, reach));
      values_.push_back(Sheet::random(card, length, shape.kv_heads * shape.size, dice));
      if (shape.code_type) codes_.push_back({quantize(keys_.back()), quantize(values_.back())});
    }
  }

  // Without pages, it is causal.
  void add_run(int rows, std::vector<VisiblePage> pages, Dice& dice, int first_key = 0) {
    const int position = pages.empty() ? keys_[runs_.size()].rows() - rows : first_key;
    runs_.push_back({Sheet::random(card_, rows, shape_.query_heads() * shape_.size, dice),
                     Range{0, rows} + rows_, position, std::move(pages)});
    rows_ += rows;
  }

  void check(Dice& dice) const {
    const int queries = task_queries(shape_.size);
    const int heads = std::min(shape_.group, queries);
    const Sheet whole = solve({.task_heads = heads, .task_rows = queries / heads}, dice);
    for (int run = 0; run < std::ssize(runs_); ++run) {
      for (int row = 0; row < runs_[run].rows.size(); ++row) {
        for (int head = 0; head < shape_.query_heads(); ++head) {
          ASSERT_NO_FATAL_FAILURE(check_query(whole, run, row, head));
        }
      }
    }
    // A step takes all of an image.
    const bool may_leave_rows = causal() && shape_.images.empty();
    for (const int task_segments : {0, dice.between(1, 2)}) {
      Cut cut{dice.one_of({16, 32, 48, 256}), dice.one_of({1, heads, dice.between(1, heads)}), 1,
              task_segments};
      if (task_segments == 0) cut.task_rows = dice.between(1, queries / cut.task_heads);
      cut.last_rows = 3 * effort() * cut.task_rows;
      cut.coded = shape_.code_type.has_value();
      if (may_leave_rows) cut.rows_to_come = dice.between(0, 3);
      ASSERT_NO_FATAL_FAILURE(compare(solve(cut, dice), whole, cut));
    }
    const Cache cache{.head_size = shape_.size, .code = shape_.code_type ? Code::kInt8 : Code::kPlain};
    for (const Variant& variant : runtime().variants(0, Attention{.cache = cache})) {
      SCOPED_TRACE(variant.name);
      Cut cut{dice.one_of({16, 32, 48, 256}), dice.one_of({1, heads, dice.between(1, heads)})};
      const int most_rows = 2 * (queries / cut.task_heads);
      cut.task_rows = dice.one_of({most_rows, dice.between(1, most_rows)});
      cut.last_rows = 2 * effort() * cut.task_rows;
      cut.rows_to_come = may_leave_rows ? dice.between(0, 3) : 0;
      cut.coded = shape_.code_type.has_value();
      cut.wide = true;
      cut.variant = variant.id;
      ASSERT_NO_FATAL_FAILURE(compare(solve(cut, dice), whole, cut));
    }
  }

 private:
  struct Run {
    Sheet queries;
    Range rows;
    int position = 0;
    std::vector<VisiblePage> pages;
  };

  struct Work {
    std::vector<AttentionTask> tasks;
    std::vector<AttentionMerge> merges;
    std::vector<int> blocks;
    int slots = 0;
  };

  // Leaves the values of the codes in the sheet, and returns those of each position's heads in turn.
  std::vector<QuantizedHead> quantize(Sheet& sheet) const {
    const DType type = shape_.code_type.value_or(DType::kInt8);
    std::vector<QuantizedHead> heads;
    for (int position = 0; position < sheet.rows(); ++position) {
      for (int head = 0; head < shape_.kv_heads; ++head) {
        heads.push_back(QuantizedHead::of(sheet.values(position, shape_.columns_of(head)), type));
        for (int i = 0; i < shape_.size; ++i)
          sheet.set(position, head * shape_.size + i, heads.back().at(i, type));
      }
    }
    return heads;
  }

  bool causal() const { return runs_[0].pages.empty(); }
  int longest() const { return std::ranges::max_element(keys_, {}, &Sheet::rows)->rows(); }

  static Range rows_done(const Run& run, const Cut& cut) {
    const int end = std::max(1, run.rows.size() - cut.rows_to_come);
    return {std::max(0, end - cut.last_rows), end};
  }

  void compare(const Sheet& found, const Sheet& whole, const Cut& cut) const {
    const Range columns{0, whole.width()};
    for (const Run& run : runs_) {
      for (int row = run.rows.begin; row < run.rows.end; ++row) {
        const bool done = rows_done(run, cut).contains(row - run.rows.begin);
        ASSERT_TRUE(done ? found.bits(row, columns) == whole.bits(row, columns)
                         : found.is_poison(row, columns))
            << fmt::format("row {}, in tasks of {} rows, {} heads and {} segments", row, cut.task_rows,
                           cut.task_heads, cut.task_segments);
      }
    }
  }

  void check_query(const Sheet& out, int index, int row, int head) const {
    const Run& run = runs_[index];
    const std::vector<double> query = run.queries.values(row, shape_.columns_of(head));
    const Range columns = shape_.columns_of(head / shape_.group);
    std::vector<double> scores;
    std::vector<std::vector<double>> values;
    double largest = 0;  // of the sums of a score's terms' magnitudes
    for (const auto [context, length] :
         causal() ? std::vector{VisiblePage{index, keys_[index].rows()}} : run.pages) {
      for (int position = causal() ? 0 : run.position; position < length; ++position) {
        if (causal() && !shape_.sees(head, run.position + row, position, length)) continue;
        const auto [score, magnitude] = dot(query, keys_[context].values(position, columns));
        scores.push_back(shape_.soft_cap != 0 ? shape_.soft_cap * std::tanh(score / shape_.soft_cap) : score);
        largest = std::max(largest, magnitude);
        values.push_back(values_[context].values(position, columns));
      }
    }
    // Capping makes no error larger, and its own steps are on numbers of up to twice the cap.
    largest += 2 * shape_.soft_cap;
    if (!shape_.sinks.empty()) {
      scores.push_back(shape_.sinks[head]);
      largest = std::max(largest, std::abs(scores.back()));
      values.emplace_back(shape_.size);
    }
    const double top = std::ranges::max(scores);
    for (double& score : scores) score = std::exp(score - top);
    const double total = std::reduce(scores.begin(), scores.end());
    const auto count = static_cast<double>(scores.size());
    // A weight's share is off by its score's error and the others', by a few roundings on the way through the
    // exponentials, by its rounding to 16 bits and that of the others, and by the two long sums.
    const double share_error =
        2 * (kAdditionLoss * ((shape_.size + 4) * largest + 8 + count) + unit_of(card_.dtype()));
    const double underflow = Bounded{}.rounded_to(card_.dtype()).error;
    for (int i = 0; i < shape_.size; ++i) {
      Bounded expected;
      for (size_t key = 0; key < scores.size(); ++key) {
        expected.value += scores[key] * values[key][i] / total;
        expected.error += (scores[key] * share_error + underflow) * std::abs(values[key][i]) / total;
      }
      ASSERT_TRUE(out.holds(run.rows.begin + row, head * shape_.size + i, expected));
    }
  }

  void write(CacheSheet& cache, QuantizedCache& coded, int context, int length, const int* table) const {
    for (int position = 0; position < length; ++position) {
      for (int head = 0; head < shape_.kv_heads; ++head) {
        const CachePlace place{table[position / cache.block_size()], position % cache.block_size()};
        for (int kind = 0; kind < 2 && shape_.code_type; ++kind)
          coded.set(place, head, kind == 1, codes_[context][kind][position * shape_.kv_heads + head]);
        const auto [key, value] = cache.rows_of(place, head);
        for (int i = 0; i < cache.padded_size(); ++i) {
          const auto of = [&](const Sheet& sheet) {
            return static_cast<float>(i < shape_.size ? sheet.at(position, head * shape_.size + i) : 0);
          };
          cache.sheet().set(key, i, of(keys_[context]));
          cache.sheet().set(value, i, of(values_[context]));
        }
      }
    }
  }

  int span_end(const Run& run, int row) const {
    return shape_.span_end(run.position + row, run.position + run.rows.size());
  }

  void add_tasks(Work& work, const Run& run, Range rows, int table, const Cut& cut) const {
    const int page_segments = static_cast<int>(run.pages.size()) * ceil_div(longest(), kSegment);
    for (int first = rows.begin; first < rows.end; first += cut.task_rows) {
      AttentionTask task{run.rows.begin + first, std::min(cut.task_rows, rows.end - first),
                         run.position + (causal() ? first : 0), table};
      const int oldest = shape_.window > 0 ? std::max(0, task.position + 1 - shape_.window) : 0;
      const int end = std::max(task.position + task.rows, span_end(run, first + task.rows - 1));
      const Range segments{(causal() ? oldest : run.position) / kSegment,
                           causal() ? ceil_div(end, kSegment) : page_segments};
      task.merge = static_cast<int>(work.merges.size());
      if (cut.task_segments > 0) work.merges.push_back({work.slots, segments.size()});
      for (task.end_segment = segments.begin; task.end_segment < segments.end; work.tasks.push_back(task)) {
        task.first_segment = std::exchange(task.end_segment, segments.end);
        if (cut.task_segments == 0) continue;
        task.end_segment = std::min(segments.end, task.first_segment + cut.task_segments);
        task.first_slot = std::exchange(work.slots, work.slots + task.end_segment - task.first_segment);
      }
    }
  }

  Sheet solve(const Cut& cut, Dice& dice) const {
    const int block_size = causal() ? cut.block_size : round_up(longest(), kSegment);
    const int table_size = ceil_div(longest(), block_size);
    Work work{.blocks = std::vector<int>(keys_.size() * table_size)};
    std::iota(work.blocks.begin(), work.blocks.end(), 0);
    dice.shuffle(work.blocks);
    CacheSheet cache(card_, static_cast<int>(work.blocks.size()), shape_.kv_heads, shape_.size, block_size);
    QuantizedCache coded(card_, shape_.code_type.value_or(DType::kInt8), static_cast<int>(work.blocks.size()),
                         shape_.kv_heads, shape_.size, block_size);
    for (int page = 0; page < std::ssize(keys_) && !causal(); ++page) {
      write(cache, coded, page, keys_[page].rows(), &work.blocks[page]);
    }

    Sheet out(card_, card_.dtype(), rows_, shape_.query_heads() * shape_.size);
    std::vector<int> span_ends;
    Sheet qkv = out;
    for (int index = 0; index < std::ssize(runs_); ++index) {
      const Run& run = runs_[index];
      const Range rows = rows_done(run, cut);
      for (int i = rows.begin * qkv.width(); i < rows.end * qkv.width(); ++i) {
        qkv.set(run.rows.begin + i / qkv.width(), i % qkv.width(),
                static_cast<float>(run.queries.at(i / qkv.width(), i % qkv.width())));
      }
      for (int row = 0; row < run.rows.size() && !shape_.images.empty(); ++row)
        span_ends.push_back(span_end(run, row));
      const int table = causal() ? index * table_size : static_cast<int>(work.blocks.size());
      if (causal()) write(cache, coded, index, run.position + rows.end, &work.blocks[table]);
      for (const auto [page, length] : run.pages)
        work.blocks.insert(work.blocks.end(), {work.blocks[page], length});
      add_tasks(work, run, rows, table, cut);
    }
    // As in a graph, which has room for more.
    work.tasks.emplace_back();
    dice.shuffle(work.tasks);

    Sheet slots(card_, DType::kF32, work.slots, shape_.query_heads() * (kSlotHeader + cache.padded_size()), 1,
                true);
    const auto [block, local_blocks, stride, head_step] = shape_.sparse;
    std::vector<int> counters(work.merges.size() * shape_.query_heads());
    // The kernel before makes the queries, so one that does not wait for it reads poison.
    const Copy copy{.sources = {{qkv.halves(), qkv.width()}},
                    .source_count = 1,
                    .rows = rows_,
                    .to = Sheet(out).halves()};
    Attention attention{.type = card_.type(),
                        .qkv = copy.to,
                        .cache = cut.coded ? coded.on_device() : cache.on_device(),
                        .query_heads = shape_.query_heads(),
                        .causal = causal(),
                        .window = shape_.window,
                        .sparse = {block, local_blocks, stride, head_step, shape_.first_head},
                        .span_ends = card_.put(span_ends),
                        .soft_cap = shape_.soft_cap,
                        .sinks = card_.put(shape_.sinks),
                        .task_heads = cut.task_heads,
                        .merges = card_.put(work.merges),
                        .blocks = card_.put(work.blocks),
                        .slots = slots.floats().data,
                        .counters = card_.put(counters),
                        .out = out.halves(),
                        .variant = cut.variant,
                        .timed_out = card_.timed_out()};
    (cut.wide ? attention.wide_tasks : attention.tasks) = card_.put(work.tasks);
    (cut.wide ? attention.wide_count : attention.task_count) = static_cast<int>(work.tasks.size());
    card_.run(copy, attention);
    card_.get(counters, attention.counters);
    EXPECT_EQ(counters, std::vector<int>(counters.size()));
    slots.fetch();
    out.fetch();
    return out;
  }

  Card& card_;
  Shape shape_;
  std::vector<Sheet> keys_;
  std::vector<Sheet> values_;
  std::vector<std::array<std::vector<QuantizedHead>, 2>> codes_;  // each context's keys and values
  std::vector<Run> runs_;
  int rows_ = 0;
};

// With an 8-bit cache, the whole is computed from the codes' values in 16 bits, and the cuts from the codes.
Shape random_shape(Dice& dice) {
  Shape shape{dice.between(1, 2), dice.one_of({1, 1, 2, 3, 4, 7}), dice.one_of({1, 6, 8, 16, 24, 33})};
  if (dice.between(0, 2) == 0) shape.code_type = dice.one_of({DType::kInt8, DType::kFp8});
  if (dice.between(0, 2) == 0) shape.soft_cap = dice.one_of({1.5F, 50.0F});
  shape.sinks.resize(dice.between(0, 2) == 0 ? shape.query_heads() : 0);
  for (float& sink : shape.sinks) sink = dice.real(-2, 8);
  return shape;
}

// The last `rows` of one long sequence, and all of a short one.
void check_causal(Card& card, const Shape& shape, int length, int rows, Dice& dice) {
  SCOPED_TRACE(fmt::format("{} x {} heads of {}, window {}, sparse blocks of {}, {} rows of {}",
                           shape.kv_heads, shape.group, shape.size, shape.window, shape.sparse.block, rows,
                           length));
  const int short_length = dice.between(1, std::min(rows, 20));
  Problem problem(card, shape, {length, short_length}, dice);
  problem.add_run(rows, {}, dice);
  problem.add_run(short_length, {}, dice);
  problem.check(dice);
}

void check_random_length(Card& card, const Shape& shape, Dice& dice) {
  const int length = dice.one_of({70, kSegment, kSegment + 1, kSegment + 9, dice.between(260, 400)});
  check_causal(card, shape, length, dice.between(3, std::min(length, 90 * effort() / shape.group)), dice);
}

TEST(AttentionKernel, Causal) {
  for_random_cases(24, [](Card& card, Dice& dice) { check_random_length(card, random_shape(dice), dice); });
}

TEST(AttentionKernel, SlidingWindow) {
  for_random_cases(24, [](Card& card, Dice& dice) {
    Shape shape = random_shape(dice);
    shape.window = dice.one_of({1, 3, 17, 64, 128, 140});
    check_random_length(card, shape, dice);
  });
}

TEST(AttentionKernel, Blocksparse) {
  for_random_cases(36, [](Card& card, Dice& dice) {
    Shape shape = random_shape(dice);
    shape.sparse = {dice.one_of({1, 5, 16, 64, 64, 130}), dice.between(1, 2), dice.between(1, 9),
                    dice.between(0, 2)};
    shape.first_head = dice.between(0, 9);
    shape.window = dice.one_of({0, 0, 0, 100});
    check_random_length(card, shape, dice);
  });
}

// Windows inside one segment and across two, and one that goes on through a whole segment.
TEST(AttentionKernel, WindowsOfAPage) {
  for_random_cases(4, [](Card& card, Dice& dice) {
    constexpr int kLength = 2 * kSegment + 40;
    Problem problem(card, random_shape(dice), {kLength}, dice);
    const int first = dice.between(1, kSegment - 1);
    for (const int end : {first + 1, kSegment + 9, kLength})
      problem.add_run(dice.between(1, 20), {{0, end}}, dice, first);
    problem.add_run(3, {{0, kLength}}, dice, kSegment + first);
    problem.check(dice);
  });
}

TEST(AttentionKernel, EveryWidthOfHead) {
  const std::array sizes{2, 32, 48, 64, 65, 80, 96, 128, 129, 192, 255, 257, kMaxHeadSize};
  int next = 0;
  for_random_cases(static_cast<int>(sizes.size() * half_types().size()), [&](Card& card, Dice& dice) {
    const int size = sizes[next++ / half_types().size() % sizes.size()];
    Shape shape{1, 3, size};
    check_causal(card, shape, dice.between(kSegment + 2, kSegment + 20), 6, dice);
    shape.code_type = dice.one_of({DType::kInt8, DType::kFp8});
    check_causal(card, shape, dice.between(kSegment + 2, kSegment + 20), 3, dice);
  });
}

TEST(AttentionKernel, TheWidestHeadsHaveTasksOfHalfTheQueries) {
  for_random_cases(1, [](Card& card, Dice& dice) { check_causal(card, {1, 8, kMaxHeadSize}, 30, 11, dice); });
}

// One image crosses into the next segment, and the next one follows at once.
TEST(AttentionKernel, RowsSeeAllOfTheirImage) {
  for_random_cases(8, [](Card& card, Dice& dice) {
    Shape shape = random_shape(dice);
    shape.window = dice.one_of({0, 5, 40});
    const Range image{kSegment - dice.between(1, 20), kSegment + dice.between(1, 5)};
    shape.images = {{1, 4}, image, {image.end, image.end + 3}};
    check_causal(card, shape, image.end + dice.between(3, 4), 30, dice);
  });
}

// Hopper's stages are filled again, and both of its warpgroups have queries.
TEST(AttentionKernel, LongWorkGoesRoundTheRing) {
  int next = 0;
  for_random_cases(2, [&](Card& card, Dice& dice) {
    check_causal(card, {1, 2, next++ % 2 == 0 ? 72 : 8}, 5 * kSegment + dice.between(20, 28), 40, dice);
  });
}

// A lone row of each of some sequences, the last of which is only padding.
TEST(AttentionKernel, WritesTheCacheAsCacheWriteDoes) {
  for_random_cases(12, [](Card& card, Dice& dice) {
    constexpr int kRows = 3;
    constexpr int kBlockSize = 2 * kSegment;
    const Shape shape{dice.between(1, 2), dice.one_of({1, 3, 7}), dice.one_of({6, 16, 33, 80, 160, 300})};
    const int heads = shape.query_heads() + 2 * shape.kv_heads;
    const Code code = dice.one_of({Code::kPlain, Code::kPlain, Code::kInt8, Code::kFp8});
    Sheet history = Sheet::random(card, kSegment + 9, 2 * shape.kv_heads * shape.size, dice);
    Sheet qkv = Sheet::random(card, kRows, heads * shape.size, dice);
    Sheet angles = Sheet::random_floats(card, kRows, 2 * (shape.size / dice.between(2, 3)), dice);
    const float* gain = dice.coin() ? Sheet::random_floats(card, 1, shape.size, dice).floats().data : nullptr;
    const int first = dice.between(0, kSegment - 1);
    const bool values_are_keys = dice.coin();
    const int second = history.rows();
    const std::vector<AttentionTask> tasks{
        {0, 1, first, 0, 0, 1}, {1, 1, second, 1, 0, 1, 0}, {1, 1, second, 1, 1, 2, 1}, {}};

    const auto results = [&](bool fused) {
      Cache cache{nullptr, shape.kv_heads, shape.size, round_up(shape.size, kTile), kBlockSize, code};
      Sheet memory(card, card.dtype(), cache.tile_of(2, 0, 0), cache.unit_halves(), kTile, true);
      cache.data = memory.halves().data;
      for (const auto& [page, rows] : {std::pair(0, first), {1, second}}) {
        card.run(CacheWrite{.type = card.type(),
                            .qkv = history.halves(),
                            .rows = rows,
                            .kv_heads = shape.kv_heads,
                            .cache = cache,
                            .page = page});
      }
      const CacheWrite write{card.type(),
                             qkv.halves(),
                             kRows,
                             shape.query_heads(),
                             shape.kv_heads,
                             0.37F,
                             angles.floats(),
                             angles.width() / 2,
                             gain,
                             gain,
                             0.01F,
                             cache,
                             card.put(std::vector<CachePlace>{{0, first}, {1, second}, {kNone}}),
                             0,
                             values_are_keys,
                             gain};
      if (!fused) card.run(write);
      Sheet out(card, card.dtype(), kRows, shape.query_heads() * shape.size);
      card.run(
          Attention{.type = card.type(),
                    .qkv = write.qkv,
                    .cache = cache,
                    .query_heads = shape.query_heads(),
                    .task_heads = dice.between(1, shape.group),
                    .tasks = card.put(tasks),
                    .task_count = static_cast<int>(tasks.size()),
                    .merges = card.put(std::vector<AttentionMerge>{{0, 2}}),
                    .blocks = card.put(std::vector{0, 1}),
                    .slots = card.put(std::vector<float>(2 * heads * (kSlotHeader + cache.padded_size), NAN)),
                    .counters = card.put(std::vector<int>(shape.query_heads())),
                    .out = out.halves(),
                    .write = fused ? write : CacheWrite{}});
      std::vector<std::vector<Half>> bits;
      for (Sheet* sheet : {&out, &memory}) {
        sheet->fetch();
        for (int row = 0; row < sheet->rows(); ++row) bits.push_back(sheet->bits(row, {0, sheet->width()}));
      }
      EXPECT_TRUE(std::isfinite(out.at(0, 0) + out.at(1, 0)));
      return bits;
    };
    EXPECT_TRUE(results(true) == results(false));
  });
}

TEST(AttentionKernel, MoreHeadsInAGroupThanInATask) {
  for_random_cases(2, [](Card& card, Dice& dice) {
    check_causal(card, {1, dice.one_of({65, 71, 128}), 8}, kSegment + 1, 2, dice);
  });
}

TEST(AttentionKernel, FarIntoASequence) {
  for_random_cases(1, [](Card& card, Dice& dice) {
    check_causal(card, effort() > 1 ? Shape{2, 4, 128} : Shape{1, 2, 8}, effort() > 1 ? 20000 : 4300, 2,
                 dice);
  });
}

// Cross-attention, and an encoder's, in which every row sees one page.
TEST(AttentionKernel, Pages) {
  for_random_cases(24, [](Card& card, Dice& dice) {
    const Shape shape = random_shape(dice);
    const std::vector<int> lengths{dice.one_of({1, 17, kSegment}), dice.between(1, 70),
                                   dice.between(129, 270)};
    Problem problem(card, shape, lengths, dice);
    for (const int rows : {dice.between(1, 70 / shape.group), 1}) {
      std::vector<VisiblePage> pages(dice.between(1, 3));
      for (auto& [page, length] : pages) {
        page = dice.between(0, 2);
        length = dice.one_of({lengths[page], dice.between(1, lengths[page])});
      }
      problem.add_run(rows, pages, dice);
    }
    problem.check(dice);
  });
}

}  // namespace
}  // namespace tenon::gpu::test

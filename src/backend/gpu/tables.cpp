#include "backend/gpu/tables.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "backend/gpu/sizing.h"
#include "backend/numeric.h"
#include "base/error.h"

namespace tenon::gpu {
namespace {

// Two blocks of threads fit a multiprocessor.
constexpr int kBlocksToFill = 2;
constexpr int kLeastLanes = 8;

class Packer {
 public:
  explicit Packer(std::span<std::byte> memory, size_t used = 0) : memory_(memory), used_(used) {}

  // `values`, and then `padding` until there are `least`.
  template <typename T, typename Values>
  Tables::Section<T> put(const Values& values, int least = 0, T padding = {}) {
    const Tables::Section<T> section{round_up(used_, alignof(T)),
                                     std::max(least, static_cast<int>(std::ranges::size(values)))};
    used_ = section.offset + sizeof(T) * section.count;
    TENON_ASSERT(used_ <= memory_.size());
    T* first = reinterpret_cast<T*>(memory_.data() + section.offset);
    std::fill(std::ranges::copy(values, first).out, first + section.count, padding);
    return section;
  }

  // One section with `values_of` each index below `count`.
  template <typename T, typename ValuesOf>
  Tables::Section<T> join(int count, const ValuesOf& values_of) {
    Tables::Section<T> section = put<T>(values_of(0));
    for (int index = 1; index < count; ++index) section.count += put<T>(values_of(index)).count;
    return section;
  }

  std::span<const std::byte> bytes() const { return memory_.first(used_); }

 private:
  std::span<std::byte> memory_;
  size_t used_;
};

}  // namespace

// A new sequence may take a block from the prefix cache in the step that fills it. That can only be its last.
bool has_lone_rows(const Step& step, const Bounds& bounds) {
  if (step.rows.size() != step.sequences.size()) return false;
  const int block_size = bounds.block_size;
  std::vector<BlockId> filled;
  std::vector<BlockId> before;
  for (const StepRow& row : step.rows) {
    const int block = row.position / block_size;
    for (int group = 0; group < std::ssize(bounds.cache_groups); ++group) {
      if ((row.position + 1) % block_size == 0) filled.push_back(step.block(row.sequence, group, block));
      if (row.position % block_size == 0 &&
          block > bounds.cache_groups[group].first_block(row.position, block_size)) {
        before.push_back(step.block(row.sequence, group, block - 1));
      }
    }
  }
  return std::ranges::find_first_of(before, filled) == before.end();
}

std::vector<int> groups_with_window(const Bounds& bounds, int window) {
  std::vector<int> groups;
  for (int group = 0; group < std::ssize(bounds.cache_groups); ++group) {
    if (bounds.cache_groups[group].window == window) groups.push_back(group);
  }
  return groups;
}

int rows_at(tenon::Rows level, EncoderRows rows) {
  if (level == tenon::Rows::kInputs) return rows.inputs;
  return level == tenon::Rows::kHidden ? rows.hidden : rows.features;
}

void TableWriter::serve(const Program& program, Range ops) {
  for (const Op& op : std::span(program.ops).subspan(ops.begin, ops.size())) {
    if (const auto* pick = std::get_if<op::Pick>(&op); pick != nullptr && pick->list != kNone) {
      listed_levels_[pick->list] = program.tensors[pick->parts.front().in].rows;
    }
    if (const auto* embed = std::get_if<op::Embed>(&op);
        embed != nullptr && embed->key == op::Embed::Key::kTokenOrFiller) {
      TENON_ASSERT(filler_.value_or(embed->filler) == embed->filler);
      filler_ = embed->filler;
    }
    if (const auto* angles = std::get_if<op::RopeAngles>(&op))
      has_rope_sections_ |= !angles->sections.empty();
    const auto* attention = std::get_if<op::Attention>(&op);
    if (attention == nullptr) continue;
    most_heads_ = std::max(most_heads_, program.caches[attention->cache].heads);
    const AttentionKind kind = AttentionKind::of(program, *attention, bounds_);
    if (std::ranges::count(kinds_, kind) == 0) kinds_.push_back(kind);
  }
  TENON_ASSERT(kinds_.size() <= bounds_.cache_groups.size() + kMostTaskLists);
}

bool TableWriter::has_cross_attention() const {
  return std::ranges::count(kinds_, CacheKind::kCross, &AttentionKind::cache) > 0;
}

std::vector<Run> TableWriter::runs_of(const Step& step, const AttentionKind& kind, int first_entry,
                                      std::vector<int>& blocks) const {
  std::vector<Run> runs;
  if (kind.cache == CacheKind::kSelf) {
    const std::vector<int> groups = groups_with_window(bounds_, kind.cache_window);
    for (int index = 0; index < std::ssize(step.sequences); ++index) {
      const Range rows = step.sequences[index].rows;
      const int position = step.rows[rows.begin].position;
      // A window's table has no entries before this.
      const int first = bounds_.cache_groups[groups.front()].first_block(position, bounds_.block_size);
      const int table = first_entry + static_cast<int>(std::ssize(blocks) - first * std::ssize(groups));
      runs.push_back({rows, position, table, 0, std::span(step.rows).subspan(rows.begin, rows.size())});
      for (int block = first; block < ceil_div(position + rows.size(), bounds_.block_size); ++block) {
        for (const int group : groups) blocks.push_back(step.block(index, group, block));
      }
    }
    return runs;
  }
  const int page_segments = page_geometry({kind.cache}, bounds_).block_size / numeric::kSegment;
  for (const AttentionMask& mask : step.masks) {
    if (mask.window != kind.window) continue;
    const int segments = (mask.pages.size() - 1) * page_segments +
                         ceil_div(step.pages_of(mask).back().length, numeric::kSegment);
    runs.push_back({mask.rows, mask.first_key, first_entry + static_cast<int>(blocks.size()), segments});
    for (const auto [page, length] : step.pages_of(mask)) blocks.insert(blocks.end(), {page, length});
  }
  return runs;
}

std::vector<StateRun> TableWriter::state_runs_of(const Step& step, int first_entry,
                                                 std::vector<int>& blocks) const {
  const auto move_table = [&](int table) {
    const int entry = first_entry + static_cast<int>(blocks.size());
    std::copy_n(&step.blocks[table], bounds_.state_blocks, std::back_inserter(blocks));
    return entry;
  };
  std::vector<StateRun> runs;
  int prepared = 0;
  for (StateUse use : step.states) {
    const Range rows = step.sequences[runs.size()].rows;
    const bool is_in_place = use.source == use.own().table;
    for (StateUse::Save& save : std::span(use.saves, use.save_count)) save.table = move_table(save.table);
    if (use.source != StateUse::kZeros) use.source = is_in_place ? use.own().table : move_table(use.source);
    runs.push_back({rows.begin, rows.size(), prepared, use});
    prepared += use.replayed + rows.size();
  }
  return runs;
}

Tables TableWriter::write(const Step& step, Bucket bucket, std::span<std::byte> memory) const {
  using std::views::transform;
  const auto position_of = [](const StepRow& row) { return row.is_long != 0 ? ~row.position : row.position; };
  Packer packer(memory);
  Tables tables{.bucket = bucket,
                .step_rows = static_cast<int>(step.rows.size()),
                .fill = step.fill,
                .encoder_rows = step.encoder_rows};
  tables.has_sampled_tokens = std::ranges::any_of(step.rows, is_sampled, &StepRow::token);
  tables.has_lone_rows = bucket.rows > 0 ? !bucket.mixed : has_lone_rows(step, bounds_);
  tables.tokens = packer.put<int>(step.rows | transform(&StepRow::token), bucket.rows);
  if (filler_) {
    const auto key_of = [filler = *filler_](const StepRow& row) {
      return row.token < 0 ? filler : row.token;
    };
    tables.tokens_or_filler = packer.put<int>(step.rows | transform(key_of), bucket.rows);
  }
  tables.positions = packer.put<int>(step.rows | transform(position_of), bucket.rows);
  if (has_rope_sections_) {
    const auto rotary_position = [&](int index) {
      StepRow shifted = step.rows[index / kRopeAxes];
      shifted.position += shifted.rope_shift.at(index % kRopeAxes);
      return position_of(shifted);
    };
    tables.rotary_positions =
        packer.put<int>(std::views::iota(0, kRopeAxes * tables.step_rows) | transform(rotary_position),
                        kRopeAxes * bucket.rows);
  }
  for (int group = 0; group < std::ssize(bounds_.cache_groups); ++group) {
    const auto place_of = [&](const StepRow& row) {
      return CachePlace{step.block(row.sequence, group, row.position / bounds_.block_size),
                        row.position % bounds_.block_size};
    };
    tables.places[group] = packer.put<CachePlace>(step.rows | transform(place_of), bucket.rows, {kNone});
  }
  if (bounds_.recent_hidden > 0) {
    tables.hidden_before = packer.put<int>(step.hidden | transform(&HiddenLink::before), bucket.rows, kNone);
    tables.hidden_keep = packer.put<int>(step.hidden | transform(&HiddenLink::keep), bucket.rows, kNone);
  }
  tables.logit_rows = packer.put<int>(step.logit_rows, bucket.rows, kNone);
  tables.samples = packer.put<DeviceSample>(step.samples, tables.logit_rows.count);
  for (ListId list = 0; list < kMaxLists; ++list) {
    const bool padded = list == kRowsWithMedia ? bucket.media : bounds_.pools && list <= kPositionIds;
    tables.lists[list] = packer.put<int>(step.lists[list], padded ? bucket.rows : 0, kNone);
  }
  if (bucket.adapters) {
    const auto slots_of = transform([&](int row) { return step.adapter_of(row); });
    tables.slots = packer.put<int>(std::views::iota(0, tables.step_rows) | slots_of, bucket.rows, kNone);
    tables.logit_slots = packer.put<int>(step.logit_rows | slots_of, bucket.rows, kNone);
    tables.media_slots =
        packer.put<int>(step.lists[kRowsWithMedia] | slots_of, tables.lists[kRowsWithMedia].count, kNone);
  }
  tables.inputs = packer.put<float>(step.inputs);

  const int lanes = std::clamp(kBlocksToFill * multiprocessors_ / most_heads_, kLeastLanes, kMostLanes);
  const int edit_words = static_cast<int>(step.edits.size() * sizeof(LogitEdit) / sizeof(int));
  std::vector<int> blocks;
  std::map<std::pair<CacheKind, int>, std::vector<Run>> runs;
  for (const AttentionKind& kind : kinds_) {
    const auto [own, is_new] =
        runs.try_emplace({kind.cache, kind.cache == CacheKind::kSelf ? kind.cache_window : kind.window});
    if (is_new) own->second = runs_of(step, kind, edit_words, blocks);
    // A graph fixes task_heads, so a mixed bucket cuts blocksparse attention by head whatever its runs are.
    AttentionKind cut = kind;
    if (bucket.mixed && kind.sparse) cut.group = 1;
    const AttentionWork work = cut_attention(cut, own->second, lanes, spread_slots(kind.cache, bounds_));
    const int rows = kind.cache == CacheKind::kSelf || bucket.media ? bucket.rows : 0;
    tables.attention.push_back(
        {kind, work.task_heads, packer.put<AttentionTask>(work.tasks, rows > 0 ? rows + lanes : 0),
         packer.put<AttentionTask>(work.wide_tasks, bucket.mixed ? work.most_wide_tasks(rows) : 0),
         packer.put<AttentionMerge>(work.merges, std::min(rows, lanes))});
    if (!kind.bidirectional) continue;
    const auto end_of = [&](const StepRow& row) { return row.visible_end(kind.lookahead); };
    tables.attention.back().span_ends = packer.put<int>(step.rows | transform(end_of), bucket.rows);
  }
  if (bounds_.state_blocks > 0 && step.encoder_rows.hidden == 0) {
    tables.state_runs = packer.put<StateRun>(state_runs_of(step, edit_words, blocks),
                                             std::min(bucket.rows, bounds_.sequences));
    tables.run_of_row = packer.put<int>(step.rows | transform(&StepRow::sequence), bucket.rows, kNone);
  }

  // Only these two differ in size among the steps of a bucket, so they come last and share one address.
  tables.edits = packer.put<LogitEdit>(step.edits);
  tables.blocks = {tables.edits.offset, edit_words + packer.put<int>(blocks).count};
  tables.bytes = packer.bytes();
  return tables;
}

Tables TableWriter::write_pass(std::span<const Step* const> pieces, std::span<std::byte> memory) const {
  using std::views::transform;
  const auto count = static_cast<int>(pieces.size());
  Step masks;
  std::vector<EncoderRows> firsts;
  std::vector<int> first_keys{0};
  for (int index = 0; index < count; ++index) {
    const Step& piece = *pieces[index];
    const EncoderRows first = firsts.emplace_back(masks.encoder_rows);
    for (const AttentionMask& mask : piece.masks) {
      TENON_ASSERT(mask.pages.size() == 1);
      const VisiblePage seen{0, first_keys[index] + piece.pages_of(mask).front().length};
      masks.add_mask(mask.rows + first.hidden, std::array{seen}, first_keys[index] + mask.first_key,
                     mask.window);
    }
    const auto [inputs, hidden, features] = piece.encoder_rows;
    first_keys.push_back(first_keys[index] + round_up(hidden, numeric::kSegment));
    masks.encoder_rows = {first.inputs + inputs, first.hidden + hidden, first.features + features};
  }
  TENON_ASSERT(masks.encoder_rows.hidden <= bounds_.rows(tenon::Rows::kHidden) &&
               first_keys.back() <= page_geometry({CacheKind::kEncoder}, bounds_).block_size);
  Tables tables = write(masks, {}, memory);

  // The long arrays go straight from the pieces to `memory`.
  Packer packer(memory, tables.bytes.size());
  tables.inputs = packer.join<float>(count, [&](int index) { return std::span(pieces[index]->inputs); });
  for (ListId list = 0; list < kMaxLists; ++list) {
    const std::optional<tenon::Rows> level = listed_levels_[list];
    tables.lists[list] = packer.join<int>(count, [&](int index) {
      const int first = level ? rows_at(*level, firsts[index]) : 0;
      return pieces[index]->lists[list] | transform([first](int row) { return row < 0 ? row : first + row; });
    });
  }
  if (count > 1) {
    tables.places.front() = packer.join<CachePlace>(count, [&](int index) {
      return std::views::iota(0, pieces[index]->encoder_rows.hidden) |
             transform([first = first_keys[index]](int row) { return CachePlace{0, first + row}; });
    });
  }
  tables.bytes = packer.bytes();
  return tables;
}

}  // namespace tenon::gpu

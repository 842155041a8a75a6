#pragma once

#include <array>
#include <compare>
#include <optional>
#include <span>
#include <vector>

#include "backend/gpu/attention_tasks.h"

namespace tenon::gpu {

// The shape of the steps that one graph replays: this many rows, of which the last may be padding. Unless it
// is mixed, each is a lone row, and has logits.
struct Bucket {
  int rows = 0;           // none for a step that is no graph's
  bool media = false;     // whether any of them has cross-attention
  bool mixed = false;     // with prompt chunks or draft tokens
  bool drafts = false;    // as Step::drafts, with or without a graph
  bool adapters = false;  // whether any row has one, likewise
  bool probes = false;    // as Step::probes, which no graph does

  // The logit rows of a mixed step may be few or none, so its head is left out of the graph.
  bool has_head() const { return rows > 0 && !mixed; }
  auto operator<=>(const Bucket&) const = default;
};

// A step as kernels read it: arrays, one after another, that go to each rank in one transfer. For a bucket,
// every offset, and every count that a kernel is given, is the same whatever the step.
struct Tables {
  template <typename T>
  struct Section {
    size_t offset = 0;
    int count = 0;
  };
  struct Tasks {
    AttentionKind kind;
    int task_heads = 1;
    Section<AttentionTask> tasks;
    Section<AttentionTask> wide_tasks;
    Section<AttentionMerge> merges;
    Section<int> span_ends;  // if it is bidirectional
  };

  std::span<const std::byte> bytes;
  Bucket bucket;
  int step_rows = 0;  // without padding
  bool has_sampled_tokens = false;
  bool has_lone_rows = false;
  PageFill fill;
  EncoderRows encoder_rows;

  Section<int> tokens;
  Section<int> tokens_or_filler;  // if an Embed wants them
  Section<int> positions;
  Section<int> rotary_positions;  // kRopeAxes for each row, if a RopeAngles wants them

  std::array<Section<CachePlace>, kMaxCacheGroups>
      places;                  // by group; a pass has them only if it has several pieces
  Section<int> hidden_before;  // see HiddenLink
  Section<int> hidden_keep;
  Section<int> logit_rows;
  Section<DeviceSample> samples;
  // With adapters: the slot of each row, of each logit row, and of each row with media.
  Section<int> slots;
  Section<int> logit_slots;
  Section<int> media_slots;
  std::array<Section<int>, kMaxLists> lists;
  Section<float> inputs;
  std::vector<Tasks> attention;
  Section<StateRun> state_runs;
  Section<int> run_of_row;
  Section<LogitEdit> edits;
  Section<int> blocks;  // begins where the edits do
};

// Whether each row is its sequence's only one, and sees no key that another row writes.
bool has_lone_rows(const Step& step, const Bounds& bounds);

// The cache groups with this window. Their block tables are interleaved in this order, and so one list of
// tasks serves them all.
std::vector<int> groups_with_window(const Bounds& bounds, int window);

// `level` is kInputs, kHidden or kFeatures.
int rows_at(tenon::Rows level, EncoderRows rows);

// Writes the tables for one part, the encoder or the decoder, of some ranks' programs.
class TableWriter {
 public:
  TableWriter(const Bounds& bounds, int multiprocessors)
      : bounds_(bounds), multiprocessors_(multiprocessors) {}

  void serve(const Program& program, Range ops);
  bool has_cross_attention() const;

  Tables write(const Step& step, Bucket bucket, std::span<std::byte> memory) const;
  // An encoder's pass. At each level the pieces' rows follow one another, and in the page each piece's keys
  // begin a segment.
  Tables write_pass(std::span<const Step* const> pieces, std::span<std::byte> memory) const;

 private:
  std::vector<StateRun> state_runs_of(const Step& step, int first_entry, std::vector<int>& blocks) const;
  std::vector<Run> runs_of(const Step& step, const AttentionKind& kind, int first_entry,
                           std::vector<int>& blocks) const;

  Bounds bounds_;
  int multiprocessors_;
  int most_heads_ = 1;
  std::vector<AttentionKind> kinds_;
  std::optional<TokenId> filler_;
  bool has_rope_sections_ = false;
  // The level whose rows each list names; none if it names the entries of a table.
  std::array<std::optional<tenon::Rows>, kMaxLists> listed_levels_;
};

}  // namespace tenon::gpu

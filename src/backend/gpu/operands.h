#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/adapter_rules.h"
#include "backend/state_layout.h"
#include "checkpoint/weight_format.h"
#include "graph/activation.h"
#include "graph/pool_method.h"
#include "graph/rope_sections.h"
#include "graph/routing.h"
#include "graph/sampling.h"

// What each kernel is given. Every pointer is one that the device can follow. Rows begin on 16 bytes and are
// padded to whole panels, as are vectors; a kernel may read and write the padding, which may hold anything.
namespace tenon::gpu {

// The bits of a weight, an activation or a cached key or value.
using Half = uint16_t;
enum class HalfType : uint8_t { kF16, kBF16 };

// A matrix is stored as blocks of kTile channels x kDepth inputs, each row-major. A panel's blocks follow one
// another, and the last is filled with zeros.
constexpr int kTile = 16;
constexpr int kDepth = 64;

// A product's inputs are cut into this many segments, whose sums are added left to right. Each is a whole
// number of block pairs, the most that any kernel takes at once.
constexpr int kSumSegments = 4;
constexpr int kPairDepth = 2 * kDepth;

// Queries in one attention task: its rows times the heads that it takes. A wide task has twice the rows.
constexpr int kTaskQueries = 64;
constexpr int kMaxHeadSize = 512;

// Of the widest heads, shared memory holds half as many.
TENON_PORTABLE constexpr int task_queries(int head_size) {
  return head_size > kMaxHeadSize / 2 ? kTaskQueries / 2 : kTaskQueries;
}

// Sources that one launch of Copy takes.
constexpr int kMaxSources = 8;

template <typename Element>
struct Strided {
  Element* data = nullptr;
  int stride = 0;  // elements

  TENON_PORTABLE Element* row(int index) const { return data + int64_t{stride} * index; }
};
using Rows = Strided<Half>;
using FloatRows = Strided<float>;

using Code = WeightFormat::Code;

// A quantized panel is its blocks of codes, and then a header for each group of inputs.
//
// A block is words of codes, as [run of inputs][channel][quarter]. Quarter q has inputs 2q and 2q + 1 of
// every eight in its run, which is what one lane gives a matrix instruction. Bytes follow one another from
// the low bits up. Of 4-bit codes, the even inputs are in the low half of the word and the odd in the high,
// so that one mask picks a pair. A header has up to three planes of a Half for each channel: the top of its
// fp32 scale, the bottom, and its zero in bf16. NVFP4's one plane has the FP8 scales of a block's two halves,
// the first in the low byte.
struct Codes {
  Code code = Code::kPlain;
  int group = kQuantBlock;
  int planes = 0;  // those left out are zero

  static constexpr int kMostPlanes = 3;
  static constexpr int kQuarters = 4;

  static constexpr Codes of(const WeightFormat& format) {
    if (format.code == Code::kPlain) return {};
    return {format.code, format.group,
            format.has_zeros                                                   ? 3
            : format.scale_type == DType::kBF16 || format.code == Code::kNvFp4 ? 1
                                                                               : 2};
  }
  TENON_PORTABLE constexpr int bits() const {
    return code == Code::kPlain ? 16 : code == Code::kInt8 || code == Code::kFp8 ? 8 : 4;
  }
  TENON_PORTABLE constexpr int block_halves() const { return kTile * kDepth * bits() / 16; }
  TENON_PORTABLE constexpr int run() const { return kQuarters * 32 / bits(); }
  // Where in a block a code is: in which word, and from which bit.
  TENON_PORTABLE constexpr int word_of(int channel, int input) const {
    return (input / run() * kTile + channel) * kQuarters + input % 8 / 2;
  }
  TENON_PORTABLE constexpr int shift_of(int input) const {
    return bits() == 4 ? input % run() / 8 * 4 + input % 2 * 16 : (input % run() / 8 * 2 + input % 2) * 8;
  }
};

struct Matrix {
  const Half* data = nullptr;
  int channels = 0;  // whole panels
  int inputs = 0;
  Codes codes;
  // Whether 16-bit arithmetic decodes every 4-bit code exactly, which is faster.
  bool decodes_in_halves = false;

  TENON_PORTABLE constexpr int blocks() const { return (inputs + kDepth - 1) / kDepth; }
  TENON_PORTABLE constexpr int segment_blocks() const {
    return 2 * ((blocks() + 2 * kSumSegments - 1) / (2 * kSumSegments));
  }
  // Whether each pair of blocks has one scale for a channel, as products with FP8 inputs need.
  constexpr bool scales_whole_pairs() const { return codes.group % kPairDepth == 0 || codes.group >= inputs; }
  // Without codes, that of a weight.
  TENON_PORTABLE constexpr int64_t offset(int channel, int input) const {
    const int64_t block = int64_t{channel / kTile} * blocks() + input / kDepth;
    return (block * kTile + channel % kTile) * kDepth + input % kDepth;
  }
  // In a panel.
  TENON_PORTABLE constexpr int header_offset(int group) const {
    return blocks() * codes.block_halves() + group * codes.planes * kTile;
  }
  TENON_PORTABLE constexpr int64_t panel_offset(int panel) const {
    return int64_t{panel} * header_offset((inputs + codes.group - 1) / codes.group);
  }
};

// One layer's blocks. For each head, a block has tiles of kTile positions: their keys, then their values,
// each [position][padded_size]. With codes, a byte each, the keys' scales and the values' follow, in fp32.
struct Cache {
  Half* data = nullptr;
  int heads = 0;
  int head_size = 0;
  int padded_size = 0;  // a multiple of kTile; the padding is written as zeros
  int block_size = 0;
  Code code = Code::kPlain;  // kInt8 is signed here
  int blocks = 0;
  int other_units = 0;  // in each block, which are other layers'

  TENON_PORTABLE int line_halves() const { return code == Code::kPlain ? padded_size : padded_size / 2; }
  TENON_PORTABLE int tile_halves() const {
    return 2 * kTile * (line_halves() + (code == Code::kPlain ? 0 : 2));
  }
  // A tile is named by how many of these come before it, and a block must be whole ones. Tiles of codes have
  // sizes with no small common multiple, so their unit is the largest that divides them all.
  TENON_PORTABLE int unit_halves() const { return code == Code::kPlain ? tile_halves() : 4 * kTile; }
  TENON_PORTABLE int tile_units() const { return code == Code::kPlain ? 1 : tile_halves() / unit_halves(); }
  // This layer's, in a block.
  TENON_PORTABLE int own_units() const { return heads * (block_size / kTile) * tile_units(); }
  TENON_PORTABLE int tile_of(int block, int head, int position_in_block) const {
    return block * (own_units() + other_units) +
           (head * (block_size / kTile) + position_in_block / kTile) * tile_units();
  }
  TENON_PORTABLE Half* line(int tile, int position, bool of_value) const {
    return data + int64_t{tile} * unit_halves() + (position % kTile + (of_value ? kTile : 0)) * line_halves();
  }
  TENON_PORTABLE float* scale(int tile, int position, bool of_value) const {
    return reinterpret_cast<float*>(line(tile, 0, true) + kTile * line_halves()) + position % kTile +
           (of_value ? kTile : 0);
  }
};

// Rows in FP8, each with a scale that takes its largest value to the largest code. The codes are in the order
// of a matrix's, two in a Half, and are filled with zeros to whole pairs of blocks.
struct Fp8Rows {
  Rows codes;
  float* scales = nullptr;

  TENON_PORTABLE static constexpr int halves(int width) {
    return (width + kPairDepth - 1) / kPairDepth * kDepth;
  }
};

// Names one of the kernels that can run an op; Runtime::variants() lists them. This one stands for whichever
// portable kernel a rule of thumb picks.
constexpr int kUsualVariant = 0;

// For work on routed rows; see op::Routes. Each expert's weights and vectors follow those of the one before.
struct Experts {
  int count = 0;  // none for rows that are not routed
  const int* starts = nullptr;
  const int* sources = nullptr;  // if the input has a row for each token
  Rows gathered;                 // then room for each routed row's, which some kernels need together
};

// See op::Linear and op::ExpertLinear.
struct Linear {
  HalfType type{};
  Rows in;
  int rows = 0;
  Matrix weight;
  bool gated = false;
  const float* bias = nullptr;
  Activation activation = Activation::kIdentity;
  float limit = 0;
  Rows residual;  // from this rank's first channel
  Rows out;
  FloatRows logits;  // in place of `out`
  // If set, FP8 weights multiply these in place of `in`. The tensor cores sum one pair of blocks at a time,
  // which is then scaled and added in fp32.
  Fp8Rows fp8;
  bool fills_fp8 = false;  // from `in`, unless the op before has done that
  int variant = kUsualVariant;
  int* timed_out = nullptr;  // pinned; a kernel that gives up a wait sets it, and its results are then wrong
  float scale = 1;
  const float* channel_scales = nullptr;
  Experts experts;  // with them, `weight` is the first one's, and there is no residual and no FP8 input
};

// The adapters of one op's rows; see backend/adapter_rules.h. Their matrices are row-major, with rows of
// whole kRankGroups.
struct Adapters {
  const int* slots = nullptr;  // of each row; negative for none
  const std::byte* memory = nullptr;
  int64_t slot_bytes = 0;
  int op = 0;
  AdapterParts parts;
  int most_rank = 0;
};

// Multiplies each row by its adapter's `down`.
struct AdaptDown {
  HalfType type{};
  Adapters adapters;
  Rows in;
  int rows = 0;
  int width = 0;
  Rows low;
};

// Adds `up` times that to the sums of a product that had no epilogue, and then does the epilogue.
struct AdaptUp {
  Adapters adapters;
  Rows low;
  FloatRows sums;  // which may be the product's logits
  Linear product;
};

struct Norm {
  HalfType type{};
  Rows in;
  int rows = 0;
  int width = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  Rows out;
  Fp8Rows fp8;   // if set, it gets `out` too
  int runs = 1;  // of `width` columns, in a row
  Rows residual;
  const float* scale = nullptr;
};

// See op::Elementwise.
struct Elementwise {
  HalfType type{};
  Rows in;
  int rows = 0;
  int width = 0;
  const float* low = nullptr;
  const float* high = nullptr;
  Activation activation = Activation::kIdentity;
  Rows factor;  // from its first column
  Rows out;
  bool broadcasts = false;  // the first column of `in`
};

// See op::PoolRows.
struct PoolRows {
  HalfType type{};
  Rows in;
  int rows = 0;  // of `out`
  int width = 0;
  int group = 1;
  float scale = 1;
  const float* bias = nullptr;
  const float* gain = nullptr;
  Rows out;
};

// See op::PoolTokens. Row r is made of the rows from firsts[r] to lasts[r], unless those are negative.
struct PoolTokens {
  HalfType type{};
  Rows in;
  int width = 0;
  PoolMethod method = PoolMethod::kMean;
  const int* firsts = nullptr;
  const int* lasts = nullptr;
  int rows = 0;  // of the output
  Rows out;
  FloatRows floats;  // in place of `out`
};

// A row whose key is another rank's is left alone. A negative key gives embedded_row(key) of `features`, or
// zeros if there are none.
struct Embed {
  HalfType type{};
  const int* keys = nullptr;
  int rows = 0;
  Matrix table;
  int first_key = 0;
  int end_key = 0;
  float scale = 1;
  FloatRows features;
  Rows out;
  const float* factors = nullptr;  // if set, one for each row, by which it is multiplied too
};

// Adds its adapter's part to each row that an Embed has looked up.
struct AdaptEmbed {
  Adapters adapters;
  Embed embed;
};

// See op::AddFeatures. A row has media if its key is negative, as in Embed.
struct AddFeatures {
  HalfType type{};
  const int* keys = nullptr;
  Rows in;
  int rows = 0;
  int width = 0;
  FloatRows features;  // from the op's column
  Rows out;
};

// out = left + share * right, as op::Add has it.
struct Add {
  HalfType type{};
  Rows left;
  Rows right;
  int rows = 0;  // of `right`
  int width = 0;
  const float* gate = nullptr;
  bool complement = false;
  const int* targets = nullptr;  // if set, each row's place in `left` and `out`; negative for none
  Rows out;
};

// Column c of row list[r * group] of `in`, or zero if that is negative, goes to column c * step of row r.
// Without a list, it comes from row r.
struct Pick {
  Rows in;
  int width = 0;
  const int* list = nullptr;
  int group = 1;
  int rows = 0;
  int step = 1;
  Rows out;
  Rows other;                    // if set, a listed row below -1 is row -2 - that of this
  const int* targets = nullptr;  // if set, where each row goes in place of r; negative for nowhere
};

// Column c of `out` is column order[c] of `in`, for a product whose weights are stored in another order.
struct Reorder {
  Rows in;
  int rows = 0;
  int width = 0;
  const float* order = nullptr;
  Rows out;
  Experts experts;  // each of which has an order of its own
};

struct Convert {
  HalfType type{};
  Rows halves;
  FloatRows floats;  // which need neither padding nor alignment
  int rows = 0;
  int width = 0;
  bool widens = false;  // from `halves` to `floats`
};

struct RopeAngles {
  const int* positions = nullptr;
  int rows = 0;
  const float* frequencies = nullptr;
  int pairs = 0;
  float magnitude = 1;
  FloatRows out;  // cosines, then sines
  // A row whose position is given as ~position takes this, and the frequencies after the first `pairs`.
  float long_magnitude = 1;
  int axes = 1;           // the positions of each row; see op::RopeAngles
  RopeSections sections;  // unless it is empty, it says which of them turns each pair
};

struct CachePlace {
  int block = 0;     // negative: the row is only padding, and is not cached
  int position = 0;  // in the block
};

// See op::Route. Rows that are only padding get no expert, so that they cost no reading of weights. Their
// routed rows come after the last expert's.
struct Route {
  FloatRows logits;
  int rows = 0;
  Routing routing;
  const float* choice_bias = nullptr;
  const float* expert_scales = nullptr;
  const CachePlace* cache_places = nullptr;  // if set, they tell which rows are padding
  int* chosen = nullptr;                     // scratch, as large as `places`
  int* places = nullptr;
  FloatRows shares;
  int* starts = nullptr;
  int* sources = nullptr;
};

// See op::MixExperts.
struct MixExperts {
  HalfType type{};
  Rows in;
  int rows = 0;  // of `out`
  int width = 0;
  int top_k = 0;
  const int* places = nullptr;
  FloatRows shares;
  Rows residual;  // from this rank's first channel
  Rows out;
};

// See op::CacheWrite. A product on tensor cores can mask a position only by multiplying it by zero. So a
// value that is not finite is cached as the largest finite one, and its key as NaN, which spoils whatever
// does see it.
struct CacheWrite {
  HalfType type{};
  Rows qkv;
  int rows = 0;
  int query_heads = 0;
  int kv_heads = 0;  // the cache's, or none
  float query_scale = 1;
  FloatRows angles;
  int pairs = 0;
  const float* query_gain = nullptr;
  const float* key_gain = nullptr;
  float epsilon = 0;
  Cache cache;
  const CachePlace* places = nullptr;  // without them, row r is position r of `page`
  int page = 0;
  bool values_are_keys = false;
  const float* value_gain = nullptr;
};

// Consecutive rows, and the segments of keys that they are to see.
struct AttentionTask {
  int first_row = 0;
  int rows = 0;      // none in a task that is only padding
  int position = 0;  // of the first row, in causal attention; otherwise of the first key that is seen
  // Where its keys are listed in Attention::blocks: a block table, or for each page its block and length.
  int table = 0;
  int first_segment = 0;
  int end_segment = 0;
  // If it is not negative the task has one row, and leaves what each segment gives in the slots from here on.
  int first_slot = -1;
  int merge = 0;  // which then has all of the row's slots
};

// A row whose segments were spread over several tasks. The last of them to finish merges the slots.
struct AttentionMerge {
  int first_slot = 0;
  int slots = 0;
};

// For each query head, a slot holds a maximum and a sum, and then cache.padded_size weighted values.
constexpr int kSlotHeader = 2;

// See op::Attention.
struct Attention {
  HalfType type{};
  Rows qkv;
  Cache cache;
  int query_heads = 0;
  bool causal = true;
  int window = 0;
  struct Sparse {
    int block = 0;
    int local_blocks = 0;
    int stride = 1;
    int head_step = 0;
    int first_head = 0;
  } sparse;
  // If set, each row's StepRow::visible_end(). A task's segments must then reach as far as its last row sees.
  const int* span_ends = nullptr;
  float soft_cap = 0;
  const float* sinks = nullptr;

  int task_heads = 1;  // how many of a KV head's query heads one block of threads takes
  const AttentionTask* tasks = nullptr;
  int task_count = 0;
  const AttentionTask* wide_tasks = nullptr;
  int wide_count = 0;
  const AttentionMerge* merges = nullptr;
  const int* blocks = nullptr;
  int table_step = 1;  // from one entry of a block table to the next, since several may be interleaved
  float* slots = nullptr;
  int* counters = nullptr;  // one for each query head of each merge; zero before and after
  Rows out;
  // If it has rows, the kernel does this first, and leaves `qkv` as it is. Then every run must be one row,
  // and none may see another's.
  CacheWrite write;
  int variant = kUsualVariant;  // for the wide tasks
  int* timed_out = nullptr;     // as in Linear
  int first_position = 0;
};

// One sequence's part of a DeltaRule.
struct StateRun {
  int first_row = 0;
  int rows = 0;            // none in a run that is only padding
  int first_prepared = 0;  // its rows there begin with the replayed ones
  StateUse use;            // whose tables are in DeltaRule::blocks
};

// See op::DeltaRule.
struct DeltaRule {
  HalfType type{};
  Rows in;
  FloatRows gates;
  int rows = 0;
  StateView state;
  const float* convolution = nullptr;
  const float* log_rates = nullptr;
  const float* step_bias = nullptr;
  const float* gain = nullptr;
  float epsilon = 0;
  const StateRun* runs = nullptr;
  int run_count = 0;
  const int* run_of_row = nullptr;  // negative for a row that is only padding
  const int* blocks = nullptr;
  // Scratch. A row has a line of the geometry's for each convolved head, and then each value head's write
  // strength and decay.
  FloatRows prepared;
  Rows out;

  static constexpr int prepared_floats(const StateGeometry& geometry) {
    return geometry.shape.convolved_heads() * geometry.line_floats() +
           round_up(2 * geometry.shape.value_heads, kTile);
  }
};

struct AdjustLogits {
  FloatRows logits;
  int rows = 0;
  int width = 0;
  float scale = 1;
  const int* banned = nullptr;
  int banned_count = 0;
  float soft_cap = 0;
};

// Leaves the logits as they are. `sampled` may be in pinned memory.
struct Sample {
  FloatRows logits;
  int rows = 0;
  int width = 0;
  const DeviceSample* samples = nullptr;
  Sampled* sampled = nullptr;
  const LogitEdit* edits = nullptr;
  // Row r's own token is tokens[token_rows[r]].
  const int* tokens = nullptr;
  const int* token_rows = nullptr;
  int parts = 1;  // how many blocks of threads share a row, which changes no bit
  std::byte* scratch = nullptr;
  int* counters = nullptr;  // one for each row; zero before and after
};

// See op::SpreadLogits.
struct SpreadLogits {
  FloatRows in;
  const float* sources = nullptr;
  int rows = 0;
  int width = 0;  // of `out`
  FloatRows out;
};

// Replaces each sampled_token(i) among the keys with sampled[i].token.
struct CarryTokens {
  int* keys = nullptr;
  int rows = 0;
  int first_sampled = 0;  // sampled_token(0)
  const Sampled* sampled = nullptr;
};

// Copies rows between any memories that the device can reach. Sizes are counted in Halfs, and nothing needs
// alignment or padding.
struct Copy {
  struct Source {
    Rows from;
    int width = 0;
    int column = 0;  // in `to`
    // With `keys`, it gives only the rows whose key is in this range.
    int first_key = 0;
    int end_key = 0;
  };

  Source sources[kMaxSources];
  int source_count = 0;
  int rows = 0;
  const int* keys = nullptr;
  Rows to;
  bool in_background = false;  // on few multiprocessors, beside other work
};

// For the start-up check: values from -reach to reach, which depend only on their place and the seed.
struct Noise {
  HalfType type{};
  Rows out;
  int rows = 0;
  int width = 0;
  float reach = 1;
  uint64_t seed = 0;
  bool sparse = false;  // with all but one value in each kPairDepth zero
};

// And a hash of some rows' bits, which is the sum of all the parts. These may be in pinned memory.
struct Digest {
  static constexpr int kMostParts = 256;

  Rows in;
  int rows = 0;
  int width = 0;
  uint64_t* parts = nullptr;  // the unused ones are left as they are
};

}  // namespace tenon::gpu

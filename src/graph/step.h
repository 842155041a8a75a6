#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <tuple>
#include "base/range.h"
#include "base/token.h"
#include "graph/caches.h"
#include "graph/rope_sections.h"
#include "graph/sampling.h"
#include "graph/state.h"

namespace tenon {

constexpr int kNone = -1;

// One position of one sequence.
struct StepRow {
  TokenId token = 0;  // or embedded_row(i), or sampled_token(i)
  int position = 0;
  int sequence = 0;
  int is_long = 0;   // 1 if its sequence has outgrown the short rotary factors
  int span_end = 0;  // in a text or an image whose tokens see one another, the position after its last
  std::array<int, kRopeAxes> rope_shift{};  // each of its rotary positions, less `position`

  // The position after the last that it sees in bidirectional attention; see op::Attention.
  int visible_end(int lookahead) const {
    return std::max(position + 1, lookahead == 0 ? span_end : std::min(span_end, position + 1 + lookahead));
  }

  bool operator==(const StepRow&) const = default;
};

// Stands in place of a token for a row whose input is row `index` of the encoder cache. Its own inverse.
constexpr int embedded_row(int index) { return -1 - index; }

// Stands in place of the token that the device samples for logit row `index` of the step before.
constexpr int sampled_token(int index) { return (1 << 30) + index; }
constexpr bool is_sampled(TokenId token) { return token >= sampled_token(0); }

struct StepSequence {
  Range rows;  // consecutive positions
  // For each cache group, where in Step::blocks its first block would be. A window's table begins later.
  std::array<int, kMaxCacheGroups> block_tables{};
  int adapter = kNone;  // the slot that holds it

  bool operator==(const StepSequence&) const = default;
};

// The first `length` positions of a page.
struct VisiblePage {
  BlockId page = 0;
  int length = 0;

  bool operator==(const VisiblePage&) const = default;
};

// Rows that all see the same keys, with no causal order.
struct AttentionMask {
  Range rows;
  Range pages;  // in Step::seen
  // Of an encoder, whose masks have one page each.
  int first_key = 0;  // the rows see none before it
  int window = 0;     // the mask is for attention with this op::Attention::window

  bool operator==(const AttentionMask&) const = default;
};

// The rows at each of an encoder's levels, for one piece.
struct EncoderRows {
  int inputs = 0;
  int hidden = 0;
  int features = 0;  // its output

  bool operator==(const EncoderRows&) const = default;
};

// An encoder's output, which the step projects into a page of the cross cache before any row attends to it.
struct PageFill {
  BlockId slot = kNone;  // its one block of the encoder cache
  BlockId page = kNone;

  bool operator==(const PageFill&) const = default;
};

// A draft head pairs each token with the hidden state of the position before. Between steps, those states are
// rows of a store on the last stage's ranks.
struct HiddenLink {
  int before = kNone;  // a row of the store, or step_row(i); kNone for zeros
  int keep = kNone;    // the row of the store that takes this row's own state, if any

  // Stands for a row of the same step. Its own inverse.
  static constexpr int step_row(int index) { return -2 - index; }
  bool operator==(const HiddenLink&) const = default;
};

// Names one of a step's lists of rows or of table entries, in which kNone stands for zeros.
using ListId = int;
constexpr int kMaxLists = 10;
// Those of a step. An image or audio encoder numbers its own.
constexpr ListId kRowsWithMedia = 0;  // those that see a cross page; AttentionMask::rows counts these
// A model that pools has these too.
constexpr ListId kPooledFrom = 1;   // for each logit row, the first of the rows that end with it
constexpr ListId kSegmentIds = 2;   // for each row, 1 in the second text of a pair, and otherwise 0
constexpr ListId kPositionIds = 3;  // for each row, its entry in a table of positions

// All that the ranks need to run one step of the decoder, or one pass of the encoder. It holds no pointers,
// so it can be sent anywhere.
struct Step {
  std::vector<StepRow> rows;
  std::vector<StepSequence> sequences;
  std::vector<BlockId> blocks;
  std::vector<StateUse> states;       // one for each sequence, if the model has recurrent layers
  std::vector<int> logit_rows;        // the rows whose logits are wanted; any number for each sequence
  std::vector<DeviceSample> samples;  // one for each of those, or none if the host wants them all
  std::vector<LogitEdit> edits;

  std::array<std::vector<int>, kMaxLists> lists;
  std::vector<AttentionMask> masks;
  std::vector<VisiblePage> seen;
  PageFill fill;
  EncoderRows encoder_rows;
  std::vector<float> inputs;  // the encoder's

  std::vector<HiddenLink> hidden;  // with a draft head, one for each row
  bool drafts = false;             // whether the draft head runs in place of the model
  bool probes = false;             // whether it leaves the tensors of each ProbedHead

  bool empty() const { return rows.empty() && fill.page == kNone; }

  // Whether the host is to see one of its logit rows, and any of them.
  bool wants_logits(int logit_row) const {
    return samples.empty() || samples[logit_row].kind == DeviceSample::Kind::kOnHost;
  }
  bool wants_logits() const {
    return samples.empty()
               ? !logit_rows.empty()
               : std::ranges::count(samples, DeviceSample::Kind::kOnHost, &DeviceSample::kind) > 0;
  }

  // Has `seeing`, which follow the rows of earlier masks of their window, see `pages`.
  void add_mask(Range seeing, std::span<const VisiblePage> pages, int first_key = 0, int window = 0) {
    masks.push_back({seeing, Range{0, static_cast<int>(pages.size())} + static_cast<int>(seen.size()),
                     first_key, window});
    seen.insert(seen.end(), pages.begin(), pages.end());
  }
  std::span<const VisiblePage> pages_of(const AttentionMask& mask) const {
    return std::span(seen).subspan(mask.pages.begin, mask.pages.size());
  }

  int adapter_of(int row) const { return sequences[rows[row].sequence].adapter; }

  bool has_adapters() const {
    return std::ranges::any_of(sequences, [](const StepSequence& one) { return one.adapter != kNone; });
  }

  const BlockId& block(int sequence, int group, int index) const {
    return blocks[sequences[sequence].block_tables[group] + index];
  }

  static auto fields(auto& self) {
    auto& [rows, sequences, blocks, states, logit_rows, samples, edits, lists, masks, seen, fill,
           encoder_rows, inputs, hidden, drafts, probes] = self;
    return std::tuple_cat(std::tie(rows, sequences, blocks, states, logit_rows, samples, edits, masks, seen,
                                   fill, encoder_rows, inputs, hidden, drafts, probes),
                          std::apply([](auto&... list) { return std::tie(list...); }, lists));
  }
  bool operator==(const Step&) const = default;
};

// For processes of the same build: the bytes are in the machine's order.
std::vector<std::byte> serialize(const Step& step);
Step deserialize_step(std::span<const std::byte> bytes);

}  // namespace tenon

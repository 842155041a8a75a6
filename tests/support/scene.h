#pragma once

#include "models/passes.h"
#include "support/bench.h"
#include "support/media_models.h"

namespace tenon::testing {

// Three pieces, and a prompt each of whose rows takes or sees some of them.
class Scene {
 public:
  static constexpr int kPieces = 3;
  static constexpr int kRows = 40;

  Scene(const Encoder& encoder, Dice& dice) : encoder_(encoder) {
    for (BlockId slot = 0; slot < kPieces; ++slot) {
      const Piece piece = random_piece(encoder.spec, dice);
      passes_.push_back(
          {blocks_of(slot), encoder.arrange(piece, random_values(encoder.spec.values_of(piece), dice))});
    }
    for (std::vector<VisiblePage> pages; std::ssize(seen_) < kRows; seen_.push_back(pages)) {
      const EncoderPass& source = passes_[dice.between(0, kPieces - 1)];
      const int feature = dice.between(0, source.step.encoder_rows.features - 1);
      const bool embeds = !encoder.cross_attended && dice.coin();
      tokens_.push_back(
          embeds ? embedded_row(source.blocks[feature / block_rows()] * block_rows() + feature % block_rows())
                 : dice.between(0, 89));
      if (!encoder.cross_attended || (!seen_.empty() && dice.between(0, 5) > 0)) continue;
      pages.resize(dice.between(encoder.spec.family == MediaFamily::kWhisper || seen_.empty() ? 1 : 0, 3));
      for (VisiblePage& seen : pages)
        seen = {dice.between(0, kPieces - 1), dice.between(1, encoder.rows.features)};
    }
  }

  // Of the largest piece.
  int hidden_rows() const {
    return encoder_.spec.has_any_size() ? 4 * kMostPieceTokens : encoder_.rows.hidden;
  }

  // The bits of every row's logits, when the prompt goes in chunks of `chunk` rows.
  Bits play(const Model& model, EngineOptions options, const OpenRanks& open, int chunk) const {
    options.max_model_len = kMostPieceTokens;
    options.num_gpu_blocks_override = 9;
    options.mm_encoder_cache_pieces = kPieces;
    const Plan plan = make_plan(model, options, {.memory_bytes = 4 * kGiB});
    const std::unique_ptr<Ranks> ranks = open(plan, options, DummyWeights(7));
    encode(*ranks, plan, poisoned());
    encode(*ranks, plan, passes_);
    Bits bits;
    for (int first = 0; first < kRows; first += chunk) {
      const Step step = deserialize_step(serialize(step_of({first, std::min(first + chunk, kRows)})));
      ranks->start(step);
      ranks->finish([&](RowsView logits, Range /*rows*/) {
        for (int row = 0; row < logits.rows; ++row) {
          for (const float logit : logits[row]) bits.push_back(std::bit_cast<uint32_t>(logit));
        }
      });
    }
    return bits;
  }

 private:
  int block_rows() const { return encoder_.spec.has_any_size() ? 16 : encoder_.rows.features; }

  // Of an output of any size, two lie together and one apart.
  std::vector<BlockId> blocks_of(BlockId slot) const {
    if (!encoder_.spec.has_any_size()) return {slot};
    return {kPieces + 2 * slot, kPieces + 2 * slot + 1, slot};
  }

  // The largest pieces, all NaN, which no later result may pick up from the arena or the caches.
  std::vector<EncoderPass> poisoned() const {
    const Piece piece = encoder_.spec.has_any_size() ? Piece{kMostPieceTokens, 1}
                                                     : Piece{std::max(1, encoder_.spec.max_frames)};
    const Step step = encoder_.arrange(piece, std::vector<float>(encoder_.spec.values_of(piece), NAN));
    return {{blocks_of(0), step}, {blocks_of(1), step}, {blocks_of(2), step}};
  }

  void encode(Ranks& ranks, const Plan& plan, const std::vector<EncoderPass>& passes) const {
    const int at_once = plan.media->replicas * plan.media->batch;
    for (int first = 0; first < kPieces; first += at_once) {
      ranks.encode(std::span(passes).subspan(first, std::min(at_once, kPieces - first)));
    }
    for (BlockId slot = 0; slot < kPieces && encoder_.cross_attended; ++slot) {
      const Step fill{.fill = {slot, kPieces - 1 - slot},
                      .encoder_rows = {.features = encoder_.rows.features}};
      ranks.start(fill);
      ranks.finish([](RowsView /*logits*/, Range /*rows*/) { FAIL() << "a fill has no logits"; });
    }
  }

  Step step_of(Range positions) const {
    Step step{.sequences = {{.rows = {0, positions.size()}}},
              .blocks = {2, 0, 1},
              .logit_rows = list_of({0, positions.size()})};
    for (int position = positions.begin; position < positions.end; ++position) {
      const int row = position - positions.begin;
      step.rows.push_back({.token = tokens_[position],
                           .position = position,
                           .rope_shift = {-position / 2, position % 3, position % 7}});
      if (seen_[position].empty()) continue;
      std::vector<int>& with_media = step.lists[kRowsWithMedia];
      if (row > 0 && seen_[position] == seen_[position - 1]) {
        ++step.masks.back().rows.end;
      } else {
        step.add_mask(Range{0, 1} + static_cast<int>(with_media.size()), seen_[position]);
      }
      with_media.push_back(row);
    }
    return step;
  }

  const Encoder& encoder_;
  std::vector<EncoderPass> passes_;
  std::vector<TokenId> tokens_;
  std::vector<std::vector<VisiblePage>> seen_;  // by position
};

}  // namespace tenon::testing

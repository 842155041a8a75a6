#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <map>
#include <numeric>

#include "base/bytes.h"
#include "checkpoint/dummy_weights.h"
#include "nn/encoder.h"
#include "ranks/host_ranks.h"
#include "ranks/self_check.h"
#include "support/dice.h"

namespace tenon::testing {

using OpenRanks =
    std::function<std::unique_ptr<Ranks>(const Plan&, const EngineOptions&, const WeightSource&)>;

// Without `kernels`, on the reference back end.
inline OpenRanks on_host(const cpu::Kernels* kernels) {
  return [kernels](const Plan& plan, const EngineOptions& /*options*/, const WeightSource& weights) {
    return std::make_unique<HostRanks>(plan, weights, kernels);
  };
}

using Bits = std::vector<uint32_t>;
using Sequences = std::vector<std::vector<TokenId>>;
using Logits = std::map<std::pair<int, int>, Bits>;  // by sequence and position

inline Bits bits_of(std::span<const float> row) {
  Bits bits;
  for (const float value : row) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

// With an encoder that hands two given rows on as they are.
inline Model with_given_rows(const Toy& toy) {
  Model model = toy.model();
  model.forward = [toy](const Scope& root) {
    root.builder().read_features();
    return toy.forward(root);
  };
  model.encoder = {.rows = {2, 2, 2}, .feature_width = toy.width, .forward = [toy](const Scope& root) {
                     return encoder_inputs(root, toy.width);
                   }};
  return model;
}

// A model on some ranks, fed sequences in random chunks through shuffled blocks. If the options have slots,
// the first two sequences have an adapter each.
class Bench {
 public:
  Bench(const Toy& toy, const EngineOptions& options, const OpenRanks& open)
      : toy_(toy),
        plan_(make_plan(with_given_rows(toy), options, {.memory_bytes = 4 * kGiB})),
        ranks_(open(plan_, options, DummyWeights(7))) {
    // Each slot has held another adapter before.
    for (int s = 0; s < std::min(kAdapted, plan_.bounds.adapter_slots); ++s) {
      for (const int seed : {s + kAdapted, s}) ranks_->store_adapter(slot_of(s), dummy_adapter(plan_, seed));
    }
  }

  void give(std::vector<float> rows) {
    ranks_->encode(std::array{EncoderPass{{0}, {.encoder_rows = {2, 2, 2}, .inputs = std::move(rows)}}});
  }

  // Fills the cache, and the arena, with NaN, which no later result may pick up.
  void poison() {
    give(std::vector<float>(2L * toy_.width, NAN));
    const int block_size = plan_.bounds.block_size;
    for (BlockId block = 0; block < plan_.blocks; ++block) {
      for (int first = 0; first < block_size; first += plan_.bounds.tokens) {
        Step step{.blocks = {block}, .logit_rows = {0}};
        for (int position = first; position < std::min(block_size, first + plan_.bounds.tokens); ++position) {
          step.rows.push_back({embedded_row(0), position, 0});
        }
        step.sequences = {{.rows = {0, static_cast<int>(step.rows.size())}}};
        if (plan_.bounds.state_blocks > 0) {
          for (int i = 1; i <= plan_.bounds.state_blocks; ++i)
            step.blocks.push_back((block + i) % plan_.blocks);
          step.states = {{.saves = {{static_cast<int>(step.rows.size()), 1}}, .save_count = 1}};
        }
        ranks_->start(step);
        ranks_->finish([](RowsView logits, Range) { ASSERT_TRUE(std::isnan(logits[0][0])); });
      }
    }
  }

  // With `whole`, each step takes all that it has room for.
  Logits run(const Sequences& sequences, Dice& dice, bool whole = false) {
    Step step{.blocks = std::vector<BlockId>(plan_.blocks)};
    std::iota(step.blocks.begin(), step.blocks.end(), 0);
    dice.shuffle(step.blocks);

    Logits logits;
    std::vector<Progress> progress(sequences.size());
    for (std::vector<int> owners; !(owners = fill(step, sequences, progress, dice, whole)).empty();) {
      // As another host would get it.
      const Step received = deserialize_step(serialize(step));
      ranks_->start(received);
      ranks_->finish([&](RowsView chunk, Range rows) {
        for (int i = 0; i < chunk.rows; ++i) {
          const StepRow& row = step.rows[step.logit_rows[rows.begin + i]];
          logits[{owners[row.sequence], row.position}] = bits_of(chunk[i]);
        }
      });
    }
    return logits;
  }

 private:
  static constexpr int kAdapted = 2;

  int slot_of(int sequence) const {
    return sequence < kAdapted ? std::max(kNone, plan_.bounds.adapter_slots - 1 - sequence) : kNone;
  }

  struct Progress {
    int done = 0;
    int settled = 0;  // by its recurrent state
    int source = StateUse::kZeros;
  };

  // A sequence's state has two places, after all the block tables. The sequence then goes on from a snapshot,
  // or from any of the rows that it has logged, so that those after are computed again.
  void use_state(Step& step, int first_table, Progress& progress, Dice& dice) const {
    const int begin = progress.done - step.sequences.back().rows.size();
    const int own = progress.source == first_table ? first_table : first_table + plan_.bounds.state_blocks;
    const int other = own == first_table ? first_table + plan_.bounds.state_blocks : first_table;
    const int logged = dice.between(0, std::min(progress.done - begin, plan_.bounds.logged_rows));
    const int taken = progress.done - logged - progress.settled;
    StateUse& use = step.states.emplace_back(StateUse{progress.source, begin - progress.settled});
    if (taken > 0 && dice.between(0, 3) == 0) {
      const StateUse::Save snapshot = use.saves[use.save_count++] = {dice.between(1, taken), other};
      use.saves[use.save_count++] = {taken, own};
      progress = {progress.settled + snapshot.rows, progress.settled + snapshot.rows, other};
    } else {
      // In place, or away from what may be a snapshot.
      use.saves[use.save_count++] = {taken, dice.coin() ? own : other};
      progress = {progress.done - dice.between(0, logged), progress.settled + taken, use.own().table};
    }
  }

  // Returns which sequences the step holds.
  std::vector<int> fill(Step& step, const Sequences& sequences, std::vector<Progress>& progress, Dice& dice,
                        bool whole) const {
    step.rows.clear();
    step.sequences.clear();
    step.states.clear();
    step.logit_rows.clear();
    const int table_size = ceil_div(toy_.max_length, plan_.bounds.block_size);
    const auto tables_end = static_cast<int>(sequences.size()) * table_size;
    std::vector<int> owners;
    for (int s = 0; s < std::ssize(sequences); ++s) {
      int& done = progress[s].done;
      const auto first = static_cast<int>(step.rows.size());
      const int chunk = whole ? toy_.max_length : dice.one_of({1, 1, 1, 1, 2, 3, 5, 9, 30, 200});
      const int count =
          std::min({chunk, plan_.bounds.tokens - first, static_cast<int>(sequences[s].size()) - done});
      if (count == 0) continue;
      for (int i = 0; i < count; ++i, ++done) {
        step.logit_rows.push_back(first + i);
        step.rows.push_back({sequences[s][done], done, static_cast<int>(owners.size())});
      }
      step.sequences.push_back({{first, first + count}, {s * table_size}, slot_of(s)});
      if (toy_.delta_rule)
        use_state(step, tables_end + s * plan_.bounds.least_state_blocks(), progress[s], dice);
      owners.push_back(s);
    }
    return owners;
  }

  Toy toy_;
  Plan plan_;
  std::unique_ptr<Ranks> ranks_;
};

inline Sequences random_sequences(const Toy& toy, const std::vector<int>& lengths, Dice& dice) {
  Sequences sequences;
  for (const int length : lengths) {
    for (TokenId& token : sequences.emplace_back(length)) token = dice.between(0, toy.vocab_size - 1);
  }
  return sequences;
}

}  // namespace tenon::testing

#pragma once

#include "support/bench.h"

namespace tenon::testing {

// Every set of kernels, on one rank and on several, must give the reference's logits with these types.
inline void check_against_reference(const Toy& toy, const Sequences& sequences, EngineOptions options,
                                    Dice& dice) {
  options.max_num_seqs = 3;
  const Logits expected = Bench(toy, options, on_host(nullptr)).run(sequences, dice);
  size_t positions = 0;
  for (const std::vector<TokenId>& sequence : sequences) positions += sequence.size();
  ASSERT_EQ(expected.size(), positions);
  for (const auto& [where, bits] : expected) ASSERT_TRUE(std::isfinite(std::bit_cast<float>(bits[0])));

  ASSERT_FALSE(cpu::supported_kernels().empty());
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    for (const int ranks : {1, dice.between(2, 5)}) {
      options.tensor_parallel_size = ranks;
      options.pipeline_parallel_size = ranks == 1 ? 1 : dice.between(1, 3);
      options.threads = ranks == 1 ? dice.between(1, 4) : dice.between(1, 2 * ranks);
      options.block_size = dice.one_of({16, 32, 48, 256});
      if (options.lora.enabled) options.lora = {true, dice.between(2, 4), dice.one_of({16, 17, 64})};
      options.max_num_batched_tokens = ranks == 1 ? dice.one_of({3, 13, 256}) : dice.one_of({64, 256});
      Bench bench(toy, options, on_host(kernels));
      bench.poison();
      EXPECT_TRUE(bench.run(sequences, dice) == expected) << kernels->name << " on " << ranks << " ranks";
    }
  }
}

}  // namespace tenon::testing

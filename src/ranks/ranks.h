#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/kernel_report.h"
#include "base/thread_pool.h"

namespace tenon {

// One piece on its way into the encoder cache.
struct EncoderPass {
  std::vector<BlockId> blocks;  // see FeatureBlocks
  Step step;
};

// Where the host samples: threads that are idle meanwhile, and scratch for the first
// RankLayout::sampler_threads of them, one after another.
struct SamplerRoom {
  ThreadPool& pool;
  float* scratch = nullptr;
};

// Runs a head on a step's logit rows, in even chunks of at most `most_rows`.
template <typename Head, typename Use>
void run_head_in_chunks(Head& head, const Step& step, int most_rows, const Use& use) {
  const auto rows = static_cast<int>(step.logit_rows.size());
  const int chunks = ceil_div(rows, most_rows);
  for (int index = 0; index < chunks; ++index) {
    const Range chunk = share_of(rows, chunks, index);
    if (const RowsView logits = head.run_head(step, chunk); logits.data != nullptr) use(logits, chunk);
  }
}

// A plan made real: its memory, its weights, and whatever replays its programs. Destroying it lets the steps
// that were started run out.
class Ranks {
 public:
  using UseLogits = std::function<void(RowsView logits, Range rows)>;

  virtual ~Ranks() = default;

  // Whether it honours Step::samples and sampled_token().
  virtual bool samples_on_device() const { return false; }

  // One for each of this process's GPUs.
  virtual std::vector<KernelReport> kernel_reports() const { return {}; }

  // Sends a step into the pipeline. It must live until it is finished. One that drafts must be alone there.
  virtual void start(const Step& step) = 0;
  // Completes the oldest step. Calls `use` for runs of the logit rows that are wanted on the host, and
  // returns an entry for each of step.samples, valid until the next call of either method.
  virtual std::span<const Sampled> finish(const UseLogits& use) = 0;
  // Copies some rows, end to end, of a tensor of one of a rank's ProbedHeads. The step that probes must be
  // finished, and no other started since. The ranks of a job cannot do this.
  virtual void read_probed(int /*rank*/, TensorId /*id*/, Range /*rows*/, float* /*to*/) {
    TENON_ASSERT(false);
  }

  // Encodes up to Bounds::pass_pieces pieces for each replica into the encoder cache. If the encoder has
  // ranks of its own, another thread may do this at any time. Otherwise no step may be under way.
  virtual void encode(std::span<const EncoderPass> passes) = 0;
  // The same in slices, between which steps may run. It does the next, and says whether that was the last,
  // which alone fills the cache.
  virtual bool encodes_in_slices() const { return false; }
  virtual bool encode_slice(std::span<const EncoderPass> passes) {
    encode(passes);
    return true;
  }
  // Gives up the passes whose slices are under way.
  virtual void drop_slices() {}

  // Puts an adapter in a slot of every rank. Another thread may do this while steps use the other slots.
  virtual void store_adapter(int /*slot*/, const AdapterWeights& /*weights*/) {}

  // For each of the plan's ranks. Any thread may ask.
  virtual std::vector<RankProgress> progress() const = 0;

  virtual SamplerRoom sampler_room() = 0;
};

}  // namespace tenon

#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/kernel_report.h"
#include "base/thread_pool.h"

namespace tenon {

// One piece on its way into a slot of the encoder cache.
struct EncoderPass {
  BlockId slot = kNone;
  Step step;
};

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

  // Sends a step into the pipeline. It must live until it is finished.
  virtual void start(const Step& step) = 0;
  // Completes the oldest step. Calls `use` for runs of the logit rows that are wanted on the host, and
  // returns an entry for each of step.samples, valid until the next call of either method.
  virtual std::span<const Sampled> finish(const UseLogits& use) = 0;

  // Encodes up to Bounds::encoder_batch pieces for each replica into the encoder cache. If the encoder has
  // ranks of its own, another thread may do this at any time. Otherwise no step may be under way.
  virtual void encode(std::span<const EncoderPass> passes) = 0;
  // The same in some number of slices, between which steps may run. Only the last fills the cache.
  virtual int encoder_slices() const { return 1; }
  virtual void encode_slice(std::span<const EncoderPass> passes, int /*slice*/) { encode(passes); }

  // For each of the plan's ranks. Any thread may ask.
  virtual std::vector<RankProgress> progress() const = 0;

  // Threads that are idle during `use`, and the sampler's scratch for one of the first
  // RankLayout::sampler_threads of them.
  virtual ThreadPool& sampler_pool() = 0;
  virtual float* sampler_scratch(int lane) = 0;
};

}  // namespace tenon

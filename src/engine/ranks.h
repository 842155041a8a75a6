#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/stage.h"

namespace tenon {

// A plan made real. The caller's thread runs the last stage, where the logits are; each earlier stage has a
// thread of its own, so as many steps as there are stages can be under way.
class Ranks {
 public:
  using UseLogits = std::function<void(RowsView logits, Range chunk)>;

  // `plan` must outlive it. Without `kernels`, the reference back end does the work.
  Ranks(const Plan& plan, const WeightSource& weights, const cpu::Kernels* kernels,
        const PlaceThread& place = {});
  // Lets the steps that were started run out.
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  // Sends a step into the pipeline. It must live until it is finished.
  void start(const Step& step);
  // Completes the oldest step, and calls `use` for each chunk of its logit rows.
  void finish(const UseLogits& use);

  // Encodes one piece, or one for each replica, into the encoder cache. If the encoder has ranks of its own,
  // another thread may do this at any time. Otherwise no step may be under way.
  void encode(std::span<const EncoderPass> passes);

  // For each of the plan's ranks. Any thread may ask.
  std::vector<RankProgress> progress() const;

  // Threads that are idle during `use`, and the sampler's scratch for one of them.
  ThreadPool& sampler_pool() { return stages_.back().pool(); }
  float* sampler_scratch(int lane);

 private:
  void drive(Stage& stage, const std::stop_token& stop);

  const Plan& plan_;
  std::deque<Stage> stages_;
  std::optional<Stage> encoder_;

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::deque<const Step*> steps_;  // started and not finished
  size_t finished_ = 0;
  std::vector<std::jthread> drivers_;
};

}  // namespace tenon

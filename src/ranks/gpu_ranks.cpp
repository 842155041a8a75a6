#include "ranks/gpu_ranks.h"

#include <future>

#include "backend/gpu/plugin.h"
#include "backend/gpu/sizing.h"
#include "backend/gpu/weight_upload.h"
#include "backend/host/sizing.h"
#include "base/error.h"
#include "plan/speculation.h"
#include "ranks/gpu_tuning.h"
#include "ranks/load/weight_loader.h"

namespace tenon {
namespace {

// Padding is nearly free within a product's tile of rows, so these follow the tiles.
constexpr std::array kDecodeBuckets{1, 4, 16, 32, 64, 128, 192, 256};
// A larger step keeps the device busy for longer than the host takes to queue it.
constexpr std::array kMixedBuckets{16, 64, 128, 192, 256};

std::vector<int> buckets_up_to(std::span<const int> usual, int most_rows) {
  std::vector<int> buckets(usual.begin(), std::ranges::lower_bound(usual, most_rows));
  buckets.push_back(most_rows);
  return buckets;
}

}  // namespace

GpuRanks::Mailbox::Mailbox(gpu::Runtime& runtime, const Plan& plan, int device)
    : tables(runtime, gpu::step_table_bytes(plan.bounds)),
      sampled(runtime, sizeof(Sampled) * plan.bounds.tokens),
      done(runtime, runtime.create_event(device)) {}

GpuRanks::GpuRanks(gpu::Runtime& runtime, const Plan& plan, const EngineOptions& options,
                   const WeightSource& weights, const cpu::Kernels& kernels, Range held,
                   const gpu::Bridge* bridge)
    : runtime_(runtime),
      plan_(plan),
      held_(held),
      last_(held.empty() ? plan.sampling_rank() : plan.ranks[held.begin]),
      samples_(last_.program.logits != kNone),
      memory_(runtime, plan, options, held),
      writer_(plan.bounds, runtime.facts(plan.ranks[held.begin].device.index).multiprocessors),
      logits_(runtime, sizeof(float) * gpu::kHostLogitRows * gpu::row_stride(plan.vocabulary())),
      sampler_room_(plan, held.empty() ? last_.layout.sampler_threads : 1) {
  for (int index = 0; index <= plan.stages(); ++index)
    mailboxes_.emplace_back(runtime, plan, last_.device.index);
  for (int index = 0; index < plan.stages() && held.empty(); ++index) {
    add_stage(plan.ranks_of_stage(index), stages_);
  }
  if (!held.empty()) {
    add_stage(held, plan.encoder_ranks().contains(held.begin) ? gpu_encoder_ : stages_, bridge);
  } else if (const Range apart = plan.encoder_ranks(); !apart.empty()) {
    if (plan.ranks.back().device.kind == Device::kCpu) {
      cpu_encoder_.emplace(plan, apart, Cores::kShared, nullptr, nullptr);
    } else {
      add_stage(apart, gpu_encoder_);
    }
  }
  load(weights, kernels);
  // The plug-in does not see NCCL's kernels, and so could not tell what a kernel directly follows.
  kernel_reports_ = tune_gpus(runtime, all_ranks(),
                              options.kernel_tuning_seconds * (plan.draft ? 1 - kDraftShareOfTuning : 1),
                              bridge == nullptr);
  // NCCL's calls are never captured.
  if (!options.enforce_eager && !stages_.empty() && (bridge == nullptr || !bridge->gathers())) {
    capture_graphs();
  }
  memory_.check_reserve();
}

void GpuRanks::add_stage(Range ranks, std::deque<gpu::Stage>& stages, const gpu::Bridge* bridge) {
  std::vector<gpu::Stage::Member> members;
  for (int index = ranks.begin; index < ranks.end; ++index) {
    const auto& [program, layout, threads, device] = plan_.ranks[index];
    members.push_back({device.index, memory_.of_rank(index), &program, &layout});
    for (const bool drafts : {false, true}) writer_.serve(program, program.pass(drafts).body);
  }
  stages.emplace_back(runtime_, members, memory_.has_peer_access(), plan_.media ? plan_.media->replicas : 0,
                      bridge);
  for (const gpu::Rank& rank : stages.back().ranks()) {
    if (rank.program().reads_features) feature_readers_.push_back(&rank);
  }
}

std::vector<gpu::Rank*> GpuRanks::all_ranks() {
  std::vector<gpu::Rank*> ranks;
  for (std::deque<gpu::Stage>* stages : {&stages_, &gpu_encoder_}) {
    for (gpu::Stage& stage : *stages) {
      for (gpu::Rank& rank : stage.ranks()) ranks.push_back(&rank);
    }
  }
  return ranks;
}

void GpuRanks::load(const WeightSource& weights, const cpu::Kernels& kernels) {
  std::vector<std::future<void>> loads;
  for (gpu::Rank* rank : all_ranks()) {
    loads.push_back(
        std::async(std::launch::async, [&, rank, &planned = plan_.ranks[held_.begin + loads.size()]] {
          ThreadPool pool(planned.layout.staging_threads, Cores::kShared);
          gpu::WeightUpload upload(runtime_, *rank);
          load_weights(planned, weights, pool, upload);
        }));
  }
  if (cpu_encoder_) cpu_encoder_->load(weights, &kernels);
  for (std::future<void>& load : loads) load.get();
}

void GpuRanks::capture_graphs() {
  const Bounds& bounds = plan_.bounds;
  decode_buckets_ = buckets_up_to(kDecodeBuckets, std::min(bounds.sequences, bounds.logit_rows));
  mixed_buckets_ = buckets_up_to(kMixedBuckets, std::min(bounds.tokens, kMixedBuckets.back()));
  const auto capture = [&](gpu::Bucket bucket) {
    const gpu::Tables padding = writer_.write({}, bucket, mailboxes_.front().tables.bytes());
    for (gpu::Stage& stage : stages_) stage.capture(padding);
  };
  for (const bool media : {false, true}) {
    if (media && !writer_.has_cross_attention()) continue;
    for (const bool adapters : {false, true}) {
      if (adapters && bounds.adapter_slots == 0) continue;
      for (const int rows : decode_buckets_) capture({rows, media, false, false, adapters});
      for (const int rows : mixed_buckets_) capture({rows, media, true, false, adapters});
    }
  }
  if (bounds.recent_hidden == 0) return;
  for (const int rows : decode_buckets_) capture({.rows = rows, .drafts = true});
}

gpu::Bucket GpuRanks::bucket_of(const Step& step) const {
  const bool adapters = step.has_adapters();
  if (step.fill.page != kNone || step.probes) return {.adapters = adapters, .probes = step.probes};
  const bool mixed = step.rows.size() != step.logit_rows.size() || !gpu::has_lone_rows(step, plan_.bounds);
  const std::vector<int>& buckets = mixed ? mixed_buckets_ : decode_buckets_;
  const auto rows = std::ranges::lower_bound(buckets, std::ssize(step.rows));
  if (rows == buckets.end() || (mixed && step.drafts)) return {.drafts = step.drafts, .adapters = adapters};
  return {*rows, !step.masks.empty(), mixed, step.drafts, adapters};
}

void GpuRanks::start(const Step& step) {
  TENON_ASSERT(flights_.size() < mailboxes_.size() && std::ssize(step.rows) <= plan_.bounds.tokens);
  const Mailbox& before = mailboxes_[started_++ % mailboxes_.size()];
  const Mailbox& mailbox = mailboxes_[started_ % mailboxes_.size()];
  flights_.push_back({&step, writer_.write(step, bucket_of(step), mailbox.tables.bytes()), &mailbox,
                      before.sampled.as<Sampled>(), samples_ && step.wants_logits()});
  queue_what_can_run();
}

// A stage is free for a step once the one before has been handed on from it.
void GpuRanks::queue_what_can_run() {
  int free_stages = static_cast<int>(stages_.size());
  for (Flight& flight : flights_) {
    while (flight.stages_queued < free_stages) queue_stage(flight);
    if (flight.stages_queued < std::ssize(stages_) || flight.wants_logits)
      free_stages = flight.stages_queued - 1;
  }
}

void GpuRanks::queue_stage(Flight& flight) {
  const int index = flight.stages_queued++;
  gpu::Stage& stage = stages_[index];
  stage.queue_body(flight.tables, index > 0 ? &stages_[index - 1] : nullptr, flight.sampled_before);
  if (flight.stages_queued < std::ssize(stages_)) return;
  for (Range chunk = chunk_at(*flight.step, 0); !chunk.empty(); chunk = chunk_at(*flight.step, chunk.end)) {
    stage.queue_head(flight.tables, chunk, flight.mailbox->sampled.as<Sampled>());
    if (flight.wants_logits) return;
  }
  runtime_.record(*flight.mailbox->done, stage.ranks().front().compute().stream());
}

Range GpuRanks::chunk_at(const Step& step, int first) const {
  if (last_.program.seat.stage + 1 < plan_.stages()) return {};
  return {first, std::min(first + plan_.bounds.logit_rows, static_cast<int>(step.logit_rows.size()))};
}

std::span<const Sampled> GpuRanks::finish(const UseLogits& use) {
  const Flight& flight = flights_.front();
  const Step& step = *flight.step;
  auto* sampled = flight.mailbox->sampled.as<Sampled>();
  if (flight.wants_logits) {
    for (Range chunk = chunk_at(step, 0); !chunk.empty(); chunk = chunk_at(step, chunk.end)) {
      if (chunk.begin > 0) stages_.back().queue_head(flight.tables, chunk, sampled);
      fetch_logits(step, chunk, use);
    }
    runtime_.record(*flight.mailbox->done, stages_.back().ranks().front().compute().stream());
  }
  runtime_.wait(*flight.mailbox->done);
  gpu::check(runtime_);
  check_waits();
  ++chunks_done_;
  flights_.pop_front();
  queue_what_can_run();
  return {sampled, samples_ ? step.samples.size() : 0};
}

void GpuRanks::check_waits() const {
  for (const gpu::Stage& stage : stages_) stage.check_waits();
}

void GpuRanks::fetch_logits(const Step& step, Range chunk, const UseLogits& use) {
  const gpu::Rank& rank = stages_.back().ranks().front();
  for (Range run{chunk.begin, chunk.begin}; run.end < chunk.end;) {
    run = {run.end, run.end + 1};
    if (!step.wants_logits(run.begin)) continue;
    while (run.end < chunk.end && run.size() < gpu::kHostLogitRows && step.wants_logits(run.end)) ++run.end;
    const RowsView logits = rank.copy_logits(run + -chunk.begin, logits_.as<float>());
    rank.compute().finish();
    check_waits();
    use(logits, run);
    ++chunks_done_;
  }
}

// By way of the logits' pinned memory, which is idle between steps.
void GpuRanks::read_probed(int rank, TensorId id, Range rows, float* to) {
  const Program& program = plan_.ranks[rank].program;
  const gpu::Rank& holder = stages_[program.seat.stage].ranks()[program.seat.rank];
  const int width = program.tensors[id].width;
  const auto most = static_cast<int>(logits_.bytes().size() / sizeof(float) / width);
  for (int first = rows.begin; first < rows.end; first += most) {
    const RowsView some = holder.copy_activations(id, (Range{0, most} + first) & rows, logits_.as<float>());
    holder.compute().finish();
    to = std::copy_n(some.data, some.rows * width, to);
  }
}

void GpuRanks::store_features(FeatureBlocks blocks, RowsView features) const {
  for (const gpu::Rank* rank : feature_readers_) rank->store_features(blocks, features);
}

void GpuRanks::store_adapter(int slot, const AdapterWeights& weights) {
  for (const gpu::Stage& stage : stages_) {
    for (const gpu::Rank& rank : stage.ranks()) rank.store_adapter(slot, weights);
  }
}

void GpuRanks::encode(std::span<const EncoderPass> passes, const Stage::UseFeatures& use) {
  if (cpu_encoder_) {
    cpu_encoder_->encode(passes, [&](FeatureBlocks blocks, RowsView features) {
      store_features(blocks, features);
      if (use) use(blocks, features);
    });
    return;
  }
  std::vector<gpu::Stage::Piece> pieces;
  for (const EncoderPass& pass : passes) pieces.push_back({pass.blocks, &pass.step});
  encoding_ = true;
  (gpu_encoder_.empty() ? stages_ : gpu_encoder_).front().encode(pieces, feature_readers_, use);
  encoding_ = false;
  ++passes_done_;
}

// The host does not see single ops end, only steps and passes.
std::vector<RankProgress> GpuRanks::progress() const {
  const uint64_t shared_passes = gpu_encoder_.empty() ? passes_done_.load() : 0;
  std::vector<RankProgress> ranks(plan_.encoder_ranks().begin, {chunks_done_ + shared_passes});
  if (cpu_encoder_) cpu_encoder_->append_progress(ranks);
  ranks.resize(plan_.ranks.size(), {passes_done_, encoding_ ? 0 : kNone});
  if (!held_.empty()) return {ranks.begin() + held_.begin, ranks.begin() + held_.end};
  return ranks;
}

}  // namespace tenon

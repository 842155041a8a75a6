#include "engine/runner.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <random>

#include "backend/host/sizing.h"
#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "engine/adapter.h"
#include "engine/pooling_steps.h"
#include "engine/schedule/piece_uses.h"
#include "graph/description.h"

namespace tenon {
namespace {

// After long steps, the encoder catches up by no more than this at once.
constexpr std::chrono::milliseconds kMostEncoderLag{200};
// So that tiny images share a step, and do not each get their own.
constexpr std::chrono::milliseconds kShortestEncoderTurn{20};

RequestUpdate ending_for(const std::exception_ptr& decoding_failure) {
  try {
    std::rethrow_exception(decoding_failure);
  } catch (const MediaError& error) {
    return {.finish = FinishReason::kBadMedia, .error = error.what()};
  } catch (const std::exception& error) {
    const std::string message = fmt::format("decoding media failed: {}", error.what());
    log::error("{}", message);
    return {.finish = FinishReason::kError, .error = message};
  }
}

// See SchedulerConfig.
int positions_per_token(const Plan& plan) {
  int64_t for_token = 0;
  int64_t for_position = 0;
  for (const Plan::Rank& rank : plan.ranks) {
    for (const Op& op : rank.program.body()) {
      const OpDescription description = describe(rank.program, op);
      for_token += description.token_cost;
      for_position += description.position_cost;
    }
  }
  // A step of a model so small takes no time to speak of, wherever it is.
  constexpr int64_t kLeastPositions = 1024;
  return for_position > 0 ? static_cast<int>(std::max(for_token / for_position, kLeastPositions)) : 0;
}

SchedulerConfig scheduler_config(const Model& model, const Plan& plan, const EngineOptions& options) {
  const Bounds& bounds = plan.bounds;
  const bool whole_texts = model.pooling && model.pooling->takes_whole_texts;
  return {.token_budget = bounds.token_budget(),
          .max_sequences = options.max_num_seqs,
          .caches = {bounds.block_size,
                     plan.blocks,
                     bounds.cache_groups,
                     options.enable_prefix_caching && !whole_texts,
                     {bounds.feature_blocks, bounds.feature_block_rows, plan.pages,
                      plan.media && model.encoder->is_seen_whole},
                     bounds.state_blocks,
                     bounds.adapter_slots,
                     whole_texts},
          .chunked_prefill = options.enable_chunked_prefill || whole_texts,
          .stages = plan.stages(),
          .positions_per_token = positions_per_token(plan),
          .short_rope_length = model.short_rope_length.value_or(std::numeric_limits<int>::max())};
}

uint64_t seed_from_system() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

RequestUpdate ending_for_overflow(const Bounds& bounds) {
  const bool has_float16 = bounds.activation_type == DType::kF16 || bounds.cache_type == DType::kF16;
  const std::string message = fmt::format(
      "the model's {} are not finite numbers; its weights may be damaged{}",
      bounds.pools ? "outputs" : "logits",
      has_float16 ? ", or it has overflowed float16, and needs --dtype bfloat16 (on a CPU, or from sm_80 on)"
                  : "");
  log::error("{}", message);
  return {.finish = FinishReason::kError, .error = message};
}

}  // namespace

Runner::Runner(const Model& model, const Plan& plan, const EngineOptions& options,
               std::unique_ptr<Ranks> ranks, std::unique_ptr<Ranks> draft, const cpu::Kernels& kernels,
               Hooks hooks)
    : model_(model),
      plan_(plan),
      seed_(options.seed ? *options.seed : seed_from_system()),
      // Transcription judges silence and language by probabilities.
      logprobs_mode_(model.task == Task::kGenerate ? options.logprobs_mode : LogprobsMode()),
      hooks_(std::move(hooks)),
      ranks_(std::move(ranks)),
      scheduler_(scheduler_config(model, plan, options)),
      masks_(std::max(2, plan.sampling_rank().layout.sampler_threads / 2), hooks_.wake) {
  if (plan.media) media_.emplace(*model.encoder, plan, options.media_pool_bytes, *ranks_, hooks_.wake);
  if (plan.bounds.adapter_slots > 0) adapters_.emplace(*ranks_, hooks_.wake);
  if (plan.speculation.method != SpeculationOptions::Method::kOff) {
    speculator_.emplace(plan, plan.speculation, model.vocab_size, *ranks_, std::move(draft), kernels);
  }
  for (int lane = 0; lane < plan.sampling_rank().layout.sampler_threads; ++lane) {
    const size_t skipped = lane * host::sampler_bytes(plan.vocabulary()) / sizeof(float);
    samplers_.emplace_back(kernels, plan.vocabulary(), ranks_->sampler_room().scratch + skipped);
  }
  report();
}

void Runner::report() const {
  const BlockPool& pool = scheduler_.pool();
  hooks_.report({.running = scheduler_.running(),
                 .waiting = scheduler_.waiting(),
                 .blocks_used = pool.capacity() - pool.free_count(),
                 .blocks_total = pool.capacity(),
                 .steps = steps_,
                 .preemptions = scheduler_.preemptions(),
                 .computed_tokens = computed_tokens_,
                 .encoded_pieces = encoded_pieces_,
                 .media_held = scheduler_.media_held(),
                 .speculation = speculator_ ? speculator_->stats() : SpeculationStats(),
                 .adapter_fills = adapter_fills_});
}

std::vector<RankProgress> Runner::progress() const {
  std::vector<RankProgress> ranks = ranks_->progress();
  if (speculator_) ranks[plan_.ranks_of_stage(plan_.stages() - 1).begin].ops_done += speculator_->ops_done();
  return ranks;
}

void Runner::add(RequestId id, Request request) {
  const auto length = static_cast<int>(request.prompt.size());
  const bool wants_all_rows =
      request.pooling ? request.pooling->per_token : request.params.prompt_logprobs.has_value();
  const int scored = wants_all_rows ? length - 1 : 0;
  const uint64_t seed = request.params.seed.value_or(random_at(seed_, id));
  Sequence sequence{.id = id,
                    .priority = request.priority,
                    .tokens = std::move(request.prompt),
                    .unscored = {0, scored},
                    .root = root_hash(fmt::format("{} {}", cache_epoch_, request.cache_salt)),
                    .siblings = request.siblings,
                    .may_resample = request.mask != nullptr,
                    .skips_cache = request.probe == Probe::kQueries};
  if (media_) sequence.pieces = piece_uses(request.media, *model_.encoder, sequence.root);
  if (request.probe == Probe::kKeys) sequence.pieces.front().fills_again = true;
  // After the pieces are named, since no adapter changes what the encoder makes of them.
  if (request.adapter) {
    sequence.adapter = request.adapter->digest();
    sequence.root = digest_of({bytes_of(sequence.root), "adapter", bytes_of(request.adapter->digest())});
  }
  Active& active = active_[id] = Active{std::move(request.params),
                                        std::move(request.sink),
                                        seed,
                                        length,
                                        std::move(request.media),
                                        std::move(request.constraint),
                                        std::move(request.may_resume),
                                        std::move(request.adapter)};
  active.pooling = request.pooling;
  active.probe = {request.probe, model_.alignment, length};
  active.logprobs_mode = logprobs_mode_;
  // Where processing changes nothing, a device can report it.
  active.logprobs_mode.processed &= active.constraint || changes_distribution(active.params);
  scheduler_.add(std::move(sequence));
  if (speculator_) speculator_->add(scheduler_.sequence(id), active.params, seed);
  if (!request.mask) return;
  active.masking = std::make_shared<MaskQueue::Job>(id, std::move(request.mask));
  prepare_mask(id, active);
}

void Runner::resume() {
  for (const auto& [id, active] : active_) {
    if (scheduler_.sequence(id).is_paused && active.may_resume()) scheduler_.resume(id);
  }
}

bool Runner::prepare_mask_if_quick(Active& active, std::span<const TokenId> known) {
  if (active.masking->is_busy) return false;
  TokenMask& mask = *active.masking->mask;
  for (const TokenId token : known.subspan(active.prompt_length + active.masked_tokens)) mask.append(token);
  active.masked_tokens = static_cast<int>(known.size()) - active.prompt_length;
  return mask.prepare_if_quick();
}

// A mask is usually made while its step runs. The first is waited for, since the position before it may be an
// image's, which could not be computed again.
void Runner::prepare_mask(RequestId id, Active& active) {
  const Sequence& sequence = scheduler_.sequence(id);
  const bool was_late = active.masking->is_busy;
  if (prepare_mask_if_quick(active, std::span(sequence.tokens).first(sequence.certain()))) return;
  scheduler_.hold(id, was_late || active.masked_tokens == 0 || active.masking->mask->is_slow());
  if (!was_late) masks_.push(active.masking);
}

void Runner::cancel(RequestId id) {
  if (active_.contains(id)) finish(id, {.finish = FinishReason::kAbort});
}

void Runner::cancel_all() {
  while (!active_.empty())
    finish(active_.begin()->first, {.finish = FinishReason::kAbort, .error = "The engine was put to sleep"});
}

bool Runner::step() {
  for (const RequestId id : masks_.take_finished()) {
    if (const auto found = active_.find(id); found != active_.end() && !found->second.masking->is_busy)
      scheduler_.hold(id, false);
  }
  if (adapters_) take_filled_slots();
  if (!media_ || take_turn_to_encode()) fill_pipeline();
  if (outstanding_.empty()) {
    encoder_lead_ = {};
    return media_ && encoder_has_work();
  }
  const auto start = std::chrono::steady_clock::now();
  complete_oldest();
  encoder_lead_ = std::max<decltype(encoder_lead_)>(
      encoder_lead_ - (std::chrono::steady_clock::now() - start), -kMostEncoderLag);
  return true;
}

bool Runner::encoder_has_work() const {
  return (waits_for_encoder_ || media_->is_between_slices()) && media_->wants_ranks();
}

// An encoder that shares the ranks runs only when a step has had room to spare for its output, so it does not
// delay the prompts ahead of it. In slices, it has half of the time. False while the pipeline has to empty
// for it first.
bool Runner::take_turn_to_encode() {
  send_orders();
  const auto is_due = [&] { return encoder_has_work() && encoder_lead_.count() <= 0; };
  const bool wanted = is_due();
  const auto turn_start = std::chrono::steady_clock::now();
  for (bool goes_on = wanted && outstanding_.empty(); goes_on;) {
    const auto start = std::chrono::steady_clock::now();
    media_->encode(plan_.bounds.tokens);
    if (!ranks_->encodes_in_slices()) break;
    const auto end = std::chrono::steady_clock::now();
    encoder_lead_ += end - start;
    goes_on = is_due() || (encoder_has_work() && end - turn_start < kShortestEncoderTurn);
  }
  take_answers();
  return !wanted || outstanding_.empty();
}

void Runner::send_orders() {
  const auto [jobs, abandoned] = scheduler_.take_orders();
  for (size_t first = 0, next = 0; first < jobs.size(); first = next) {
    const EncoderJob& lead = jobs[first];
    std::vector<MediaQueue::Order> orders;
    for (; next < jobs.size() && jobs[next].request == lead.request && jobs[next].item == lead.item; ++next) {
      orders.push_back({jobs[next].blocks, jobs[next].piece});
    }
    media_->order(active_.at(lead.request).media[lead.item].item, std::move(orders));
  }
  for (const BlockId slot : abandoned) media_->abandon(slot);
}

void Runner::take_answers() {
  for (const auto& [slot, filled, failure] : media_->take_answers()) {
    encoded_pieces_ += filled ? 1 : 0;
    for (const RequestId id : scheduler_.answer(slot, filled)) {
      finish(id, ending_for(failure));
    }
  }
}

void Runner::take_filled_slots() {
  for (const auto& [slot, failure] : adapters_->take_answers()) {
    adapter_fills_ += failure.empty() ? 1 : 0;
    if (const std::optional<RequestId> id = scheduler_.slots().answer(slot, failure.empty())) {
      log::error("{}", failure);
      finish(*id, {.finish = FinishReason::kError, .error = failure});
    }
  }
}

void Runner::fill_pipeline() {
  // The next step would overwrite what one that probes has left.
  while (std::ssize(outstanding_) < plan_.stages() && !is_probing() && start_step()) {
  }
  // A lone stage would idle between steps. If the device samples every token of this one, the next can be
  // queued behind it; a sequence that turns out to have stopped has then run one position in vain.
  if (ranks_->samples_on_device() && plan_.stages() == 1 && outstanding_.size() == 1 && !is_probing() &&
      !outstanding_.front().step.wants_logits() && !(speculator_ && speculator_->needs_tokens(scheduler_))) {
    const std::vector<ScheduledStep::LogitUse>& uses = outstanding_.front().logits;
    for (int row = 0; row < std::ssize(uses); ++row) {
      const auto found = uses[row].samples ? active_.find(uses[row].id) : active_.end();
      if (found != active_.end() && !is_complete(found->second, uses[row].position + 2))
        scheduler_.expect(found->first, row);
    }
    start_step();
  }
  if (media_) send_orders();
  report();
}

bool Runner::start_step() {
  if (speculator_ && !speculator_->draft(scheduler_, outstanding_.empty())) return false;
  ScheduledStep next = scheduler_.schedule();
  for (const auto [slot, id] : scheduler_.slots().take_orders())
    adapters_->order(slot, active_.at(id).adapter);
  waits_for_encoder_ = next.waits_for_encoder;
  if (next.step.empty()) return false;
  for (const RequestId id : next.newcomers) active_.at(id).started = std::chrono::steady_clock::now();
  if (speculator_) speculator_->prepare(next, scheduler_);
  if (model_.pooling) {
    for (int index = 0; index < std::ssize(next.requests); ++index)
      list_pooling_inputs(*model_.pooling, *active_.at(next.requests[index]).pooling, index, next.step);
  } else if (ranks_->samples_on_device()) {
    add_samples(next);
  }
  next.step.probes = model_.alignment.heads > 0 && std::ranges::any_of(next.requests, [&](RequestId id) {
                       return active_.at(id).probe.wants_more();
                     });
  ranks_->start(outstanding_.emplace_back(std::move(next)).step);
  return true;
}

void Runner::add_samples(ScheduledStep& scheduled) {
  DeviceSampling with_drafts;  // a copy, since it counts tokens that may be taken back
  for (int row = 0; row < std::ssize(scheduled.logits); ++row) {
    const auto [id, position, samples] = scheduled.logits[row];
    Active& active = active_.at(id);
    const std::span<const TokenId> known = scheduler_.sequence(id).tokens;
    if (samples) {
      const bool is_draft_token = scheduled.is_draft_token(row);
      if (is_draft_token && !scheduled.is_draft_token(row - 1)) with_drafts = active.device_sampling;
      DeviceSampling& sampling = is_draft_token ? with_drafts : active.device_sampling;
      sampling.add_sample(active.inputs_after(known.first(position + 1)), model_.vocab_size, scheduled.step);
    } else if (logprobs_mode_.logits) {
      scheduled.step.samples.emplace_back();  // for the host
    } else {
      DeviceSampling::add_score(known[position + 1], *active.params.prompt_logprobs, scheduled.step);
    }
  }
}

bool Runner::is_complete(const Active& active, int known) const {
  return known - active.prompt_length >= active.params.max_tokens || known >= plan_.bounds.max_length;
}

void Runner::take_samples(const Step& step, std::span<const Sampled> sampled) {
  for (int row = 0; row < std::ssize(sampled); ++row) {
    if (step.wants_logits(row)) continue;
    tokens_[row] = sampled[row].token;
    overflowed_[row] = sampled[row].logprob < std::numeric_limits<float>::infinity() ? 0 : 1;
    if (const int listed = step.samples[row].listed; listed != DeviceSample::kNoLogprobs) {
      logprobs_[row] = logprobs_of(sampled[row], listed, model_.vocab_size);
    }
  }
}

void Runner::read_probes(const ScheduledStep& scheduled) {
  for (int index = 0; index < std::ssize(scheduled.requests); ++index) {
    const auto found = active_.find(scheduled.requests[index]);
    if (found != active_.end() && found->second.probe.wants_more())
      found->second.probe.read(plan_, *ranks_, scheduled.step, index);
  }
}

void Runner::complete_oldest() {
  const ScheduledStep& scheduled = outstanding_.front();
  hooks_.in_step(scheduled.requests);
  tokens_.assign(scheduled.logits.size(), 0);
  overflowed_.assign(scheduled.logits.size(), 0);
  logprobs_.assign(scheduled.logits.size(), {});
  take_samples(scheduled.step, ranks_->finish([&](RowsView rows, Range chunk) {
    model_.pooling ? keep_pooled(scheduled, rows, chunk) : use_logits(scheduled, rows, chunk);
  }));
  if (scheduled.step.probes) read_probes(scheduled);
  if (speculator_) {
    for (int row = 1; row < std::ssize(tokens_); ++row) {
      if (scheduled.is_draft_token(row) && scheduled.input_of(row) != tokens_[row - 1]) tokens_[row] = kNone;
    }
    speculator_->review(scheduled, tokens_);
  }
  scheduler_.apply(scheduled, tokens_);
  ++steps_;
  computed_tokens_ += scheduled.step.rows.size();
  report();

  for (size_t row = 0; row < scheduled.logits.size(); ++row) {
    const ScheduledStep::LogitUse& use = scheduled.logits[row];
    const auto found = active_.find(use.id);
    if (found == active_.end() || (use.samples && tokens_[row] == kNone)) continue;
    if (overflowed_[row] != 0) {
      finish(use.id, ending_for_overflow(plan_.bounds));
    } else if (model_.pooling) {
      if (use.samples)
        finish(use.id, {.cached_tokens = scheduler_.sequence(use.id).cached_tokens,
                        .finish = FinishReason::kStop,
                        .pooled = std::move(found->second.pooled)});
    } else if (use.samples) {
      deliver(use, tokens_[row], std::move(logprobs_[row]));
    } else {
      found->second.prompt_logprobs.reserve(found->second.prompt_length - 1);
      found->second.prompt_logprobs.push_back(std::move(logprobs_[row]));
    }
  }
  for (int row = 0; row < std::ssize(scheduled.logits); ++row) {
    const ScheduledStep::LogitUse& use = scheduled.logits[row];
    const auto found = use.samples && !scheduled.is_draft_token(row) ? active_.find(use.id) : active_.end();
    if (found != active_.end() && found->second.masking) prepare_mask(use.id, found->second);
  }
  hooks_.in_step({});
  outstanding_.pop_front();
}

void Runner::use_logits(const ScheduledStep& scheduled, RowsView logits, Range chunk) {
  std::atomic<int> next = 0;
  const int lanes = std::min(static_cast<int>(samplers_.size()), logits.rows);
  ranks_->sampler_room().pool.run(lanes, [&](int lane, int /*thread*/) {
    for (int i = next++; i < logits.rows; i = next++) {
      // A sequence's draft tokens go to the lane that has the row before them, to be checked in order.
      if (i > 0 && scheduled.is_draft_token(chunk.begin + i)) continue;
      for (int j = i; j == i || (j < logits.rows && scheduled.is_draft_token(chunk.begin + j)); ++j) {
        use_row(scheduled, chunk.begin + j, logits[j], samplers_[lane]);
      }
    }
  });
}

void Runner::keep_pooled(const ScheduledStep& scheduled, RowsView pooled, Range chunk) {
  for (int row = chunk.begin; row < chunk.end; ++row) {
    const auto found = active_.find(scheduled.logits[row].id);
    if (found == active_.end()) continue;  // cancelled while its step was under way
    Active& active = found->second;
    if (active.pooling->per_token && !model_.pooling->subtracts_first_label)
      active.pooled.reserve(static_cast<size_t>(active.prompt_length) * pooled.width);
    overflowed_[row] = append_pooled(*model_.pooling, pooled[row - chunk.begin], active.pooled) ? 0 : 1;
  }
}

void Runner::use_row(const ScheduledStep& scheduled, int row, std::span<const float> logits,
                     Sampler& sampler) {
  // A constraint must never see a rejected draft token. Its rows all come here; a device's tokens come later.
  if (scheduled.is_draft_token(row) && scheduled.step.wants_logits(row - 1) &&
      scheduled.input_of(row) != tokens_[row - 1]) {
    tokens_[row] = kNone;
    return;
  }
  const ScheduledStep::LogitUse& use = scheduled.logits[row];
  const auto found = active_.find(use.id);
  if (found == active_.end()) return;  // cancelled while its step was under way
  Active& active = found->second;
  const std::span<const TokenId> known = scheduler_.sequence(use.id).tokens;
  if (has_overflowed(logits)) {
    overflowed_[row] = 1;
    return;
  }
  if (use.samples && active.masking && !prepare_mask_if_quick(active, known.first(use.position + 1))) {
    tokens_[row] = kNone;
    return;
  }
  tokens_[row] = use.samples ? sampler.sample(logits, active.inputs_after(known.first(use.position + 1)))
                             : known[use.position + 1];
  if (const auto count = use.samples ? active.params.logprobs : active.params.prompt_logprobs) {
    const auto [processed, as_logits] = active.logprobs_mode;
    logprobs_[row] = use.samples && processed ? sampler.processed_logprobs(tokens_[row], *count, as_logits)
                                              : sampler.logprobs(logits, tokens_[row], *count, as_logits);
  }
}

void Runner::deliver(const ScheduledStep::LogitUse& use, TokenId token, PositionLogprobs logprobs) {
  const RequestId id = use.id;
  Active& active = active_.at(id);
  const SamplingParams& params = active.params;
  const Sequence& sequence = scheduler_.sequence(id);
  RequestUpdate update{.prompt_logprobs = std::exchange(active.prompt_logprobs, {}),
                       .cached_tokens = sequence.cached_tokens,
                       .started = active.started,
                       .probed = active.probe.take()};
  if (params.max_tokens > 0) {
    update.tokens.push_back(token);
    if (params.logprobs) update.logprobs.push_back(std::move(logprobs));
  }
  if (params.max_tokens > 0 && std::ranges::count(params.stop_token_ids, token) > 0) {
    update.finish = FinishReason::kStop;
  } else if (is_complete(active, use.position + 2)) {
    update.finish = FinishReason::kLength;
  }

  if (update.finish) {
    finish(id, std::move(update));
  } else if (const Flow flow = active.sink(std::move(update)); flow == Flow::kStop) {
    remove(id);
  } else if (flow == Flow::kPause) {
    scheduler_.pause(id);
  }
}

Runner::Active Runner::remove(RequestId id) {
  if (speculator_) speculator_->remove(id);
  scheduler_.remove(id);
  report();
  return std::move(active_.extract(id).mapped());
}

void Runner::finish(RequestId id, RequestUpdate update) {
  const Active active = remove(id);
  update.started = active.started;
  active.sink(std::move(update));
}

}  // namespace tenon

#include "frontend/generation.h"

#include <algorithm>
#include <mutex>

#include "engine/check_request.h"
#include "frontend/generation_cost.h"
#include "frontend/structured.h"
#include "frontend/telemetry/generation_meter.h"

namespace tenon {
namespace {

// The pool's mutex is taken once for this many tokens.
constexpr int64_t kTokensPerDraw = 256;

std::optional<PoolingParams> pooling_of(const GenerationRequest& request, const Prompt& prompt) {
  if (!request.pooling) return std::nullopt;
  return PoolingParams{is_per_token(*request.pooling), prompt.second_segment};
}

// The engine would do this too, but only after the request had waited for memory that its faults may inflate.
void check(const GenerationRequest& request, const SamplingParams& params, const EngineLimits& limits) {
  Request sequence{.params = params, .priority = request.priority};
  for (const Prompt& prompt : request.prompts) {
    sequence.prompt = prompt.ids;
    sequence.media = prompt.media;
    sequence.pooling = pooling_of(request, prompt);
    check_request(sequence, limits);
  }
}

// A media thread may still hold an item after its request has ended, so the item holds the lease.
std::vector<PlacedMedia> counted_media(const Prompt& prompt, const std::shared_ptr<WorkLease>& lease) {
  struct Counted {
    std::shared_ptr<WorkLease> lease;
    std::shared_ptr<const MediaItem> item;
  };
  std::vector<PlacedMedia> media = prompt.media;
  for (PlacedMedia& placed : media) {
    placed.item = {std::make_shared<Counted>(lease, placed.item), placed.item.get()};
  }
  return media;
}

}  // namespace

// Held by the engine's sinks too, since they outlast a Generation that is dropped early.
struct Generation::Shared {
  Shared(const Frontend& source, GenerationRequest asked, Delivery how, std::shared_ptr<WorkLease> memory,
         std::function<void()> on_output)
      : lease(std::move(memory)),
        frontend(source),
        request(std::move(asked)),
        stops(request.stop, request.include_stop_str_in_output),
        delivery(how),
        wake(std::move(on_output)) {}

  ChoiceDecoder decoder(int index) const {
    return {frontend, request, request.prompts[index / request.n], stops};
  }

  Flow receive(int index, RequestUpdate&& update) {
    const auto started = update.started;
    const WorkLease::Draw paid = pay_for(update.tokens.size());
    if (paid == WorkLease::Draw::kNever) {
      update = {
          .finish = FinishReason::kAbort,
          .error =
              "This reply has no length limit, and has filled its part of the host pool. Set max_tokens, or "
              "start the server with a larger --host-pool-bytes"};
    }
    if (const char* why = format_failure()) update = {.finish = FinishReason::kAbort, .error = why};
    std::unique_lock lock(mutex);
    const bool was_ready = is_ready();
    GenerationMeter::Event event = record(index, std::move(update));
    event.started = started;
    // Before the reader can take it, so that whoever has a reply finds it in the metrics.
    if (meter) meter->note(index, event);
    const bool has_ended = failed || finished == outputs.size();
    wake_if_new(was_ready, lock);
    if (has_ended && open_bytes_per_token > 0) lease->end_drawing();
    return event.finish ? Flow::kStop : paid == WorkLease::Draw::kLater ? Flow::kPause : Flow::kContinue;
  }

  const char* format_failure() const {
    return request.format_rules ? request.format_rules->failure.load() : nullptr;
  }

  // The meter hears of it when the engine ends each sequence.
  void abort() {
    std::unique_lock lock(mutex);
    const bool was_ready = is_ready();
    record(0, {.finish = FinishReason::kAbort});
    wake_if_new(was_ready, lock);
  }

  void wake_if_new(bool was_ready, std::unique_lock<std::mutex>& lock) const {
    const bool wakes = !was_ready && is_ready();
    lock.unlock();
    if (wakes) wake();
  }

  GenerationMeter::Event record(int index, RequestUpdate&& update) {
    GenerationMeter::Event event{.cached_tokens = update.cached_tokens};
    if (failed || finished == outputs.size()) {
      event.finish = update.finish == FinishReason::kError ? FinishReason::kError : FinishReason::kAbort;
      return event;
    }
    std::optional<ChoiceOutput>& out = outputs[index];
    if (!out) {
      out = {.index = index,
             .prompt_logprobs = std::move(update.prompt_logprobs),
             .cached_tokens = update.cached_tokens};
      changed.push_back(index);
    }
    const size_t before = out->tokens.size();
    append(std::move(update), *out);
    event.tokens = static_cast<int>(out->tokens.size() - before);
    event.finish = out->finish;
    finished += out->finish ? 1 : 0;
    failed |= out->failed();
    return event;
  }

  // A sequence that is paused may be a token or two in debt.
  WorkLease::Draw pay_for(size_t tokens) {
    if (open_bytes_per_token == 0 || tokens == 0) return WorkLease::Draw::kDone;
    const std::scoped_lock lock(paying);
    for (paid_tokens -= static_cast<int64_t>(tokens); paid_tokens < 0; paid_tokens += kTokensPerDraw) {
      const auto drawn = lease->draw(kTokensPerDraw * open_bytes_per_token,
                                     [&engine = frontend.engine()] { engine.resume(); });
      if (drawn != WorkLease::Draw::kDone) return drawn;
    }
    return WorkLease::Draw::kDone;
  }

  void append(RequestUpdate&& update, ChoiceOutput& out) {
    const Place end = update.finish == FinishReason::kStop ? Place::kStopToken : Place::kLast;
    for (size_t i = 0; i < update.tokens.size(); ++i) {
      out.tokens.push_back(update.tokens[i]);
      if (i < update.logprobs.size()) out.logprobs.push_back(std::move(update.logprobs[i]));
      out.last_place = update.finish && i + 1 == update.tokens.size() ? end : Place::kInside;
      if (stop_finders.empty()) continue;
      if (const std::string* stop = stop_finders[out.index].push(out.tokens.back(), out.last_place).stop) {
        if (out.last_place == Place::kInside) out.last_place = Place::kLast;
        out.finish = FinishReason::kStop;
        out.stop_reason = *stop;
        return;
      }
    }
    out.finish = update.finish;
    out.error = std::move(update.error);
    out.pooled = std::move(update.pooled);
    out.probed = std::move(update.probed);
    if (out.failed() && request.format && format_failure() != nullptr)
      out.blamed = request.format->top_field();
    if (out.finish == FinishReason::kStop && !request.pooling && !is_end_token(out.tokens.back()))
      out.stop_reason = out.tokens.back();
  }

  bool is_end_token(TokenId token) const {
    return !request.ignore_eos && std::ranges::count(frontend.defaults().eos_token_ids, token) > 0;
  }

  bool is_ready() const {
    return !changed.empty() && (delivery == Delivery::kEachStep || failed || finished == outputs.size());
  }

  const std::shared_ptr<WorkLease> lease;  // first, so that it is given back after all that it counts
  const Frontend& frontend;
  const GenerationRequest request;
  const StopStrings stops;
  const Delivery delivery;
  const std::function<void()> wake;

  uint64_t open_bytes_per_token = 0;
  std::mutex paying;  // since the choices may be on several replicas
  int64_t paid_tokens = 0;

  std::mutex mutex;
  std::optional<GenerationMeter> meter;
  std::vector<ChoiceDecoder> stop_finders;           // none without stop strings
  std::vector<std::optional<ChoiceOutput>> outputs;  // what has not been taken, for each choice
  std::vector<int> changed;                          // the choices that have some
  size_t finished = 0;
  bool failed = false;
};

Generation::Generation(const Frontend& frontend, GenerationRequest request, Delivery delivery,
                       std::shared_ptr<WorkLease> lease, uint64_t reader_bytes, std::function<void()> wake)
    : engine_(frontend.engine()) {
  const auto arrived = lease ? lease->created() : GenerationMeter::Clock::now();
  SamplingParams params = request.params;
  if (!request.ignore_eos) {
    std::ranges::copy(frontend.defaults().eos_token_ids, std::back_inserter(params.stop_token_ids));
  }
  check(request, params, engine_.limits());
  apply_format(frontend, request);
  const GenerationCost cost = cost_of(request, engine_.limits(), frontend.block_size());
  if (lease) lease->keep({cost.charge.firm + reader_bytes, cost.charge.open}, cost.costliest_field);

  shared_ =
      std::make_shared<Shared>(frontend, std::move(request), delivery, std::move(lease), std::move(wake));
  shared_->open_bytes_per_token = cost.open_bytes_per_token;
  shared_->paid_tokens = static_cast<int64_t>(cost.firm_tokens);
  const GenerationRequest& asked = shared_->request;
  unfinished_ = asked.prompts.size() * asked.n;
  shared_->outputs.resize(unfinished_);

  std::vector<Request> sequences;
  sequences.reserve(unfinished_);
  for (const Prompt& prompt : asked.prompts) {
    for (int choice = 0; choice < asked.n; ++choice) {
      const auto index = static_cast<int>(sequences.size());
      if (asked.params.seed) params.seed = *asked.params.seed + choice;
      if (!asked.stop.empty()) shared_->stop_finders.push_back(decoder(index));
      auto sink = [shared = shared_, index](RequestUpdate&& update) {
        return shared->receive(index, std::move(update));
      };
      sequences.push_back({prompt.ids, params, asked.cache_salt, asked.priority, std::move(sink),
                           counted_media(prompt, shared_->lease),
                           asked.make_constraint ? asked.make_constraint() : Constraint(), asked.label});
      sequences.back().siblings = {index, static_cast<int>(unfinished_) - 1 - index};
      sequences.back().adapter = asked.model.adapter;
      sequences.back().pooling = pooling_of(asked, prompt);
      sequences.back().probe = asked.probe;
      sequences.back().may_resume = [lease = shared_->lease] { return !lease->waits_to_draw(); };
      if (asked.format_rules) grammar::constrain(sequences.back(), asked.format_rules);
    }
  }
  if (asked.metered) shared_->meter.emplace(frontend, asked, arrived);
  ids_ = engine_.submit(std::move(sequences));
}

Generation::~Generation() { stop_sequences(); }

const GenerationRequest& Generation::request() const { return shared_->request; }

ChoiceDecoder Generation::decoder(int index) const { return shared_->decoder(index); }

std::vector<ChoiceOutput> Generation::take() {
  std::vector<ChoiceOutput> parts;
  const std::scoped_lock lock(shared_->mutex);
  if (!shared_->is_ready()) return parts;
  std::ranges::sort(shared_->changed);
  parts.reserve(shared_->changed.size());
  for (const int index : shared_->changed) {
    std::optional<ChoiceOutput>& output = shared_->outputs[index];
    if (parts.emplace_back(std::move(*output)).finish) --unfinished_;
    output.reset();
  }
  shared_->changed.clear();
  return parts;
}

// One failed choice fails the whole reply, and the reader need not wait for a long step to end.
void Generation::cancel() {
  stop_sequences();
  shared_->abort();
}

void Generation::stop_sequences() {
  if (finished()) return;
  for (const RequestId id : std::exchange(ids_, {})) engine_.cancel(id);
}

}  // namespace tenon

#include "frontend/generation.h"

#include <algorithm>
#include <deque>
#include <mutex>

namespace tenon {

// Held by the engine's sinks too, since they outlast a Generation that is dropped early.
struct Generation::Shared {
  Shared(GenerationRequest asked, Delivery how, std::function<void()> on_output)
      : request(std::move(asked)),
        stops(request.stop, request.include_stop_str_in_output),
        delivery(how),
        wake(std::move(on_output)) {}

  Flow receive(int index, RequestUpdate&& update) {
    ChoiceOutput& out = outputs[index];
    out.index = index;
    decoders[index].append(std::move(update), out);
    const bool over = out.finish.has_value();
    if (delivery == Delivery::kEachStep) {
      publish({&out, 1});
      out = {};
    } else if (over && ++finished == outputs.size()) {
      publish(outputs);
    }
    return over ? Flow::kStop : Flow::kContinue;
  }

  void publish(std::span<ChoiceOutput> parts) {
    std::unique_lock lock(mutex);
    const bool was_empty = ready.empty();
    std::ranges::move(parts, std::back_inserter(ready));
    lock.unlock();
    if (was_empty) wake();
  }

  const GenerationRequest request;
  const StopStrings stops;
  const Delivery delivery;
  const std::function<void()> wake;

  // Only the engine's thread touches these once the request is submitted.
  std::deque<ChoiceDecoder> decoders;
  std::vector<ChoiceOutput> outputs;
  size_t finished = 0;

  std::mutex mutex;
  std::vector<ChoiceOutput> ready;
};

Generation::Generation(const Frontend& frontend, GenerationRequest request, Delivery delivery,
                       std::function<void()> wake)
    : engine_(frontend.engine()),
      shared_(std::make_shared<Shared>(std::move(request), delivery, std::move(wake))) {
  const GenerationRequest& asked = shared_->request;
  SamplingParams params = asked.params;
  if (!asked.ignore_eos) {
    std::ranges::copy(frontend.defaults().eos_token_ids, std::back_inserter(params.stop_token_ids));
  }

  std::vector<Request> sequences;
  for (const Prompt& prompt : asked.prompts) {
    for (int choice = 0; choice < asked.n; ++choice) {
      if (asked.params.seed) params.seed = *asked.params.seed + choice;
      shared_->decoders.emplace_back(frontend, asked, prompt, shared_->stops);
      auto sink = [shared = shared_, index = static_cast<int>(sequences.size())](RequestUpdate&& update) {
        return shared->receive(index, std::move(update));
      };
      sequences.push_back({prompt.ids, params, asked.cache_salt, asked.priority, std::move(sink)});
    }
  }
  unfinished_ = sequences.size();
  shared_->outputs.resize(unfinished_);
  ids_ = engine_.submit(std::move(sequences));
}

Generation::~Generation() { cancel(); }

const GenerationRequest& Generation::request() const { return shared_->request; }

std::vector<ChoiceOutput> Generation::take() {
  std::vector<ChoiceOutput> parts;
  {
    const std::scoped_lock lock(shared_->mutex);
    parts.swap(shared_->ready);
  }
  unfinished_ -=
      std::ranges::count_if(parts, [](const ChoiceOutput& part) { return part.finish.has_value(); });
  return parts;
}

void Generation::cancel() {
  if (finished()) return;
  for (const RequestId id : std::exchange(ids_, {})) engine_.cancel(id);
}

}  // namespace tenon

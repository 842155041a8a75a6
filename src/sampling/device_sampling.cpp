#include "sampling/device_sampling.h"

#include <algorithm>

namespace tenon {
namespace {

bool device_lists(int count) { return count >= 0 && count <= kMostListed; }

bool needs_host(const SampleInputs& inputs) {
  const SamplingParams& params = inputs.params;
  return inputs.constraint != nullptr || params.allowed_token_ids || !params.bad_words.empty() ||
         !device_lists(params.logprobs.value_or(0)) ||
         (params.logprobs && inputs.logprobs_mode != LogprobsMode());
}

}  // namespace

// Null once there is no room for another.
LogitEdit* DeviceSampling::edit_of(TokenId token) {
  const auto place = std::ranges::lower_bound(edits_, token, {}, &LogitEdit::token);
  if (place != edits_.end() && place->token == token) return &*place;
  too_many_ |= edits_.size() == kMostEdits;
  return too_many_ ? nullptr : &*edits_.insert(place, {token});
}

bool DeviceSampling::catch_up(const SampleInputs& inputs, int vocab_size) {
  const SamplingParams& params = inputs.params;
  if (counted_ == 0) {
    for (const auto& [token, bias] : params.logit_bias) {
      if (LogitEdit* edit = edit_of(token)) edit->bias += bias;
    }
    if (params.min_tokens > 0) {
      for (const TokenId token : params.stop_token_ids) edit_of(token);
    }
    if (params.repetition_penalty == 1) counted_ = inputs.prompt_length;
  }
  if (penalties_of(params) == Penalties{}) return !too_many_;
  // The device counts the latest of the output by itself.
  for (; counted_ < std::max(inputs.prompt_length, inputs.tokens.size() - 1) && !too_many_; ++counted_) {
    const TokenId token = inputs.tokens[counted_];
    LogitEdit* edit = token < vocab_size ? edit_of(token) : nullptr;
    if (edit == nullptr) continue;
    if (edit->count < 0) edit->count = 0;
    if (counted_ >= inputs.prompt_length) ++edit->count;
  }
  return !too_many_;
}

void DeviceSampling::add_sample(const SampleInputs& inputs, int vocab_size, Step& step) {
  DeviceSample& order = step.samples.emplace_back();
  if (too_many_ || needs_host(inputs) || !catch_up(inputs, vocab_size)) return;
  const SamplingParams& params = inputs.params;
  const Penalties penalties = penalties_of(params);
  order = {.stream = random_at(inputs.seed, inputs.output().size()),
           .kind = DeviceSample::Kind::kSample,
           .temperature = params.temperature,
           .top_p = params.top_p,
           .min_p = params.min_p,
           .top_k = params.top_k,
           .listed = params.logprobs.value_or(DeviceSample::kNoLogprobs),
           .penalties = penalties,
           .first_edit = static_cast<int>(step.edits.size()),
           .edits = static_cast<int>(edits_.size()),
           .counts_own_token = penalties != Penalties{} && !inputs.output().empty() ? 1 : 0};
  step.edits.insert(step.edits.end(), edits_.begin(), edits_.end());
  if (std::ssize(inputs.output()) >= params.min_tokens) return;
  for (const TokenId token : params.stop_token_ids) {
    step.edits[order.first_edit + (edit_of(token) - edits_.data())].banned = 1;
  }
}

void DeviceSampling::add_score(TokenId token, int listed, Step& step) {
  DeviceSample& order = step.samples.emplace_back();
  if (device_lists(listed)) order = {.kind = DeviceSample::Kind::kScore, .token = token, .listed = listed};
}

PositionLogprobs logprobs_of(const Sampled& sampled, int listed, int vocab_size) {
  PositionLogprobs result{{sampled.token, sampled.logprob, sampled.rank}};
  for (int place = 0; place < std::min(listed, vocab_size); ++place) {
    result.top.push_back({sampled.likeliest[place].token, sampled.likeliest[place].logprob, place + 1});
  }
  return result;
}

}  // namespace tenon

#include "sampling/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <ranges>

#include <array>
#include "base/random.h"

namespace tenon {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

bool has_penalties(const SamplingParams& params) { return penalties_of(params) != Penalties{}; }

bool completes(std::span<const TokenId> word, std::span<const TokenId> output) {
  const auto start = word.first(word.size() - 1);
  return start.size() <= output.size() && std::ranges::equal(start, output.last(start.size()));
}

// Ranks tokens by `scores`, and reports each as `value_of` its score.
template <typename ValueOf>
PositionLogprobs list_likeliest(std::span<const float> scores, TokenId chosen, int count,
                                const ValueOf& value_of) {
  const auto entry = [&](TokenId token, int64_t rank) {
    return TokenLogprob{token, value_of(scores[token]), static_cast<int>(rank)};
  };
  const auto likelier = [&](TokenId a, TokenId b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
  };

  const auto vocabulary = std::views::iota(0, static_cast<int>(scores.size()));
  std::vector<TokenId> top(count < 0 ? scores.size() : std::min<size_t>(count, scores.size()));
  std::ranges::partial_sort_copy(vocabulary, top, likelier);

  // A prompt may hold a token that has no logit.
  PositionLogprobs result{{chosen, kBanned, static_cast<int>(scores.size()) + 1}};
  if (chosen < std::ssize(scores)) {
    result.chosen =
        entry(chosen,
              1 + std::ranges::count_if(vocabulary, [&](TokenId token) { return likelier(token, chosen); }));
  }
  result.top.reserve(top.size());
  for (const TokenId token : top) result.top.push_back(entry(token, std::ssize(result.top) + 1));
  return result;
}

}  // namespace

bool changes_distribution(const SamplingParams& params) {
  const bool truncates = params.temperature != 1 || params.top_k > 0 || params.top_p < 1 || params.min_p > 0;
  return (params.temperature >= kGreedyBelow && truncates) || params.allowed_token_ids ||
         !params.logit_bias.empty() || has_penalties(params) || !params.bad_words.empty() ||
         params.min_tokens > 0;
}

// Minus infinity is how a model bans a token.
bool has_overflowed(std::span<const float> logits) {
  const auto is_spoiled = [](float logit) { return logit < std::numeric_limits<float>::infinity() ? 0 : 1; };
  // In panels, which the compiler turns into vector code.
  std::array<int, kPanel> spoiled{};
  for (; logits.size() >= kPanel; logits = logits.subspan(kPanel)) {
    for (size_t i = 0; i < kPanel; ++i) spoiled[i] |= is_spoiled(logits[i]);
  }
  return std::ranges::any_of(logits, is_spoiled) || std::ranges::count(spoiled, 1) > 0;
}

Sampler::Sampler(const cpu::Kernels& kernels, int vocab_size, float* scratch)
    : kernels_(kernels),
      row_(scratch, vocab_size),
      spare_(scratch + round_up(vocab_size, kPanel), vocab_size) {}

TokenId Sampler::sample(std::span<const float> logits, const SampleInputs& inputs) {
  const SamplingParams& params = inputs.params;
  std::span<const float> scores = adjust(logits, inputs);
  const TokenId favourite = kernels_.argmax(scores);
  const float best = scores[favourite];
  drawn_ = {scores};
  if (best == kBanned && params.allowed_token_ids) return params.allowed_token_ids->front();
  if (params.temperature < kGreedyBelow || !std::isfinite(best)) return favourite;

  if (params.top_k > 0 && params.top_k < std::ssize(scores)) scores = keep_top_k(scores, params.top_k);
  // From here on the row holds weights, the favourite's being 1, and those below `floor` are out.
  kernels_.exponentiate(scores, best, 1 / params.temperature, row_.data());
  float floor = std::max(params.min_p, std::numeric_limits<float>::min());
  if (params.top_p < 1) floor = top_p_floor(params.top_p, floor);
  drawn_ = {row_, floor, best / params.temperature};
  return race(favourite, floor, random_at(inputs.seed, inputs.output().size()));
}

// Biases, penalties and bans, on a copy.
std::span<const float> Sampler::adjust(std::span<const float> logits, const SampleInputs& inputs) {
  const SamplingParams& params = inputs.params;
  const bool too_short = std::ssize(inputs.output()) < params.min_tokens;
  if (!params.allowed_token_ids && params.logit_bias.empty() && !has_penalties(params) &&
      params.bad_words.empty() && !too_short && inputs.constraint == nullptr) {
    return logits;
  }
  if (params.allowed_token_ids) {
    std::ranges::fill(row_, kBanned);
    for (const TokenId token : *params.allowed_token_ids) row_[token] = logits[token];
  } else {
    std::ranges::copy(logits, row_.begin());
  }
  for (const auto& [token, bias] : params.logit_bias) row_[token] += bias;
  if (has_penalties(params)) penalize(inputs);
  for (const std::vector<TokenId>& word : params.bad_words) {
    if (completes(word, inputs.output())) row_[word.back()] = kBanned;
  }
  if (inputs.constraint != nullptr) (*inputs.constraint)(inputs.output(), row_);
  if (too_short) ban_stopping(params.stop_token_ids);
  return row_;
}

// Unless nothing else is left, as at the end of a grammar.
void Sampler::ban_stopping(std::span<const TokenId> stop_tokens) {
  for (const TokenId token : stop_tokens) spare_[token] = row_[token];
  for (const TokenId token : stop_tokens) row_[token] = kBanned;
  if (row_[kernels_.argmax(row_)] != kBanned) return;
  for (const TokenId token : stop_tokens) row_[token] = spare_[token];
}

void Sampler::penalize(const SampleInputs& inputs) {
  constexpr float kDone = -1;
  const Penalties penalties = penalties_of(inputs.params);
  const std::span<float> counts = spare_;
  auto tokens = inputs.tokens | std::views::filter([&](TokenId token) { return token < std::ssize(row_); });
  for (const TokenId token : tokens) counts[token] = 0;
  for (const TokenId token : inputs.output()) ++counts[token];
  for (const TokenId token : tokens) {
    const float count = std::exchange(counts[token], kDone);
    if (count != kDone) row_[token] = penalties.apply(row_[token], count);
  }
}

// Tokens that tie with the k-th stay in.
std::span<const float> Sampler::keep_top_k(std::span<const float> logits, int k) {
  std::partial_sort_copy(logits.begin(), logits.end(), spare_.begin(), spare_.begin() + k, std::greater());
  const float least = spare_[k - 1];
  std::ranges::transform(logits, row_.begin(),
                         [least](float logit) { return logit < least ? kBanned : logit; });
  return row_;
}

// The least weight in the smallest set of likeliest tokens that holds `top_p` of the mass. Halving the
// candidates each time finds it in linear time, where sorting a whole vocabulary would outlast a step.
float Sampler::top_p_floor(float top_p, float floor) {
  double total = 0;
  for (const float weight : row_) total += weight >= floor ? weight : 0;
  // Tokens lighter than this cannot add up to the mass that is to be dropped.
  const auto negligible =
      static_cast<float>((1 - double{top_p}) * total / static_cast<double>(2 * row_.size()));
  floor = std::max(floor, negligible);

  auto first = spare_.begin();
  auto last =
      std::copy_if(row_.begin(), row_.end(), first, [floor](float weight) { return weight >= floor; });
  double missing = top_p * total;
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, std::greater());
    const double heavier = std::accumulate(first, middle, 0.0);
    if (heavier >= missing) {
      last = middle;
    } else {
      missing -= heavier;
      first = middle;
    }
  }
  return *first;
}

// Each token runs for an exponentially distributed time over its weight, and the first to finish wins. Its
// noise depends on the stream and its id alone, so a small change in the logits seldom changes the winner.
TokenId Sampler::race(TokenId favourite, float floor, uint64_t stream) const {
  TokenId winner = favourite;
  double best_time = -std::log1p(-noise_of(stream, favourite));
  for (TokenId token = 0; token < std::ssize(row_); ++token) {
    const float weight = row_[token];
    if (!(weight >= floor)) continue;
    // -log(1 - u) is at least u, which rules nearly every token out without a logarithm.
    const double noise = noise_of(stream, token);
    if (noise >= best_time * weight) continue;
    const double time = -std::log1p(-noise) / weight;
    if (time < best_time) {
      best_time = time;
      winner = token;
    }
  }
  return winner;
}

PositionLogprobs Sampler::logprobs(std::span<const float> logits, TokenId chosen, int count, bool as_logits) {
  const float max = logits[kernels_.argmax(logits)];
  if (as_logits || max == kBanned) return list_likeliest(logits, chosen, count, std::identity());
  const float sum = kernels_.exponentiate(logits, max, 1, spare_.data());
  const auto log_sum = static_cast<float>(std::log(double{sum}));
  return list_likeliest(logits, chosen, count, [&](float logit) { return (logit - max) - log_sum; });
}

PositionLogprobs Sampler::processed_logprobs(TokenId chosen, int count, bool as_logits) {
  const float floor = drawn_.floor;
  if (floor == 0) return logprobs(drawn_.scores, chosen, count, as_logits);
  double total = 0;
  for (const float weight : row_) total += weight >= floor ? weight : 0;
  const double offset = as_logits ? drawn_.best : -std::log(total);
  return list_likeliest(row_, chosen, count, [&](float weight) {
    return weight >= floor ? static_cast<float>(std::log(double{weight}) + offset) : kBanned;
  });
}

}  // namespace tenon

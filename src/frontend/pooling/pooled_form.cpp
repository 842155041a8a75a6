#include "frontend/pooling/pooled_form.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tenon {
namespace {

// As torch's normalize has it, so that a row of zeros stays one.
constexpr double kLeastNorm = 1e-12;

// In several chains, which the processor can overlap.
double dot(std::span<const float> a, std::span<const float> b) {
  constexpr size_t kLanes = 4;
  std::array<double, kLanes> sums{};
  size_t at = 0;
  for (; at + kLanes <= a.size(); at += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += double{a[at + lane]} * b[at + lane];
  }
  for (; at < a.size(); ++at) sums[0] += double{a[at]} * b[at];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

double norm(std::span<const float> row) { return std::max(std::sqrt(dot(row, row)), kLeastNorm); }

void update_each(std::span<float> row, const auto& function) {
  for (float& value : row) value = static_cast<float>(function(double{value}));
}

void softmax(std::span<float> row) {
  const double most = std::ranges::max(row);
  double sum = 0;
  for (const float logit : row) sum += std::exp(logit - most);
  update_each(row, [&](double logit) { return std::exp(logit - most) / sum; });
}

}  // namespace

std::span<float> PooledForm::finish(std::span<float> row) const {
  row = row.first(dimensions);
  if (logit_mean != 0 || logit_sigma != 1)
    update_each(row, [&](double logit) { return (logit - logit_mean) / logit_sigma; });
  switch (activation) {
    case Pooling::Activation::kIdentity:
      break;
    case Pooling::Activation::kNormalize:
      update_each(row, [scale = 1 / norm(row)](double value) { return value * scale; });
      break;
    case Pooling::Activation::kSigmoid:
      update_each(row, [](double logit) { return 1 / (1 + std::exp(-logit)); });
      break;
    case Pooling::Activation::kSoftmax:
      softmax(row);
      break;
  }
  return row;
}

std::vector<float> PooledForm::scores(std::span<ChoiceOutput> outputs) const {
  std::vector<float> all(outputs.size() - queries);
  for (size_t pair = 0; pair < all.size(); ++pair) {
    if (queries == 0) {
      all[pair] = finish(outputs[pair].pooled).front();
      continue;
    }
    const auto query = std::span(outputs[query_of(pair)].pooled).first(dimensions);
    const auto document = std::span(outputs[queries + pair].pooled).first(dimensions);
    all[pair] = static_cast<float>(dot(query, document) / (norm(query) * norm(document)));
  }
  return all;
}

}  // namespace tenon

#include "backend/reference/rows.h"

#include <algorithm>

#include "backend/numeric.h"

namespace tenon::reference {
namespace {

float times_sigmoid(float x, float of) { return x / (1 + numeric::exp(std::min(-of, numeric::kExpHighest))); }

float gelu(float x) {
  const float t = 1 / std::fma(std::abs(x), numeric::kGeluTailScale, 1.0F);
  float series = 0;
  for (const float coefficient : numeric::kGeluTailSeries) series = std::fma(series, t, coefficient);
  const float tail = series * t * numeric::exp(x * x * -0.5F);
  return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace

float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kSilu:
      return times_sigmoid(x, x);
    case Activation::kGeluTanh:
      return times_sigmoid(x, x * std::fma(x * x, numeric::kGeluCubic, numeric::kGeluLinear));
    case Activation::kQuickGelu:
    case Activation::kGegelu:
      return times_sigmoid(x, x * numeric::kQuickGeluSlope);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kIdentity:
      break;
  }
  return x;
}

float apply_gate(Activation activation, float limit, float gate, float up) {
  if (activation != Activation::kGegelu) return activate(activation, gate) * up;
  return activate(activation, std::min(gate, limit)) * (std::clamp(up, -limit, limit) + 1);
}

void normalize(std::span<const float> in, const float* gain, const float* bias, float epsilon, float* out) {
  const auto width = static_cast<int>(in.size());
  float mean = 0;
  if (bias != nullptr) {
    numeric::Lanes sums{};
    for (int i = 0; i < width; ++i) sums[i % numeric::kLanes] += in[i];
    mean = numeric::fold(sums) / static_cast<float>(width);
  }
  numeric::Lanes squares{};
  for (int i = 0; i < width; ++i) {
    float& lane = squares[i % numeric::kLanes];
    lane = std::fma(in[i] - mean, in[i] - mean, lane);
  }
  const float scale = numeric::inverse_deviation(numeric::fold(squares), width, epsilon);
  for (int i = 0; i < width; ++i) {
    const float unit = (in[i] - mean) * scale;
    out[i] = bias != nullptr ? std::fma(unit, gain[i], bias[i]) : unit * gain[i];
  }
}

float exponentiate(std::span<float> row, float shift, float scale) {
  numeric::Lanes sums{};
  for (size_t i = 0; i < row.size(); ++i) {
    row[i] = numeric::exp((row[i] - shift) * scale);
    sums[i % numeric::kLanes] += row[i];
  }
  return numeric::fold(sums);
}

}  // namespace tenon::reference

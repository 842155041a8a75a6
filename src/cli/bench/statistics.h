#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace tenon::cli {

// A sample's figures, as NumPy computes them. Those of an empty sample are 0.
class Statistics {
 public:
  explicit Statistics(std::vector<double> values) : values_(std::move(values)) {
    if (values_.empty()) values_.push_back(0);
    std::ranges::sort(values_);
  }

  double mean() const {
    return std::reduce(values_.begin(), values_.end()) / static_cast<double>(values_.size());
  }

  double deviation() const {
    const double centre = mean();
    double squares = 0;
    for (const double value : values_) squares += (value - centre) * (value - centre);
    return std::sqrt(squares / static_cast<double>(values_.size()));
  }

  double percentile(double percent) const {
    const double place = percent / 100 * static_cast<double>(values_.size() - 1);
    const auto below = static_cast<size_t>(place);
    return std::lerp(values_[below], values_[std::min(below + 1, values_.size() - 1)],
                     place - std::floor(place));
  }

 private:
  std::vector<double> values_;
};

}  // namespace tenon::cli

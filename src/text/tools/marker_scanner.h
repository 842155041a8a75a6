#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenon {

// Finds markers in text that comes a byte at a time, and holds back only what may be the start of one.
class MarkerScanner {
 public:
  struct Found {
    std::string text;         // which is now known to be no marker
    std::string_view marker;  // which follows that, if one is complete
  };

  // The markers' texts must outlive it. None may begin with another, and empty ones are ignored.
  explicit MarkerScanner(std::vector<std::string_view> markers) : markers_(std::move(markers)) {}

  Found push(char byte) {
    Found found;
    for (held_ += byte; !held_.empty(); held_.erase(0, 1)) {
      const auto begun =
          std::ranges::find_if(markers_, [&](std::string_view marker) { return marker.starts_with(held_); });
      if (begun != markers_.end()) {
        if (begun->size() == held_.size()) found.marker = *begun;
        break;
      }
      found.text += held_.front();
    }
    if (!found.marker.empty()) held_.clear();
    return found;
  }

  // The start of a marker with which the text has ended.
  std::string finish() { return std::exchange(held_, {}); }

 private:
  std::vector<std::string_view> markers_;
  std::string held_;
};

}  // namespace tenon

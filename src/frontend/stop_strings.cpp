#include "frontend/stop_strings.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {

uint32_t StopStrings::Pattern::advance(uint32_t matched, char next) const {
  while (matched > 0 && text[matched] != next) matched = fallback[matched];
  return text[matched] == next ? matched + 1 : 0;
}

StopStrings::StopStrings(const std::vector<std::string>& stops, bool keep) : keep_(keep) {
  for (const std::string& text : stops) {
    TENON_ASSERT(!text.empty());
    Pattern pattern{text, std::vector<uint32_t>(text.size() + 1)};
    for (size_t i = 1; i < text.size(); ++i) {
      pattern.fallback[i + 1] = pattern.advance(pattern.fallback[i], text[i]);
    }
    patterns_.push_back(std::move(pattern));
  }
}

StopScanner::StopScanner(const StopStrings& stops) : stops_(&stops), matched_(stops.patterns_.size()) {}

const std::string* StopScanner::push(std::string_view piece, bool armed, std::string& out) {
  for (const char next : piece) {
    held_ += next;
    const std::string* found = nullptr;
    for (size_t i = 0; i < matched_.size(); ++i) {
      const StopStrings::Pattern& pattern = stops_->patterns_[i];
      matched_[i] = pattern.advance(matched_[i], next);
      if (matched_[i] < pattern.text.size()) continue;
      matched_[i] = pattern.fallback.back();
      if (armed && (found == nullptr || found->size() < pattern.text.size())) found = &pattern.text;
    }
    if (found != nullptr) {
      if (!stops_->keep_) held_.resize(held_.size() - found->size());
      finish(out);
      return found;
    }
  }
  const size_t doubtful = stops_->keep_ || matched_.empty() ? 0 : std::ranges::max(matched_);
  out.append(held_, 0, held_.size() - doubtful);
  held_.erase(0, held_.size() - doubtful);
  return nullptr;
}

void StopScanner::finish(std::string& out) {
  out += held_;
  held_.clear();
}

}  // namespace tenon

#include "flags/media_limits.h"

#include <string>
#include <utility>

#include "base/error.h"

namespace tenon {
namespace {

using Limits = decltype(EngineOptions::limit_mm_per_prompt);

// The two sides of the first `separator`. The second is empty if there is none.
std::pair<std::string, std::string> cut_at(const std::string& text, char separator) {
  const size_t at = text.find(separator);
  return {text.substr(0, at), at == std::string::npos ? "" : text.substr(at + 1)};
}

void check_modality(const FlagValue& limits, const std::string& modality) {
  if (modality != "image" && modality != "audio" && modality != "video") {
    limits.reject(R"(limits for image, video and audio, such as {"image": 2} or image=2,audio=1)");
  }
}

// Beside the count, vLLM takes the size of the dummy items with which it profiles. Tenon makes none.
void read_detailed_limit(Limits& limits, const std::string& modality, const FlagValue& details) {
  details.for_each_member([&](const std::string& key, const FlagValue& value) {
    if (key == "count") {
      limits[modality] = value.integer(0);
    } else if (key != "width" && key != "height" && key != "length" && key != "num_frames") {
      details.reject("a count, and the width, height, length or num_frames of vLLM's dummy items");
    }
  });
}

}  // namespace

Limits media_limits(const FlagValue& value) {
  Limits limits;
  if (value.looks_like_object()) {
    value.for_each_member([&](const std::string& modality, const FlagValue& limit) {
      check_modality(value, modality);
      if (limit.looks_like_object()) {
        read_detailed_limit(limits, modality, limit);
      } else {
        limits[modality] = limit.integer(0);
      }
    });
    return limits;
  }
  value.for_each_item([&](const FlagValue& item) {
    std::string text = item.text();
    std::erase(text, ' ');
    const auto [modality, count] = cut_at(text, '=');
    check_modality(value, modality);
    limits[modality] = FlagValue(value.source() + "." + modality, {&count, 1}).integer(0);
  });
  return limits;
}

}  // namespace tenon

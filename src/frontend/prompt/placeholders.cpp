#include "frontend/prompt/placeholders.h"

#include "frontend/frontend.h"

namespace tenon {

Placeholders placeholders_of(const Frontend& frontend) {
  const std::optional<MediaSpec>& spec = frontend.engine().limits().media;
  if (!spec) return {};
  const PlaceholderRules& rules = frontend.media_processor().value().placeholders();
  if (spec->is_audio()) return {rules.audio_markers};

  const Tokenizer* tokenizer = frontend.tokenizer();
  const auto name_of = [&](TokenId id) {
    return std::string(tokenizer != nullptr ? tokenizer->token_name(id) : "");
  };
  Placeholders placeholders{.video = spec->video_frames > 0 ? name_of(spec->video_placeholder) : ""};
  placeholders.spellings = {name_of(rules.image_marker.value_or(spec->placeholder)), placeholders.video};
  std::erase(placeholders.spellings, "");
  if (rules.markers_are_enclosed) {
    placeholders.before = name_of(spec->image_start);
    placeholders.after = name_of(spec->image_end);
  }
  return placeholders;
}

size_t count_placeholders(std::string_view text, const std::vector<std::string>& spellings) {
  size_t stretches = 0;
  split_at_placeholders(text, spellings, [&](std::string_view, std::string_view) { ++stretches; });
  return stretches - 1;
}

}  // namespace tenon

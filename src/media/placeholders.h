#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace tenon {

struct PreparedMedia;

// How a family writes its items into a prompt. The prompt has a marker for each item. That becomes a run of
// placeholders for each of the item's pieces, whose positions take the encoder's output.
struct PlaceholderRules {
  using TokenNames = std::function<std::string_view(TokenId)>;

  // An image's marker, if it is not MediaSpec::placeholder itself.
  std::optional<TokenId> image_marker;
  // If set, the text that takes the marker's place, with a single placeholder for each piece.
  std::function<std::string(const PreparedMedia& image, const TokenNames& name)> frame;
  // Whether a marker is refused in a prompt of ids that has no image. Otherwise it is an ordinary token
  // there.
  bool marker_needs_image = false;
  // Whether the start token comes after the markers that open a prompt.
  bool start_token_follows_markers = false;
  // Whether a chat template writes MediaSpec::image_start and image_end around each marker.
  bool markers_are_enclosed = false;
  // Whether a video's frame has those two around each piece, and so replaces the pair around its marker.
  bool video_frame_encloses_pieces = false;

  // A clip's markers, the usual one first. They need not be in the vocabulary.
  std::vector<std::string> audio_markers;
  // The token that fills a clip's positions, if the vocabulary has it.
  std::string audio_filler;
};

}  // namespace tenon

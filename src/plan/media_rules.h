#pragma once

#include <optional>

#include "models/model.h"
#include "plan/host.h"
#include "plan/options.h"

namespace tenon {

// How much of everything that media needs there is, apart from the cross cache, which grows with the KV
// cache.
struct MediaRules {
  int most_items = 0;   // in a prompt; the cross cache may hold fewer
  int least_pages = 0;  // of the cross cache
  EncoderRows largest;  // piece
  int replicas = 1;     // how many passes run at once
  int batch = 1;        // how many of the largest pieces a pass has room for
  int pieces_per_pass = 1;
  int pass_rows = 0;  // the most hidden rows of a pass of several pieces, each in whole segments

  int feature_blocks = 0;  // of the encoder cache
  int block_rows = 0;

  int decoding_threads = 0;
  // For the pieces that are being laid out, waiting or running; see room_for().
  int host_room = 0;
  uint64_t host_bytes = 0;

  int pieces_at_once() const { return replicas * pieces_per_pass; }
  // How many of the largest the encoder cache holds.
  int cached_pieces() const { return feature_blocks / ceil_div(largest.features, block_rows); }
};

// What a piece takes of MediaRules::host_room.
inline int room_for(const MediaSpec& spec, Piece piece) { return spec.has_any_size() ? piece.length : 1; }

// Empty if no encoder is to be loaded. On GPUs, a pass takes as many pieces as have `pass_rows` hidden rows.
// A prompt has at most `length` tokens.
std::optional<MediaRules> media_rules(const Model& model, const EngineOptions& options, const Host& host,
                                      int length, int pass_rows);

Arrangement arrangement_of(const Model& model, const EngineOptions& options);

}  // namespace tenon

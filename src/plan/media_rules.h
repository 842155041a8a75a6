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
  int replicas = 1;     // how many passes run at once
  int pieces_per_pass = 1;
  int feature_slots = 0;
  int decoding_threads = 0;
  int passes = 0;  // each for one piece, that may be made, waiting or running at once
  uint64_t host_bytes = 0;

  int pieces_at_once() const { return replicas * pieces_per_pass; }
};

// Empty if no encoder is to be loaded. On GPUs, a pass takes as many pieces as have `pass_rows` hidden rows.
std::optional<MediaRules> media_rules(const Model& model, const EngineOptions& options, const Host& host,
                                      int pass_rows);

Arrangement arrangement_of(const Model& model, const EngineOptions& options);

}  // namespace tenon

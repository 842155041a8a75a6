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
  int replicas = 1;     // how many pieces are encoded at once
  int feature_slots = 0;
  int decoding_threads = 0;
  int passes = 0;  // that may be made, waiting or running at once
  uint64_t host_bytes = 0;
};

// Empty if no encoder is to be loaded.
std::optional<MediaRules> media_rules(const Model& model, const EngineOptions& options, const Host& host);

Arrangement arrangement_of(const Model& model, const EngineOptions& options);

}  // namespace tenon

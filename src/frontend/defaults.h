#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "engine/request.h"
#include "flags/options.h"
#include "frontend/field.h"

namespace tenon {

// What the model's files and the flags say about requests that do not say for themselves.
struct GenerationDefaults {
  SamplingParams sampling;
  std::optional<int> max_tokens;      // for a request that gives none
  std::optional<int> max_tokens_cap;  // for every request; only the operator can set it
  std::vector<TokenId> eos_token_ids;
};

// Throws ModelError for the model's files, and UsageError for what the flags name.
GenerationDefaults load_generation_defaults(const std::filesystem::path& model_folder,
                                            const FrontendOptions& options, const EngineOptions& engine);

// Reads the fields that requests and generation_config.json have in common.
void read_shared_sampling_fields(const Field& source, SamplingParams& params);

}  // namespace tenon

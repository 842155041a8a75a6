#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/prompt/prompt.h"
#include "media/processor.h"

// Gives images, videos and clips their places in a prompt, by the PlaceholderRules of the model's family. It
// knows nothing of JSON or of messages. The functions throw a RequestError that blames `field`, or
// PoolIsBusy.
namespace tenon {

bool takes_modality(const EngineLimits& limits, std::string_view modality);
// For a message, as "text and image".
std::string modalities_of(const EngineLimits& limits);

// Refuses a modality that the model lacks, and more items of it than a prompt may have.
void check_media_count(const EngineLimits& limits, std::string_view modality, size_t count,
                       std::string_view field);

// `text` has a placeholder for each of `media`, which may be none; or those of an image model are already
// expanded. Without `add_special_tokens`, it is taken for a chat template's output, which gets a start token
// only if the family's processor would add one. Images keep their order, and so do videos. The caller sets
// Prompt::media_bytes.
Prompt prompt_from_text(const Frontend& frontend, std::string text, std::optional<bool> add_special_tokens,
                        std::vector<PreparedMedia> media, WorkLease& lease, std::string_view field);

// The same for ids, to which no start token is added.
Prompt prompt_from_ids(const Frontend& frontend, std::vector<TokenId> ids, std::vector<PreparedMedia> media,
                       WorkLease& lease, std::string_view field);

}  // namespace tenon

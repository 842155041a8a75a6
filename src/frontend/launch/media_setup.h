#pragma once

#include <filesystem>
#include <optional>
#include "flags/options.h"
#include "media/processor.h"
#include "plan/options.h"

namespace tenon {

// Both throw ModelError or UsageError.

// The model's processor under --mm-processor-kwargs and --media-io-kwargs. A text model has no `spec`, and
// gets none.
std::optional<MediaProcessor> open_processor(const std::filesystem::path& folder,
                                             const std::optional<MediaSpec>& spec,
                                             const FrontendOptions& options);

// EngineOptions::mm_max_pixels: the largest picture that this processor gives an encoder that takes any size.
std::optional<int> most_pixels_of_piece(const std::filesystem::path& folder, const EngineOptions& engine,
                                        const FrontendOptions& options);

}  // namespace tenon

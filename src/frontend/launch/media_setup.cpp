#include "frontend/launch/media_setup.h"

#include <algorithm>
#include <limits>
#include "checkpoint/config.h"
#include "frontend/document.h"
#include "models/model.h"

namespace tenon {
namespace {

bool sets_anything(std::string_view flag, const std::string& arguments) {
  try {
    return !arguments.empty() && !Document(arguments, "the text").root().equals("{}");
  } catch (const RequestError& error) {
    throw UsageError("{}: {}", flag, error.what());
  }
}

}  // namespace

std::optional<MediaProcessor> open_processor(const std::filesystem::path& folder,
                                             const std::optional<MediaSpec>& spec,
                                             const FrontendOptions& options) {
  std::optional<MediaProcessor> processor;
  if (spec) processor.emplace(folder, *spec);
  const auto apply = [&](std::string_view flag, const std::string& arguments,
                         const std::string& io_arguments) {
    if (!sets_anything(flag, arguments + io_arguments)) return;
    if (!processor) throw UsageError("{} does not apply: this model takes only text", flag);
    try {
      processor = processor->with(arguments, io_arguments);
    } catch (const MediaError& error) {
      throw UsageError("{}: {}", flag, error.what());
    }
  };
  apply("--mm-processor-kwargs", options.mm_processor_kwargs, "");
  apply("--media-io-kwargs", "", options.media_io_kwargs);
  return processor;
}

std::optional<int> most_pixels_of_piece(const std::filesystem::path& folder, const EngineOptions& engine,
                                        const FrontendOptions& options) {
  const Model model = read_model(Config::read(folder, engine.hf_overrides, engine.linked_models));
  if (!model.encoder || !model.encoder->spec.has_any_size()) return std::nullopt;
  const MediaProcessor processor = open_processor(folder, model.encoder->spec, options).value();
  const auto allows = [&](std::string_view modality) {
    const auto limit = engine.limit_mm_per_prompt.find(modality);
    return limit == engine.limit_mm_per_prompt.end() || limit->second > 0;
  };
  const int64_t pixels = std::max(allows("image") ? processor.most_image_pixels() : 0,
                                  allows("video") ? processor.most_frame_pixels() : 0);
  if (pixels == 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(pixels, std::numeric_limits<int>::max()));
}

}  // namespace tenon

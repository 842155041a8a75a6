#include "media/processor.h"

#include <algorithm>
#include <cmath>

#include "media/preparation.h"

namespace tenon {
namespace {

ProcessorSettings read_settings(const std::filesystem::path& folder, const MediaSpec& spec) {
  if (spec.is_audio()) return {folder, {"feature_extractor", "audio_processor"}};
  return {folder, {"image_processor"}};
}

}  // namespace

struct MediaProcessor::Settings {
  Settings(MediaSpec model, ProcessorSettings given) : spec(std::move(model)), values(std::move(given)) {
    switch (spec.family) {
      case MediaFamily::kLlava:
        image = std::make_shared<ImageRecipe>(llava_recipe(values, spec));
        break;
      case MediaFamily::kMllama:
        image = std::make_shared<ImageRecipe>(mllama_recipe(values, spec));
        break;
      case MediaFamily::kIdefics3:
        image = std::make_shared<ImageRecipe>(idefics3_recipe(values, spec));
        break;
      case MediaFamily::kGemma3:
        image = std::make_shared<ImageRecipe>(gemma3_recipe(values, spec));
        break;
      case MediaFamily::kGemma4:
        image = std::make_shared<ImageRecipe>(gemma4_recipe(values, spec));
        break;
      case MediaFamily::kQwen25Vl:
      case MediaFamily::kQwen3Vl:
        break;
      case MediaFamily::kUltravox:
        audio = ultravox_recipe(values, spec);
        break;
      case MediaFamily::kWhisper:
        audio = whisper_recipe(values, spec);
        break;
    }
  }

  MediaSpec spec;
  ProcessorSettings values;
  std::shared_ptr<const ImageRecipe> image;  // null if the model takes audio
  AudioRecipe audio;
};

MediaProcessor::MediaProcessor(const std::filesystem::path& folder, const MediaSpec& spec)
    : settings_(std::make_shared<Settings>(spec, read_settings(folder, spec))) {}

MediaProcessor MediaProcessor::with(std::string_view arguments) const {
  MediaProcessor result = *this;
  try {
    result.settings_ = std::make_shared<Settings>(settings_->spec, settings_->values.with(arguments));
  } catch (const ModelError& error) {
    // The files were fine by themselves.
    throw MediaError("mm_processor_kwargs conflicts with {}", error.what());
  }
  return result;
}

const PlaceholderRules& MediaProcessor::placeholders() const {
  return settings_->image ? settings_->image->placeholders : settings_->audio.placeholders;
}

PreparedMedia MediaProcessor::from_file(std::shared_ptr<const std::string> file) const {
  const Digest digest = digest_of({"file", *file});
  if (settings_->image) {
    const ImageHeader header = read_image_header(*file);
    auto decode = [file = std::move(file)] { return std::make_shared<const Image>(decode_image(*file)); };
    return prepare_image({digest, header, std::move(decode)}, settings_->image, settings_->spec);
  }
  const AudioHeader header = read_audio_header(*file);
  auto decode = [file = std::move(file)] { return decode_audio(*file); };
  return prepare_audio({digest, header, std::move(decode)}, settings_->audio, settings_->spec);
}

PreparedMedia MediaProcessor::from_pixels(std::vector<uint8_t> rgb, int width, int height) const {
  if (!settings_->image) throw MediaError("This model takes audio, not images.");
  const ImageSize size = checked_image_size(width, height);
  if (rgb.size() != size.rgb_bytes()) {
    throw MediaError("An RGB image of {} x {} has {} bytes, but {} were given.", width, height,
                     size.rgb_bytes(), rgb.size());
  }
  const Digest digest = digest_of({"pixels", bytes_of(size), bytes_in(rgb)});
  auto decode = [image = std::make_shared<const Image>(Image{size, std::move(rgb)})] { return image; };
  return prepare_image({digest, {size, size.rgb_bytes()}, std::move(decode)}, settings_->image,
                       settings_->spec);
}

PreparedMedia MediaProcessor::from_values(std::vector<float> values) const {
  const MediaSpec& spec = settings_->spec;
  if (spec.family != MediaFamily::kLlava) throw MediaError("Only LLaVA takes ready-made pixel values.");
  if (values.size() != spec.values_of({})) {
    throw MediaError("The model takes pixel values of shape [3, {0}, {0}], but {1} values were given.",
                     spec.tile_size, values.size());
  }
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw MediaError("Pixel values must be finite.");
  }
  MediaItem item{.digest = digest_of({"values", bytes_in(values)}), .pieces = {Piece{}}};
  item.decode = [kept = std::make_shared<const std::vector<float>>(std::move(values))]() -> PieceReader {
    return [kept](int /*piece*/, std::span<float> out) { std::ranges::copy(*kept, out.begin()); };
  };
  return {std::move(item)};
}

PreparedMedia MediaProcessor::from_samples(std::vector<float> samples, int rate) const {
  if (settings_->image) throw MediaError("This model takes images, not audio.");
  const AudioHeader header = check_samples(samples, rate);
  const Digest digest = digest_of({"samples", bytes_of(rate), bytes_in(samples)});
  auto decode = [kept = std::make_shared<const std::vector<float>>(std::move(samples)), rate] {
    return resample(*kept, rate);
  };
  return prepare_audio({digest, header, std::move(decode)}, settings_->audio, settings_->spec);
}

}  // namespace tenon

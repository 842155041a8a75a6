#include "media/processor.h"

#include <algorithm>
#include <cmath>

#include <map>
#include "media/preparation.h"
#include "media/video.h"

namespace tenon {
namespace {

ProcessorSettings read_settings(const std::filesystem::path& folder, const MediaSpec& spec) {
  if (spec.is_audio()) return {folder, {"feature_extractor", "audio_processor"}};
  return {folder, {"image_processor"}};
}

ProcessorSettings read_video_settings(const std::filesystem::path& folder, const MediaSpec& spec) {
  if (spec.video_frames == 0) return ProcessorSettings("mm_processor_kwargs");
  return {folder, {"video_processor"}, {"video_preprocessor_config.json", "preprocessor_config.json"}};
}

PreparedMedia prepare_frames(const MediaProcessor::Frames& frames, Footage footage,
                             const VideoRecipe& recipe) {
  // Every recipe takes the first.
  const auto sources = std::make_shared<std::map<int, ImageSource>>();
  footage.size = sources->emplace(0, frames.source(0)).first->second.header.size;
  VideoLayout layout = recipe.lay_out(footage);

  VideoSource video{.header = {footage.size}};
  for (const int frame : layout.frames) {
    if (!sources->contains(frame)) sources->emplace(frame, frames.source(frame));
    const auto& [digest, header, decode] = sources->at(frame);
    if (header.size != footage.size) {
      throw MediaError("Frame {} is {} x {}, but the first is {} x {}. A video's frames must have one size.",
                       frame, header.size.width, header.size.height, footage.size.width, footage.size.height);
    }
    video.digest = digest_of({bytes_of(video.digest), bytes_of(digest)});
    video.header.decoding_bytes = std::max(video.header.decoding_bytes, header.decoding_bytes);
  }
  video.open = [sources]() -> FrameReader {
    return [sources](int frame) { return sources->at(frame).decode(); };
  };
  return prepare_video(std::move(video), std::move(layout), recipe.levels);
}

}  // namespace

struct MediaProcessor::Settings {
  // The caller sets these.
  MediaSpec spec;
  ProcessorSettings values;
  ProcessorSettings video_values;
  ProcessorSettings io{"media_io_kwargs"};

  std::shared_ptr<const ImageRecipe> image;  // null if the model takes audio
  std::optional<VideoRecipe> video;
  AudioRecipe audio;

  std::shared_ptr<const Settings> with_recipes() && {
    io.allow_arguments({"video"});
    const ProcessorSettings video_io = io.within("video");
    video_io.allow_arguments({"fps", "num_frames", "min_frames", "max_frames", "frames_indices",
                              "total_num_frames", "duration", "do_sample_frames"});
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
        image = std::make_shared<ImageRecipe>(qwen_recipe(values, spec));
        video = qwen_video_recipe(video_values, video_io, spec);
        break;
      case MediaFamily::kUltravox:
        audio = ultravox_recipe(values, spec);
        break;
      case MediaFamily::kWhisper:
        audio = whisper_recipe(values, spec);
        break;
    }
    return std::make_shared<const Settings>(std::move(*this));
  }
};

MediaProcessor::MediaProcessor(const std::filesystem::path& folder, const MediaSpec& spec)
    : settings_(
          Settings{spec, read_settings(folder, spec), read_video_settings(folder, spec)}.with_recipes()) {}

MediaProcessor MediaProcessor::with(std::string_view arguments, std::string_view io_arguments) const {
  const Settings& old = *settings_;
  MediaProcessor result = *this;
  try {
    result.settings_ = Settings{old.spec, old.values.with(arguments), old.video_values.with(arguments),
                                old.io.with(io_arguments)}
                           .with_recipes();
  } catch (const ModelError& error) {
    // The files were fine by themselves.
    throw MediaError("mm_processor_kwargs conflicts with {}", error.what());
  }
  return result;
}

int64_t MediaProcessor::most_image_pixels() const {
  return settings_->image ? settings_->image->most_pixels : 0;
}

int64_t MediaProcessor::most_frame_pixels() const {
  return settings_->video ? settings_->video->most_pixels : 0;
}

const PlaceholderRules& MediaProcessor::placeholders() const {
  return settings_->image ? settings_->image->placeholders : settings_->audio.placeholders;
}

PreparedMedia MediaProcessor::from_file(std::shared_ptr<const std::string> file) const {
  if (settings_->image) return prepare_image(ImageSource::of_file(file), settings_->image, settings_->spec);
  const Digest digest = digest_of({"file", *file});
  const AudioHeader header = read_audio_header(*file);
  auto decode = [file = std::move(file)] { return decode_audio(*file); };
  return prepare_audio({digest, header, std::move(decode)}, settings_->audio, settings_->spec);
}

PreparedMedia MediaProcessor::from_pixels(std::vector<uint8_t> rgb, int width, int height) const {
  if (!settings_->image) throw MediaError("This model takes audio, not images.");
  return prepare_image(ImageSource::of_pixels(std::move(rgb), width, height), settings_->image,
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

const VideoRecipe& MediaProcessor::video_recipe() const {
  if (!settings_->video) throw MediaError("This model takes no video.");
  return *settings_->video;
}

PreparedMedia MediaProcessor::from_video_file(const std::shared_ptr<const std::string>& file) const {
  const VideoRecipe& recipe = video_recipe();
  const VideoFile video(file);
  VideoLayout layout = recipe.lay_out({.size = video.size(),
                                       .frames = video.frames(),
                                       .is_file = true,
                                       .fps = video.fps(),
                                       .total_frames = video.frames()});
  VideoSource source = video.source(layout.frames);
  PreparedMedia prepared = prepare_video(std::move(source), std::move(layout), recipe.levels);
  prepared.index_bytes = video.index_bytes();
  return prepared;
}

PreparedMedia MediaProcessor::from_frames(const Frames& frames, std::string_view metadata) const {
  const ProcessorSettings described = ProcessorSettings("metadata").with(metadata);
  described.allow_arguments({"fps", "frames_indices", "total_num_frames", "do_sample_frames", "duration",
                             "width", "height", "video_backend"});
  Footage footage = read_footage(described, frames.count);
  // As in vLLM, frames that come with metadata have been sampled already.
  if (!metadata.empty()) footage.do_sample_frames = footage.do_sample_frames.value_or(false);
  return prepare_frames(frames, std::move(footage), video_recipe());
}

PreparedMedia MediaProcessor::from_frames(const Frames& frames) const {
  Footage footage = read_footage(settings_->io.within("video"), frames.count);
  footage.fps = footage.fps.value_or(1);
  footage.do_sample_frames = footage.do_sample_frames.value_or(false);
  return prepare_frames(frames, std::move(footage), video_recipe());
}

}  // namespace tenon

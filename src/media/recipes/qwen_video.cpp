// Qwen's videos: sample frames evenly, scale them alike, and make a piece of each pair.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "media/item.h"
#include "media/recipes/smart_resize.h"
#include "media/recipes/video_recipe.h"

namespace tenon {
namespace {

// transformers' defaults.
constexpr double kSampledFps = 2;
constexpr double kAssumedFps = 24;
constexpr int kMinFrames = 4;
constexpr int kMaxFrames = 768;
constexpr PixelRange kQwen25Range{28 * 28 * 128, 28 * 28 * 768};
constexpr PixelRange kQwen3Range{32 * 32 * 128, 32 * 32 * 768};
constexpr int kQwen25TokensPerVideo = 128000;
constexpr int kQwen3TokensPerFrame = 768;
// That of the published Qwen3 models, for a folder without settings.
constexpr PixelRange kPublishedQwen3Range{64 * 64, 32 * 32 * 24576};

constexpr double kMaxSeconds = 24 * 3600;

class QwenVideo {
 public:
  QwenVideo(const ProcessorSettings& settings, const ProcessorSettings& io, const MediaSpec& spec)
      : spec_(spec),
        is_qwen3_(spec.family == MediaFamily::kQwen3Vl),
        filter_(read_filter(settings, Filter::kBicubic)),
        resizes_(settings.flag("do_resize", true)),
        range_(PixelRange::read(settings, !is_qwen3_            ? kQwen25Range
                                          : settings.has_file() ? kQwen3Range
                                                                : kPublishedQwen3Range)),
        samples_lists_(settings.flag("do_sample_frames", is_qwen3_)),
        is_sampling_stated_(settings.is_argument("do_sample_frames")),
        stated_fps_(settings.is_argument("fps") ? read_fps(settings) : std::nullopt),
        fps_(stated_fps_.value_or(read_fps(io).value_or(read_fps(settings).value_or(kSampledFps)))) {
    const auto frames = [&](const std::string& key, int fallback) {
      const bool from_io = io.has(key) && !settings.is_argument(key);
      return (from_io ? io : settings).count(key, fallback, kMaxSampledFrames);
    };
    min_frames_ = frames("min_frames", kMinFrames);
    max_frames_ = frames("max_frames", kMaxFrames);
    // In media_io_kwargs it is a ceiling, and -1 is none.
    if (io.number("num_frames", -1) != -1) ceiling_ = io.count("num_frames", 0, kMaxSampledFrames);
    if (settings.has("num_frames") && settings.latest({"num_frames", "fps"}) == "num_frames") {
      if (stated_fps_ && settings.latest({"fps", "num_frames"}) == "fps") {
        settings.reject("num_frames", "fps is given too, and only one of them can decide");
      }
      num_frames_ = settings.count("num_frames", 0, kMaxSampledFrames);
    }
    if (settings.flag("cap_pixels_per_frame", false)) {
      token_cap_ = settings.count("max_video_tokens",
                                  is_qwen3_ ? kQwen3TokensPerFrame : kQwen25TokensPerVideo, 1 << 24);
    }
  }

  int64_t most_pixels_of_frame() const {
    const int sharing = is_qwen3_ ? spec_.video_frames : 1;
    const int64_t most = std::max(range_.most, token_cap_ ? sharing * least_cap() : 0);
    return most_pixels(spec_.tile_size, {range_.least, most}, sharing);
  }

  VideoLayout operator()(const Footage& footage) const {
    const bool samples = is_sampling_stated_
                             ? samples_lists_
                             : footage.is_file || footage.do_sample_frames.value_or(samples_lists_);
    // For frames that are taken as they are, `fps` can only mean their own rate.
    const double fps = footage.fps.value_or(samples ? kAssumedFps : stated_fps_.value_or(kAssumedFps));
    if (const double seconds = footage.total_frames / fps; seconds > kMaxSeconds) {
      throw MediaError("The video lasts {:.0f} s, but the limit is {} s.", seconds, kMaxSeconds);
    }

    VideoLayout layout{.frames = samples || footage.frames > ceiling_.value_or(footage.frames)
                                     ? spread(samples ? count_for(footage, fps) : *ceiling_, footage.frames)
                                     : all_of(footage)};
    const auto count = static_cast<int>(layout.frames.size());
    const int group = spec_.video_frames;
    layout.frames.resize(round_up(count, group), layout.frames.back());
    const ImageSize size = resizes_ ? resized(footage.size, count) : footage.size;
    layout.resize = Resize::scale(footage.size, size, filter_);
    // transformers has no video processor that uses Pillow.
    layout.resize.like = Resizer::kTorchvision;

    Piece piece = piece_of_size(size, spec_, "Each frame");
    piece.frames = group;
    // In single precision, as in transformers.
    const float interval =
        spec_.tokens_per_second * static_cast<float>(group / (1.0 * count / footage.total_frames * fps));
    for (size_t first = 0; first < layout.frames.size(); first += group) {
      piece.time = static_cast<int>(static_cast<float>(layout.pieces.size()) * interval);
      layout.pieces.push_back(piece);
      const auto time_of = [&](size_t frame) { return footage.index_of(layout.frames[frame]) / fps; };
      if (is_qwen3_) layout.seconds.push_back((time_of(first) + time_of(first + group - 1)) / 2);
    }
    return layout;
  }

 private:
  static std::vector<int> all_of(const Footage& footage) {
    if (footage.frames > kMaxSampledFrames) {
      throw MediaError("The video has {} frames, but the limit is {} without do_sample_frames.",
                       footage.frames, kMaxSampledFrames);
    }
    std::vector<int> frames(footage.frames);
    std::iota(frames.begin(), frames.end(), 0);
    return frames;
  }

  int count_for(const Footage& footage, double fps) const {
    const int group = spec_.video_frames;
    int count = 0;
    if (num_frames_) {
      count = is_qwen3_ ? *num_frames_ : group * static_cast<int>(std::nearbyint(1.0 * *num_frames_ / group));
    } else {
      const double wanted = std::max<double>(footage.total_frames / fps * fps_, min_frames_);
      count = static_cast<int>(std::min<double>(wanted, std::min(max_frames_, footage.frames)));
    }
    count = std::min(count, ceiling_.value_or(count));
    // Qwen3 repeats frames to reach num_frames.
    return is_qwen3_ ? count : std::max(1, std::min(count, footage.frames) / group * group);
  }

  // Qwen3 spreads them from the first frame to the last. Qwen2.5-VL takes the first of equal stretches.
  std::vector<int> spread(int count, int available) const {
    const double step = is_qwen3_ ? (available - 1.0) / std::max(count - 1, 1) : 1.0 * available / count;
    std::vector<int> frames(count);
    for (int i = 0; i < count; ++i) {
      const double place = is_qwen3_ ? std::nearbyint(i * step) : static_cast<float>(i * step);
      frames[i] = std::min(static_cast<int>(place), available - 1);
    }
    return frames;
  }

  int64_t least_cap() const { return static_cast<int64_t>(static_cast<double>(range_.least) * 1.05); }

  // Qwen3's range is for all frames together, and Qwen2.5-VL's for each.
  ImageSize resized(ImageSize size, int count) const {
    const int tile = spec_.tile_size;
    const int group = spec_.video_frames;
    const int64_t cap = int64_t{token_cap_.value_or(0)} * tile * tile;
    PixelRange range = range_;
    if (!is_qwen3_) {
      const int64_t share = static_cast<int64_t>(static_cast<double>(cap) * 0.9) * group / count;
      if (token_cap_) range.most = std::max(std::min(range.most, share), least_cap());
      return smart_resize(size, tile, range);
    }
    if (token_cap_) range.most = count * std::max(std::min(cap, range.most / count), least_cap());
    if (const int side = std::min(size.width, size.height); side < tile) {
      const double factor = 1.0 * tile / side;
      size = {static_cast<int>(size.width * factor), static_cast<int>(size.height * factor)};
    }
    return smart_resize(size, tile, range, round_up(count, group));
  }

  MediaSpec spec_;
  bool is_qwen3_;
  Filter filter_;
  bool resizes_;
  PixelRange range_;
  bool samples_lists_;
  bool is_sampling_stated_;
  std::optional<double> stated_fps_;
  double fps_;  // at which to sample
  int min_frames_ = 0;
  int max_frames_ = 0;
  std::optional<int> num_frames_;  // in place of the three above
  std::optional<int> ceiling_;
  std::optional<int> token_cap_;
};

}  // namespace

VideoRecipe qwen_video_recipe(const ProcessorSettings& all, const ProcessorSettings& io,
                              const MediaSpec& spec) {
  const ProcessorSettings settings = all.opened("videos_kwargs");
  check_qwen_settings(settings, spec);
  const QwenVideo video(settings, io, spec);
  return {read_levels(settings, spec.family == MediaFamily::kQwen3Vl ? kPlusMinusOne : kClipNormalisation),
          video, video.most_pixels_of_frame()};
}

}  // namespace tenon

#include "media/preparation.h"

#include <algorithm>

#include "base/bytes.h"
#include "media/mel.h"

namespace tenon {
namespace {

void write_tile(const Image& image, Tile tile, int side, const LevelTable& levels, float* out) {
  const int columns = std::clamp(image.size.width - tile.left, 0, side);
  for (size_t c = 0; c < levels.size(); ++c) {
    for (int y = tile.top; y < tile.top + side; ++y, out += side) {
      const int covered = y < image.size.height ? columns : 0;
      for (int x = 0; x < covered; ++x) out[x] = levels[c][image.row(y)[size_t{3} * (tile.left + x) + c]];
      std::fill(out + covered, out + side, levels[c][0]);
    }
  }
}

// A plane for each colour.
void write_planes(const Image& image, const LevelTable& levels, std::span<float> out) {
  const size_t pixels = image.size.pixels();
  TENON_ASSERT(out.size() >= 3 * pixels);
  const uint8_t* rgb = image.rgb.data();
  for (size_t i = 0; i < pixels; ++i) {
    for (size_t c = 0; c < 3; ++c) out[c * pixels + i] = levels[c][rgb[3 * i + c]];
  }
}

std::string_view bytes_of_table(const LevelTable& levels) {
  return {reinterpret_cast<const char*>(levels.data()), sizeof(LevelTable)};
}

// The result of each resize. The original, usually by far the largest, goes as soon as it can.
std::vector<Image> apply_resizes(std::shared_ptr<const Image> original, const std::vector<Resize>& resizes) {
  std::vector<Image> results;
  for (const Resize& how : resizes) {
    results.push_back(resize(results.empty() ? *original : results.back(), how));
    original.reset();
  }
  return results;
}

uint64_t peak_bytes(const ImageHeader& header, const std::vector<Resize>& resizes) {
  uint64_t peak = header.decoding_bytes;
  uint64_t original = header.size.rgb_bytes();
  uint64_t results = 0;
  for (const Resize& how : resizes) {
    peak = std::max(peak, original + results + resizing_bytes(how) + kMiB);
    original = 0;
    results += how.result().rgb_bytes();
  }
  return peak;
}

}  // namespace

PreparedMedia prepare_image(ImageSource source, std::shared_ptr<const ImageRecipe> recipe,
                            const MediaSpec& spec) {
  const auto layout = std::make_shared<const ImageLayout>(recipe->lay_out(source.header.size));
  const int side = spec.tile_size;
  // The layout and the table are all that the settings come to, so no setting can be left out.
  const std::string_view levels = bytes_of_table(recipe->levels);
  MediaItem item{
      .digest = digest_of({"image", bytes_of(source.digest), bytes_in(layout->resizes),
                           bytes_in(layout->tiles), bytes_in(layout->pieces), bytes_of(side), levels}),
      .pieces = layout->pieces,
      .decoding_bytes = peak_bytes(source.header, layout->resizes)};
  item.decode = [decode = std::move(source.decode), recipe = std::move(recipe), layout,
                 side]() -> PieceReader {
    const auto images = std::make_shared<const std::vector<Image>>(apply_resizes(decode(), layout->resizes));
    return [=](int piece, std::span<float> values) {
      if (layout->tiles.empty()) return write_planes(images->back(), recipe->levels, values);
      int first = 0;
      for (const Piece earlier : std::span(layout->pieces).first(piece)) first += earlier.length;
      const size_t tile_values = size_t{3} * side * side;
      for (const Tile tile : std::span(layout->tiles).subspan(first, layout->pieces[piece].length)) {
        TENON_ASSERT(values.size() >= tile_values);
        write_tile((*images)[tile.resize], tile, side, recipe->levels, values.data());
        values = values.subspan(tile_values);
      }
      std::ranges::fill(values, 0.0F);
    };
  };
  return {std::move(item), layout->rows, layout->columns};
}

// Only one frame is held at a time, so a long video takes no more memory than a short one.
PreparedMedia prepare_video(VideoSource source, VideoLayout layout, const LevelTable& levels) {
  MediaItem item{
      .digest = digest_of({"video", bytes_of(source.digest), bytes_in(layout.frames), bytes_of(layout.resize),
                           bytes_in(layout.pieces), bytes_of_table(levels)}),
      .pieces = layout.pieces,
      .decoding_bytes = source.header.decoding_bytes + resizing_bytes(layout.resize) + kMiB};
  const size_t frames_per_piece = layout.pieces.front().frames;
  item.decode = [open = std::move(source.open), frames = std::move(layout.frames), how = layout.resize,
                 levels, frames_per_piece]() -> PieceReader {
    return [=, read = open()](int piece, std::span<float> values) {
      for (const int frame : std::span(frames).subspan(piece * frames_per_piece, frames_per_piece)) {
        write_planes(resize(*read(frame), how), levels, values);
        values = values.subspan(how.result().rgb_bytes());
      }
    };
  };
  return {.item = std::move(item), .seconds = std::move(layout.seconds)};
}

PreparedMedia prepare_audio(AudioSource source, const AudioRecipe& recipe, const MediaSpec& spec) {
  const int64_t padded = recipe.padded_length(source.header.samples);
  const int64_t frames = padded / kSamplesPerFrame;
  const int bins = spec.mel_bins;
  const int64_t longest = spec.max_frames;
  MediaItem item{.digest = digest_of(
                     {"audio", bytes_of(source.digest), bytes_of(padded), bytes_of(bins), bytes_of(longest)}),
                 .decoding_bytes = source.header.decoding_bytes + frames * bins * sizeof(float)};
  for (int64_t first = 0; first < frames; first += longest) {
    item.pieces.push_back({.length = static_cast<int>(std::min(longest, frames - first))});
  }
  item.decode = [=, decode = std::move(source.decode)]() -> PieceReader {
    const auto mel = std::make_shared<const std::vector<float>>(log_mel(decode(), padded, bins));
    return [=](int piece, std::span<float> values) {
      const int64_t first = piece * longest;
      const int64_t length = std::min(longest, frames - first);
      TENON_ASSERT(std::ssize(values) >= bins * length);
      for (int bin = 0; bin < bins; ++bin)
        std::copy_n(&(*mel)[bin * frames + first], length, &values[bin * length]);
    };
  };
  return {std::move(item)};
}

}  // namespace tenon

// Drives src/media for pytest. A request is three parts: a line of words that ends with the payload's length,
// a line of text, and the payload. A reply is a line "KIND LENGTH DETAILS" and a payload.

#include <fmt/format.h>

#include <iostream>
#include <optional>
#include <sstream>

#include "media/mel.h"
#include "media/preparation.h"

namespace tenon {
namespace {

struct Request {
  std::string command;
  std::vector<int> numbers;
  std::string text;
  std::shared_ptr<std::string> payload = std::make_shared<std::string>();

  template <typename T>
  std::vector<T> values() const {
    std::vector<T> result(payload->size() / sizeof(T));
    payload->copy(reinterpret_cast<char*>(result.data()), result.size() * sizeof(T));
    return result;
  }
};

std::optional<Request> read_request() {
  Request request;
  std::string line;
  if (!std::getline(std::cin, line) || !std::getline(std::cin, request.text)) return std::nullopt;
  std::istringstream words(line);
  words >> request.command;
  for (int number = 0; words >> number;) request.numbers.push_back(number);
  request.payload->resize(request.numbers.back());
  std::cin.read(request.payload->data(), request.numbers.back());
  return request;
}

void reply(std::string_view kind, std::string_view details, std::string_view payload = {}) {
  std::cout << kind << ' ' << payload.size() << ' ' << details << '\n' << payload << std::flush;
}

MediaSpec spec_of(const std::vector<int>& numbers) {
  MediaSpec spec{.family = static_cast<MediaFamily>(numbers[0]),
                 .tile_size = numbers[1],
                 .max_tiles = numbers[2],
                 .mel_bins = numbers[3],
                 .max_frames = numbers[4]};
  if (spec.family == MediaFamily::kQwen25Vl || spec.family == MediaFamily::kQwen3Vl) {
    spec.token_per_tile = true;
    spec.video_frames = 2;
    spec.tokens_per_second = spec.family == MediaFamily::kQwen25Vl ? 2 : 0;
    return spec;
  }
  for (int rows = 1; rows <= spec.max_tiles; ++rows) {
    for (int columns = 1; rows * columns <= spec.max_tiles; ++columns)
      spec.aspect_ratios.emplace_back(rows, columns);
  }
  return spec;
}

class Probe {
 public:
  void answer(const Request& request) {
    const auto& [command, numbers, text, payload] = request;
    if (command == "image") {
      const ImageHeader header = read_image_header(*payload);
      const Image image = decode_image(*payload);
      TENON_ASSERT(image.size == header.size);
      reply("ok", fmt::format("[{}, {}, 3]", image.size.height, image.size.width), bytes_in(image.rgb));
    } else if (command == "resize") {
      const Image image{{numbers[0], numbers[1]}, request.values<uint8_t>()};
      const auto how = Resize::scale(image.size, {numbers[2], numbers[3]}, static_cast<Filter>(numbers[4]));
      reply("ok", "null", bytes_in(resize(image, how).rgb));
    } else if (command == "audio") {
      const AudioHeader header = read_audio_header(*payload);
      const std::vector<float> samples = decode_audio(*payload);
      TENON_ASSERT(std::ssize(samples) == header.samples);
      reply("ok", "null", bytes_in(samples));
    } else if (command == "mel") {
      reply("ok", "null", bytes_in(log_mel(request.values<float>(), numbers[0], numbers[1])));
    } else if (command == "windows") {
      MelStream stream(*payload, numbers[0], numbers[1]);
      const size_t size = size_t{1} * numbers[0] * numbers[1];
      std::vector<float> windows(size * (numbers.size() - 3));
      for (size_t i = 0; i * size < windows.size(); ++i)
        stream.read(numbers[2 + i], std::span(windows).subspan(i * size, size));
      reply("ok", "null", bytes_in(windows));
    } else if (command == "model") {
      spec_ = spec_of(numbers);
      processor_.emplace(text, spec_);
      reply("ok", "null");
    } else if (command == "io") {
      io_arguments_ = text;
      reply("ok", "null");
    } else if (command == "bounds") {
      const MediaProcessor processor = processor_.value().with(text);
      reply("ok", fmt::format("[{}, {}]", processor.most_image_pixels(), processor.most_frame_pixels()));
    } else if (command == "decode") {
      decode(numbers[0] != 0, std::span(numbers).subspan(1, numbers.size() - 2));
    } else {
      prepare(request);
    }
  }

 private:
  // The numbers are the frames' count, width and height. The metadata follows their pixels.
  static PreparedMedia from_frames(const MediaProcessor& processor, const Request& request) {
    const ImageSize size{request.numbers[1], request.numbers[2]};
    const std::string_view payload = *request.payload;
    const auto source = [&](int frame) {
      const std::string_view rgb = payload.substr(frame * size.rgb_bytes(), size.rgb_bytes());
      return ImageSource::of_pixels({rgb.begin(), rgb.end()}, size.width, size.height);
    };
    return processor.from_frames({request.numbers[0], source},
                                 payload.substr(request.numbers[0] * size.rgb_bytes()));
  }

  void prepare(const Request& request) {
    const auto& [command, numbers, text, payload] = request;
    const MediaProcessor processor = processor_.value().with(text, io_arguments_);
    prepared_ = command == "file"     ? processor.from_file(payload)
                : command == "video"  ? processor.from_video_file(payload)
                : command == "frames" ? from_frames(processor, request)
                : command == "pixels"
                    ? processor.from_pixels(request.values<uint8_t>(), numbers[0], numbers[1])
                : command == "values" ? processor.from_values(request.values<float>())
                                      : processor.from_samples(request.values<float>(), numbers[0]);
    const auto& [item, rows, columns, seconds, index_bytes] = prepared_;
    std::vector<std::string> pieces;
    pieces.reserve(item.pieces.size());
    std::vector<int> times;
    for (const Piece piece : item.pieces) {
      pieces.push_back(fmt::format("[{}, {}]", piece.length, piece.variant));
      times.push_back(piece.time);
    }
    reply("ok",
          fmt::format(R"({{"digest": "{:02x}", "pieces": [{}], "grid": [{}, {}], "decoding_bytes": {}, )"
                      R"("times": [{}], "seconds": [{}]}})",
                      fmt::join(item.digest, ""), fmt::join(pieces, ", "), rows, columns, item.decoding_bytes,
                      fmt::join(times, ", "), fmt::join(seconds, ", ")));
  }

  // Without `pieces`, all of them in order.
  void decode(bool send_values, std::span<const int> pieces) const {
    const PieceReader read = prepared_.item.decode();
    std::string all;
    for (size_t i = 0; i < (pieces.empty() ? prepared_.item.pieces.size() : pieces.size()); ++i) {
      const int piece = pieces.empty() ? static_cast<int>(i) : pieces[i];
      // Whatever the reader leaves unwritten shows.
      std::vector<float> values(spec_.values_of(prepared_.item.pieces[piece]), 1e30F);
      read(piece, values);
      if (send_values) all += bytes_in(values);
    }
    reply("ok", "null", all);
  }

  std::string io_arguments_;
  MediaSpec spec_;
  std::optional<MediaProcessor> processor_;
  PreparedMedia prepared_;
};

}  // namespace
}  // namespace tenon

int main() {
  tenon::Probe probe;
  while (const auto request = tenon::read_request()) {
    try {
      probe.answer(*request);
    } catch (const tenon::MediaError& error) {
      tenon::reply("MediaError", "null", error.what());
    } catch (const tenon::ModelError& error) {
      tenon::reply("ModelError", "null", error.what());
    }
  }
}

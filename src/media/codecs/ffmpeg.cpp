#include "media/codecs/ffmpeg.h"

#include "base/log.h"
#include "base/plugins.h"

namespace tenon {
namespace {

// Major versions of libavformat. The release has a plug-in for each from FFmpeg 4's on.
constexpr int kNewestVersion = 70;
constexpr int kOldestVersion = 58;

struct Loaded {
  const ffmpeg::Library* library = nullptr;
  std::string problem =
      "this Tenon was built without it. Install libavformat-dev and libswscale-dev, and build it again";
};

Loaded load() {
  Loaded loaded;
  for (int version = kNewestVersion; version >= kOldestVersion && loaded.library == nullptr; --version) {
    const std::string name = fmt::format("libtenon_ffmpeg{}.so", version);
    try {
      void* entry = find_in_plugin(name, "tenon_ffmpeg");
      if (entry == nullptr) continue;
      loaded.library = reinterpret_cast<decltype(&tenon_ffmpeg)>(entry)(ffmpeg::kInterfaceVersion);
      loaded.problem = name + " is from another version of Tenon. Build or install it again";
    } catch (const UsageError& error) {
      log::debug("{}", error.what());
      loaded.problem =
          "its libraries cannot be loaded. Install them, as `apt-get install ffmpeg` does, and start Tenon "
          "again";
    }
  }
  return loaded;
}

const Loaded& loaded() {
  static const Loaded once = load();
  return once;
}

}  // namespace

std::string describe_ffmpeg() {
  return loaded().library != nullptr ? loaded().library->version : loaded().problem;
}

const ffmpeg::Library& ffmpeg_for(std::string_view what) {
  if (loaded().library == nullptr) throw MediaError("{} needs FFmpeg, and {}.", what, loaded().problem);
  return *loaded().library;
}

std::unique_ptr<ffmpeg::VideoTrack> open_video_track(std::string_view file, const Container& container) {
  return std::unique_ptr<ffmpeg::VideoTrack>(ffmpeg_for("A video file").open_video(file, container.demuxer));
}

}  // namespace tenon

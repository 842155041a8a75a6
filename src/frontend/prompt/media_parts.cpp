#include "frontend/prompt/media_parts.h"

#include <algorithm>
#include <array>

#include <map>
#include <ranges>
#include "base/files.h"
#include "frontend/prompt/media_prompt.h"
#include "frontend/prompt/media_url.h"
#include "media/fetch.h"

namespace tenon {
namespace {

struct Spelling {
  std::string_view type;
  std::string_view modality;
  std::string_view key;    // holds the source, or an object around it
  std::string_view inner;  // the source's key in that object
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {"image_url", "image", "image_url", "url"},
    {"video_url", "video", "video_url", "url"},
    {"audio_url", "audio", "audio_url", "url"},
    {"input_audio", "audio", "input_audio", "data"},
    {"input_image", "image", "image_url", "url"},
});

// As in vLLM, a part may leave out its type if a key shows it.
const Spelling* spelling_of(const Field& part) {
  if (part.is_string()) return nullptr;
  const Field type = part["type"];
  const auto found = std::ranges::find_if(kSpellings, [&](const Spelling& spelling) {
    return type ? type.text() == spelling.type : static_cast<bool>(part[spelling.key]);
  });
  return found == kSpellings.end() ? nullptr : &*found;
}

struct MediaPart {
  Field place;
  bool is_video = false;
  std::string_view source;      // in the request's document
  std::optional<UrlKind> kind;  // none for bare base64
};

// Blames a part for what is wrong with its media.
template <typename Action>
auto on_behalf_of(const Field& part, const Action& action) {
  try {
    return action();
  } catch (const MediaError& error) {
    part.reject("cannot be used: {}", error.what());
  }
}

MediaPart read_part(const Frontend& frontend, const Field& part, const Spelling& spelling) {
  const Field holder = part[spelling.key];
  const std::string_view source = (holder.is_string() ? holder : holder[spelling.inner]).text();
  // The model's own processor decides the resolution, but this must still be a string.
  (holder.is_string() ? part : holder)["detail"].get<std::string>();
  // Base64 has no colon.
  if (spelling.inner == "data" && source.substr(0, 8).find(':') == std::string_view::npos)
    return {part, false, source};
  return on_behalf_of(part, [&] {
    const UrlKind kind = kind_of_url(source);
    if (kind == UrlKind::kFile) resolve_file_url(source, frontend.options().allowed_local_media_path);
    if (kind == UrlKind::kRemote) frontend.fetcher().check(std::string(source));
    return MediaPart{part, spelling.modality == "video", source, kind};
  });
}

std::vector<MediaPart> find_parts(const Frontend& frontend, const Field& request) {
  const EngineLimits& limits = frontend.engine().limits();
  const Field messages = request["messages"];
  std::vector<MediaPart> parts;
  std::map<std::string_view, size_t> counts;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Field content = messages.item(i)["content"];
    for (size_t j = 0; content.is_array() && j < content.size(); ++j) {
      const Field part = content.item(j);
      const Spelling* spelling = spelling_of(part);
      if (spelling == nullptr) continue;
      if (limits.task == Task::kTranscribe) part.reject("belongs on the audio routes");
      if (!takes_modality(limits, spelling->modality)) {
        part.reject("is {} input, and this model takes only {}", spelling->modality, modalities_of(limits));
      }
      const int most = spelling->modality == "video" ? limits.max_videos : limits.max_media_items;
      if (std::cmp_less(counts[spelling->modality]++, most))
        parts.push_back(read_part(frontend, part, *spelling));
    }
  }
  for (const auto& [modality, count] : counts) check_media_count(limits, modality, count, "messages");
  return parts;
}

std::string read_local_file(const Frontend& frontend, std::string_view url, WorkLease& lease) {
  const FrontendOptions& options = frontend.options();
  const std::filesystem::path path = resolve_file_url(url, options.allowed_local_media_path);
  try {
    const InputFile file(path);
    if (file.size() > options.max_media_bytes) {
      throw MediaError("the file is over the limit of {} bytes (--max-media-bytes)", options.max_media_bytes);
    }
    lease.add(file.size(), "messages");
    std::string bytes(file.size(), '\0');
    file.read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  } catch (const Error& error) {
    throw MediaError("{}", error.what());
  }
}

void check_inline_size(const Frontend& frontend, size_t bytes) {
  if (const uint64_t most = frontend.options().max_media_bytes; bytes > most) {
    throw MediaError("the data is over the limit of {} bytes (--max-media-bytes)", most);
  }
}

std::string read_inline(const Frontend& frontend, const MediaPart& part, WorkLease& lease) {
  // What parsing took beyond the document has been freed, and covers a passing copy.
  lease.add(part.source.size(), "messages");
  std::string bytes = part.kind ? decode_data_url(part.source) : decode_base64(part.source);
  check_inline_size(frontend, bytes.size());
  return bytes;
}

void read_frame_list(const Frontend& frontend, std::string_view list, const MediaProcessor& processor,
                     WorkLease& lease, RequestMedia& media) {
  // A sampled frame's source, beside its bytes.
  constexpr size_t kBytesPerFrame = 512;
  check_inline_size(frontend, list.size() / 4 * 3);
  const size_t count = std::ranges::count(list, ',') + 1;
  lease.add(list.size() + count * sizeof(std::string_view), "messages");
  std::vector<std::string_view> frames;
  frames.reserve(count);
  for (const auto frame : std::views::split(list, ',')) frames.emplace_back(frame.begin(), frame.end());

  const auto source = [&](int frame) {
    lease.add(kBytesPerFrame, "messages");
    try {
      const auto file = std::make_shared<const std::string>(decode_base64(frames[frame]));
      media.bytes += file->capacity() + kBytesPerFrame;
      return ImageSource::of_file(file);
    } catch (const MediaError& error) {
      throw MediaError("frame {}: {}", frame, error.what());
    }
  };
  media.items.push_back(processor.from_frames({static_cast<int>(count), source}));
}

}  // namespace

std::optional<std::string_view> modality_of(const Field& part) {
  if (const Spelling* spelling = spelling_of(part)) return spelling->modality;
  return std::nullopt;
}

std::optional<MediaProcessor> processor_for(const Frontend& frontend, const Field& request) {
  std::optional<MediaProcessor> processor = frontend.media_processor();
  for (const bool is_io : {false, true}) {
    const Field arguments = request[is_io ? "media_io_kwargs" : "mm_processor_kwargs"];
    if (!arguments || arguments.equals("{}")) continue;
    if (!processor) arguments.reject("does not apply: this model takes only text");
    processor = on_behalf_of(arguments, [&] {
      return is_io ? processor->with({}, arguments.dump()) : processor->with(arguments.dump());
    });
  }
  return processor;
}

std::vector<std::string> remote_urls(const Frontend& frontend, const Field& request) {
  std::vector<std::string> urls;
  for (const MediaPart& part : find_parts(frontend, request)) {
    if (part.kind == UrlKind::kRemote) urls.emplace_back(part.source);
  }
  return urls;
}

RequestMedia read_media(const Frontend& frontend, const Field& request, const Downloads* downloads,
                        WorkLease& lease, const MediaSupplier& supply) {
  const std::optional<MediaProcessor> processor = processor_for(frontend, request);
  const std::optional<size_t> failed = downloads != nullptr ? downloads->failed_url() : std::nullopt;
  RequestMedia media;
  size_t next_url = 0;
  for (const MediaPart& part : find_parts(frontend, request)) {
    const bool is_remote = part.kind == UrlKind::kRemote;
    const size_t url = is_remote ? next_url++ : 0;
    if (failed && !(is_remote && url == *failed)) continue;
    on_behalf_of(part.place, [&] {
      if (supply && supply(part.place, *processor, media)) return;
      if (const auto list = part.is_video ? frame_list_in(part.source) : std::nullopt) {
        return read_frame_list(frontend, *list, *processor, lease, media);
      }
      std::shared_ptr<const std::string> file;
      if (is_remote) {
        TENON_ASSERT(downloads != nullptr);
        file = downloads->file(url);
      } else {
        file = std::make_shared<const std::string>(part.kind == UrlKind::kFile
                                                       ? read_local_file(frontend, part.source, lease)
                                                       : read_inline(frontend, part, lease));
      }
      media.bytes += file->capacity();
      media.items.push_back(part.is_video ? processor->from_video_file(file)
                                          : processor->from_file(std::move(file)));
      lease.add(media.items.back().index_bytes, "messages");
      media.bytes += media.items.back().index_bytes;
    });
  }
  return media;
}

}  // namespace tenon

#include "media/ffmpeg/demuxer.h"

#include <span>

#include "media/ffmpeg/interface.h"

namespace tenon::ffmpeg {
namespace {

constexpr int kBufferBytes = 1 << 15;
constexpr int kMaxStreams = 64;
constexpr int kMaxExpansion = 8;

int open_nothing(AVFormatContext* /*format*/, AVIOContext** /*input*/, const char* /*url*/, int /*flags*/,
                 AVDictionary** /*options*/) {
  return AVERROR(EPERM);
}

}  // namespace

Demuxer::Demuxer(std::string_view file, const char* format, AVMediaType type) : file_(file) {
  const Call call;
  auto* demuxer = av_find_input_format(format);
  if (demuxer == nullptr)
    throw Refusal(std::string("This system's FFmpeg has no demuxer for ") + format + ".");

  auto* buffer = static_cast<uint8_t*>(allocated(av_malloc(kBufferBytes)));
  input_.reset(avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, seek));
  if (!input_) {
    av_free(buffer);
    throw std::bad_alloc();
  }

  AVFormatContext* context = allocated(avformat_alloc_context());
  context->pb = input_.get();
  context->io_open = open_nothing;
  context->protocol_whitelist = av_strdup("none");
  context->format_whitelist = av_strdup(demuxer->name);
  context->max_streams = kMaxStreams;
  // Times are the file's own or none, and no codec's parser sees the streams that are not wanted.
  context->flags |= AVFMT_FLAG_NOFILLIN | AVFMT_FLAG_NOPARSE;
  // It frees the context if it fails.
  call.check(avformat_open_input(&context, nullptr, demuxer, nullptr));
  format_.reset(context);
  choose_stream(type);
}

void Demuxer::choose_stream(AVMediaType type) {
  const auto is_default = [](const AVStream* stream) {
    return (stream->disposition & AV_DISPOSITION_DEFAULT) != 0;
  };
  for (AVStream* stream : std::span(format_->streams, format_->nb_streams)) {
    stream->discard = AVDISCARD_ALL;
    if (stream->codecpar->codec_type != type || (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) != 0)
      continue;
    if (stream_ == nullptr || (is_default(stream) && !is_default(stream_))) stream_ = stream;
  }
  if (stream_ == nullptr)
    throw Refusal(std::string("The file holds no ") + av_get_media_type_string(type) + ".");
  stream_->discard = AVDISCARD_DEFAULT;
}

AVPacket* Demuxer::next_packet() {
  const Call call;
  while (true) {
    av_packet_unref(packet_.get());
    const int status = av_read_frame(format_.get(), packet_.get());
    call.check_log();
    if (status == AVERROR_EOF) return nullptr;
    call.check(status);
    if ((packet_->flags & AV_PKT_FLAG_CORRUPT) != 0) throw Failure("a packet is incomplete");
    // Packets can be compressed, or can share their bytes, and a small file would then take any time to read.
    packet_bytes_ += packet_->size;
    if (packet_bytes_ > kMaxExpansion * std::ssize(file_))
      throw Failure("its packets are far larger than the file");
    if (packet_->stream_index == stream_->index && packet_->size > 0) return packet_.get();
  }
}

int Demuxer::read(void* self, uint8_t* buffer, int size) {
  auto& demuxer = *static_cast<Demuxer*>(self);
  if (demuxer.position_ >= std::ssize(demuxer.file_)) return AVERROR_EOF;
  const auto count =
      static_cast<int>(demuxer.file_.copy(reinterpret_cast<char*>(buffer), size, demuxer.position_));
  demuxer.position_ += count;
  return count;
}

// FFmpeg turns every other kind of seek into one of these two.
int64_t Demuxer::seek(void* self, int64_t offset, int whence) {
  auto& demuxer = *static_cast<Demuxer*>(self);
  if ((whence & AVSEEK_SIZE) != 0) return std::ssize(demuxer.file_);
  if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  return demuxer.position_ = offset;
}

void Demuxer::free_input(AVIOContext** input) {
  av_free((*input)->buffer);
  avio_context_free(input);
}

}  // namespace tenon::ffmpeg

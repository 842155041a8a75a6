// The plug-in's video decoder.

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavutil/imgutils.h>
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
}

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include <utility>
#include "media/ffmpeg/decoders.h"
#include "media/ffmpeg/demuxer.h"

namespace tenon::ffmpeg {
namespace {

struct Codec {
  AVCodecID id;
  const char* decoder;
  int pictures;  // the most that it holds at once, with a few for its tables and for the frame that is held
                 // here
};

// No other decoder is ever opened. Of two for one codec, the first that FFmpeg has is used.
constexpr auto kCodecs = std::to_array<Codec>({
    {AV_CODEC_ID_H264, "h264", 20},
    {AV_CODEC_ID_HEVC, "hevc", 18},
    {AV_CODEC_ID_VP8, "vp8", 7},
    {AV_CODEC_ID_VP9, "vp9", 12},
    {AV_CODEC_ID_AV1, "libdav1d", 14},
    {AV_CODEC_ID_AV1, "libaom-av1", 14},
    {AV_CODEC_ID_MPEG4, "mpeg4", 6},
    {AV_CODEC_ID_MJPEG, "mjpeg", 4},
    {AV_CODEC_ID_FFV1, "ffv1", 4},
    {AV_CODEC_ID_PNG, "png", 4},
});

constexpr int kMostBitsPerPixel = 64;
// For motion vectors and the like, beside each picture.
constexpr int kSideBitsPerPixel = 6;

const Codec& codec_of(const AVStream& stream) {
  const AVCodecID id = stream.codecpar->codec_id;
  for (const Codec& codec : kCodecs) {
    if (codec.id == id && avcodec_find_decoder_by_name(codec.decoder) != nullptr) return codec;
  }
  const bool is_allowed = std::ranges::count(kCodecs, id, &Codec::id) > 0;
  throw Refusal(std::string("The video's codec is ") + avcodec_get_name(id) +
                (is_allowed
                     ? ", for which this system's FFmpeg has no decoder."
                     : ", but it must be H.264, HEVC, VP8, VP9, AV1, MPEG-4, Motion JPEG, FFV1 or PNG."));
}

int bits_per_pixel(int format) {
  const AVPixFmtDescriptor* layout = av_pix_fmt_desc_get(static_cast<AVPixelFormat>(format));
  return layout != nullptr ? av_get_padded_bits_per_pixel(layout) : kMostBitsPerPixel;
}

// Decoders round a picture up to whole blocks, and some put a border around it.
int64_t padded_pixels(int width, int height) { return (int64_t{width} + 192) * (int64_t{height} + 128); }

// The matrix maps a stored (x, y) to (a x + c y, b x + d y). Other angles go to the nearest quarter turn.
VideoFacts::Turn turn_of(const AVStream& stream) {
#if LIBAVCODEC_VERSION_MAJOR >= 61
  const AVPacketSideData* side = av_packet_side_data_get(
      stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  const uint8_t* data = side != nullptr ? side->data : nullptr;
#else
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  const uint8_t* data = av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
  if (data == nullptr) return {};
  std::array<int32_t, 9> matrix{};
  std::memcpy(matrix.data(), data, sizeof matrix);
  const auto [a, b, c, d] = std::array<int64_t, 4>{matrix[0], matrix[1], matrix[3], matrix[4]};
  if (std::abs(b) > std::abs(a)) return {b < 0, c < 0, true};
  return {a < 0, d < 0, false};
}

void free_scaler(SwsContext** scaler) { sws_freeContext(*scaler); }

class Track final : public VideoTrack {
 public:
  Track(std::string_view file, const char* format)
      : demuxer_(file, format, AVMEDIA_TYPE_VIDEO),
        codec_(codec_of(demuxer_.stream())),
        width_(demuxer_.stream().codecpar->width),
        height_(demuxer_.stream().codecpar->height) {}

  VideoFacts facts() const override {
    const AVStream& stream = demuxer_.stream();
    const auto ratio = [](AVRational value) { return value.den > 0 ? av_q2d(value) : 0; };
    const auto bits = static_cast<uint64_t>(bits_per_pixel_) + kSideBitsPerPixel;
    return {width_,
            height_,
            turn_of(stream),
            ratio(stream.avg_frame_rate),
            ratio(stream.time_base),
            padded_pixels(width_, height_) * bits / 8 * codec_.pictures};
  }

  std::optional<Packet> next_packet() override {
    const auto is_key = [&] { return (packet_->flags & AV_PKT_FLAG_KEY) != 0; };
    // A video that was cut from a longer one may begin with frames that need what is gone.
    do {
      packet_ = demuxer_.next_packet();
      if (packet_ == nullptr) return std::nullopt;
    } while (!has_begun_ && !is_key());
    if (!std::exchange(has_begun_, true)) parse_headers();
    // AVI gives only the times of decoding, which will do for frames that are stored in order.
    if (packet_->pts == AV_NOPTS_VALUE &&
        (avcodec_descriptor_get(codec_.id)->props & AV_CODEC_PROP_REORDER) == 0) {
      packet_->pts = packet_->dts;
    }
    return Packet{packet_->pts == AV_NOPTS_VALUE ? std::nullopt : std::optional(packet_->pts), is_key(),
                  (packet_->flags & AV_PKT_FLAG_DISCARD) == 0, packet_->size};
  }

  void send_packet(bool may_skip) override {
    const Call call;
    if (!decoder_) open_decoder(call);
    // Only these two go by the setting packet by packet, and say exactly which frames no other needs.
    const bool skips = may_skip && (codec_.id == AV_CODEC_ID_H264 || codec_.id == AV_CODEC_ID_MPEG4);
    decoder_->skip_frame = skips ? AVDISCARD_NONREF : AVDISCARD_DEFAULT;
    check_decoder(call, avcodec_send_packet(decoder_.get(), packet_));
  }

  Received receive_frame() override {
    if (!decoder_) return {};
    const Call call;
    const int status = avcodec_receive_frame(decoder_.get(), arriving_.get());
    if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return {.has_ended = status == AVERROR_EOF};
    check_decoder(call, status);
    std::swap(frame_, arriving_);
    av_frame_unref(arriving_.get());
    if (frame_->decode_error_flags != 0 || (frame_->flags & AV_FRAME_FLAG_CORRUPT) != 0) {
      throw Failure("a frame cannot be decoded");
    }
    return {.has_frame = true, .time = frame_->pts};
  }

  void reset_decoder() override {
    const Call call;
    if (decoder_) avcodec_flush_buffers(decoder_.get());
  }

  void copy_frame(std::span<uint8_t> rgb) override {
    const Call call;
    if (rgb_->data[0] == nullptr) {
      // libswscale works in whole vectors, so its rows need room at their ends.
      rgb_->format = AV_PIX_FMT_RGB24;
      rgb_->width = width_;
      rgb_->height = height_;
      call.check(av_frame_get_buffer(rgb_.get(), 64));
    }
    prepare_scaler();
    call.check(sws_scale(scaler_.get(), frame_->data, frame_->linesize, 0, frame_->height, rgb_->data,
                         rgb_->linesize));
    av_image_copy_plane(rgb.data(), 3 * width_, rgb_->data[0], rgb_->linesize[0], 3 * width_, height_);
  }

 private:
  Owned<AVCodecContext, avcodec_free_context> new_context(const Call& call) const {
    Owned<AVCodecContext, avcodec_free_context> context(
        allocated(avcodec_alloc_context3(avcodec_find_decoder_by_name(codec_.decoder))));
    call.check(avcodec_parameters_to_context(context.get(), demuxer_.stream().codecpar));
    return context;
  }

  // The first packet knows its pixels better than the container does. This takes no decoding.
  void parse_headers() {
    const Call call;
    const std::unique_ptr<AVCodecParserContext, decltype(&av_parser_close)> parser(av_parser_init(codec_.id),
                                                                                   av_parser_close);
    if (!parser) return;
    const auto context = new_context(call);
    parser->flags |= PARSER_FLAG_COMPLETE_FRAMES;
    uint8_t* data = nullptr;
    int size = 0;
    av_parser_parse2(parser.get(), context.get(), &data, &size, packet_->data, packet_->size, 0, 0, 0);
    // VP9's gives only the profile: 1 and 3 have full chroma, and 2 and 3 have more than 8 bits.
    constexpr std::array kVp9Bits{12, 24, 24, 48};
    bits_per_pixel_ =
        codec_.id == AV_CODEC_ID_VP9 ? kVp9Bits[context->profile & 3] : bits_per_pixel(parser->format);
    width_ = parser->width > 0 ? parser->width : context->width;
    height_ = parser->height > 0 ? parser->height : context->height;
  }

  void open_decoder(const Call& call) {
    decoder_ = new_context(call);
    decoder_->thread_count = 1;
    decoder_->pkt_timebase = demuxer_.stream().time_base;
    decoder_->flags |= AV_CODEC_FLAG_BITEXACT;
    // H.264's would then refuse sound videos that begin at a recovery point. It marks damaged frames instead.
    decoder_->err_recognition = AV_EF_CRCCHECK | (codec_.id == AV_CODEC_ID_H264 ? 0 : AV_EF_EXPLODE);
    // These two keep it within decoder_bytes. MPEG-4's checks a scratch area of 280 rows against the first.
    decoder_->max_pixels = padded_pixels(width_, std::max(height_, 280));
    decoder_->get_buffer2 = get_buffer;
    decoder_->opaque = this;
    call.check(avcodec_open2(decoder_.get(), decoder_->codec, nullptr));
  }

  static int get_buffer(AVCodecContext* decoder, AVFrame* frame, int flags) {
    auto& track = *static_cast<Track*>(decoder->opaque);
    track.has_deepened_ |= bits_per_pixel(frame->format) > track.bits_per_pixel_;
    return track.has_deepened_ ? AVERROR(EINVAL) : avcodec_default_get_buffer2(decoder, frame, flags);
  }

  void check_decoder(const Call& call, int status) const {
    if (has_deepened_) throw Refusal("The video changes to a larger pixel format after its first frame.");
    call.check(status);
  }

  // With the filter that OpenCV and PyAV use. A frame of another size than the first is scaled to that.
  void prepare_scaler() {
    const std::array key{frame_->width, frame_->height, frame_->format, int{frame_->colorspace},
                         int{frame_->color_range}};
    if (scaler_ && key == scaler_key_) return;
    scaler_key_ = key;
    scaler_.reset(sws_getContext(frame_->width, frame_->height, static_cast<AVPixelFormat>(frame_->format),
                                 width_, height_, AV_PIX_FMT_RGB24, SWS_BILINEAR, nullptr, nullptr, nullptr));
    if (!scaler_) throw Refusal("The video's pixels cannot be converted to RGB.");
    const int* matrix = sws_getCoefficients(frame_->colorspace);
    constexpr int kOne = 1 << 16;
    sws_setColorspaceDetails(scaler_.get(), matrix, frame_->color_range == AVCOL_RANGE_JPEG ? 1 : 0, matrix,
                             1, 0, kOne, kOne);
  }

  using Frame = Owned<AVFrame, av_frame_free>;

  Demuxer demuxer_;
  const Codec& codec_;
  int width_;
  int height_;
  int bits_per_pixel_ = kMostBitsPerPixel;
  bool has_begun_ = false;
  bool has_deepened_ = false;
  AVPacket* packet_ = nullptr;
  Owned<AVCodecContext, avcodec_free_context> decoder_;
  Frame frame_{allocated(av_frame_alloc())};
  Frame arriving_{allocated(av_frame_alloc())};
  Frame rgb_{allocated(av_frame_alloc())};
  Owned<SwsContext, free_scaler> scaler_;
  std::array<int, 5> scaler_key_{};
};

}  // namespace

VideoTrack* open_video(std::string_view file, const char* demuxer) {
  return std::make_unique<Track>(file, demuxer).release();
}

}  // namespace tenon::ffmpeg

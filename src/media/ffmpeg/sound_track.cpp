extern "C" {
#include <libavcodec/avcodec.h>
}

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <vector>
#include "media/ffmpeg/decoders.h"
#include "media/ffmpeg/demuxer.h"

namespace tenon::ffmpeg {
namespace {

// No other decoder is ever opened.
constexpr std::array kDecoders{"aac",       "alac",      "opus",      "vorbis",    "flac",     "mp3float",
                               "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_f32le"};

// In one block, over all channels. FLAC's longest has half as many.
constexpr int64_t kMostSamples = 1 << 20;

const AVCodec* decoder_for(AVCodecID id) {
  for (const char* name : kDecoders) {
    if (const AVCodec* codec = avcodec_find_decoder_by_name(name); codec != nullptr && codec->id == id)
      return codec;
  }
  throw Refusal(
      std::string("The sound's codec is ") + avcodec_get_name(id) +
      ", but it must be AAC, ALAC, Opus, Vorbis, FLAC, MP3 or PCM, and one that this system's FFmpeg has.");
}

int channels_of(const AVFrame& frame) {
#if LIBAVUTIL_VERSION_INT >= AV_VERSION_INT(57, 28, 100)
  return frame.ch_layout.nb_channels;
#else
  return frame.channels;
#endif
}

template <typename Sample>
void interleave(const AVFrame& frame, float scale, std::span<float> out) {
  const size_t planes =
      av_sample_fmt_is_planar(static_cast<AVSampleFormat>(frame.format)) != 0 ? channels_of(frame) : 1;
  for (size_t plane = 0; plane < planes; ++plane) {
    const auto* samples = reinterpret_cast<const Sample*>(frame.extended_data[plane]);
    for (size_t i = 0; i < out.size() / planes; ++i)
      out[i * planes + plane] = static_cast<float>(samples[i]) * scale;
  }
}

class Track final : public SoundTrack {
 public:
  Track(std::string_view file, const char* format) : demuxer_(file, format, AVMEDIA_TYPE_AUDIO) {
    const Call call;
    const AVStream& stream = demuxer_.stream();
    decoder_.reset(allocated(avcodec_alloc_context3(decoder_for(stream.codecpar->codec_id))));
    call.check(avcodec_parameters_to_context(decoder_.get(), stream.codecpar));
    decoder_->thread_count = 1;
    decoder_->pkt_timebase = stream.time_base;
    decoder_->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
    decoder_->max_samples = kMostSamples;
    // ALAC's takes its buffers as it opens, at whatever length the file states.
    if (stream.codecpar->codec_id == AV_CODEC_ID_ALAC) check_alac_length(*stream.codecpar);
    call.check(avcodec_open2(decoder_.get(), decoder_->codec, nullptr));
  }

  SoundBlock next_block() override {
    while (true) {
      const Call call;
      const int status = avcodec_receive_frame(decoder_.get(), frame_.get());
      if (status == AVERROR_EOF) return {};
      call.check(status == AVERROR(EAGAIN) ? avcodec_send_packet(decoder_.get(), next_packet()) : status);
      if (status == 0 && frame_->nb_samples > 0) return convert();
    }
  }

  int largest_packet() const override { return largest_packet_; }

 private:
  const AVPacket* next_packet() {
    const AVPacket* packet = demuxer_.next_packet();
    if (packet != nullptr) largest_packet_ = std::max(largest_packet_, packet->size);
    return packet;
  }

  static void check_alac_length(const AVCodecParameters& parameters) {
    constexpr int kLengthAt = 12;
    const std::span settings(parameters.extradata, parameters.extradata_size);
    if (settings.size() > kLengthAt + 1 && (settings[kLengthAt] | settings[kLengthAt + 1]) != 0)
      throw Failure("its blocks are too long");
  }

  SoundBlock convert() {
    const int channels = channels_of(*frame_);
    samples_.resize(size_t{1} * channels * frame_->nb_samples);
    const AVSampleFormat format = av_get_packed_sample_fmt(static_cast<AVSampleFormat>(frame_->format));
    if (format == AV_SAMPLE_FMT_FLT) {
      interleave<float>(*frame_, 1, samples_);
    } else if (format == AV_SAMPLE_FMT_S16) {
      interleave<int16_t>(*frame_, 0x1p-15F, samples_);
    } else if (format == AV_SAMPLE_FMT_S32) {
      interleave<int32_t>(*frame_, 0x1p-31F, samples_);
    } else {
      throw Refusal("The sound's samples are of a kind that is not read.");
    }
    return {frame_->sample_rate, channels, samples_};
  }

  Demuxer demuxer_;
  Owned<AVCodecContext, avcodec_free_context> decoder_;
  Owned<AVFrame, av_frame_free> frame_{allocated(av_frame_alloc())};
  std::vector<float> samples_;
  int largest_packet_ = 0;
};

}  // namespace

SoundTrack* open_sound(std::string_view file, const char* demuxer) {
  return std::make_unique<Track>(file, demuxer).release();
}

}  // namespace tenon::ffmpeg

extern "C" {
#include <libavcodec/avcodec.h>
}

#include <algorithm>
#include <cstring>
#include "media/ffmpeg/calls.h"
#include "media/ffmpeg/decoders.h"

namespace tenon::ffmpeg {

void decode_gif(std::string_view file, int width, int height, std::span<uint8_t> rgba) {
  const Call call;
  const AVCodec* codec = avcodec_find_decoder_by_name("gif");
  if (codec == nullptr) throw Refusal("This system's FFmpeg has no decoder for GIF.");
  const Owned<AVCodecContext, avcodec_free_context> decoder(allocated(avcodec_alloc_context3(codec)));
  const Owned<AVPacket, av_packet_free> packet(allocated(av_packet_alloc()));
  const Owned<AVFrame, av_frame_free> frame(allocated(av_frame_alloc()));
  decoder->thread_count = 1;
  call.check(avcodec_open2(decoder.get(), codec, nullptr));
  call.check(av_new_packet(packet.get(), static_cast<int>(file.size())));
  std::ranges::copy(file, packet->data);
  call.check(avcodec_send_packet(decoder.get(), packet.get()));
  call.check(avcodec_receive_frame(decoder.get(), frame.get()));
  call.check_log();
  if (frame->format != AV_PIX_FMT_BGRA || frame->width != width || frame->height != height) {
    throw Failure("its frame is not what its header states");
  }
  const size_t stride = size_t{4} * width;
  for (int y = 0; y < height; ++y)
    std::memcpy(&rgba[y * stride], frame->data[0] + ptrdiff_t{y} * frame->linesize[0], stride);
  for (size_t at = 0; at < rgba.size(); at += 4) std::swap(rgba[at], rgba[at + 2]);
}

}  // namespace tenon::ffmpeg

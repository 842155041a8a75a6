extern "C" {
#include <libavcodec/avcodec.h>
}

#include "media/ffmpeg/decoders.h"

const tenon::ffmpeg::Library* tenon_ffmpeg(int interface_version) {
  namespace ffmpeg = tenon::ffmpeg;
  static const ffmpeg::Library library{av_version_info(), ffmpeg::open_video, ffmpeg::open_sound,
                                       ffmpeg::decode_gif};
  return interface_version == ffmpeg::kInterfaceVersion ? &library : nullptr;
}

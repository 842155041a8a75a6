#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio> first, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "base/bytes.h"
#include "base/range.h"
#include "media/codecs/image_codecs.h"
#include "media/codecs/upright.h"
#include "media/format.h"
#include "media/item.h"

namespace tenon {
namespace {

// Encoders write about ten. Each is a pass over the whole image, however few bytes it has.
constexpr int kMaxScans = 100;

// Inks are stored inverted, as Adobe began and as Pillow and browsers assume of every file.
void inks_to_rgb(std::span<uint8_t> pixels) {
  for (size_t i = 0; i < pixels.size() / 4; ++i) {
    const unsigned light = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c)
      pixels[3 * i + c] = static_cast<uint8_t>((pixels[4 * i + c] * light + 127) / 255);
  }
}

class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = judge_warning;
    progress_.progress_monitor = count_scans;
  }
  ~JpegReader() { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  ImageHeader read_header(std::string_view file) {
    bool keeps_coefficients = false;
    guarded([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
      jpeg_set_marker_processor(&info_, JPEG_APP0 + 1, find_exif);
      jpeg_read_header(&info_, TRUE);
      keeps_coefficients = jpeg_has_multiple_scans(&info_) != 0;
    });
    stored_ = checked_image_size(info_.image_width, info_.image_height);
    orientation_ = Orientation::from_exif(exif_);

    // Tables, our strip, and the library's own few rows of blocks.
    uint64_t bytes = stored_.rgb_bytes() + kMiB + uint64_t{4} * 3 * kStripRows * stored_.width;
    if (keeps_coefficients) {
      for (const jpeg_component_info& plane : std::span(info_.comp_info, info_.num_components)) {
        bytes += (plane.width_in_blocks + MAX_SAMP_FACTOR + 1) * sizeof(JBLOCK) *
                 (plane.height_in_blocks + MAX_SAMP_FACTOR);
      }
    }
    return {orientation_.upright(stored_), bytes};
  }

  Image decode() {
    const bool has_inks = info_.num_components == 4;
    info_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    guarded([&] { jpeg_start_decompress(&info_); });

    UprightImage image(stored_, orientation_);
    const size_t stride = size_t{1} * info_.output_components * stored_.width;
    std::vector<uint8_t> strip(kStripRows * stride);
    for (int top = 0; top < stored_.height; top += kStripRows) {
      const int count = std::min(kStripRows, stored_.height - top);
      for (int y = 0; y < count; ++y) {
        JSAMPROW row = &strip[y * stride];
        guarded([&] { jpeg_read_scanlines(&info_, &row, 1); });
      }
      if (has_inks) inks_to_rgb(std::span(strip).first(count * stride));
      image.put_rows(top, count, strip.data());
    }
    return image.take();
  }

 private:
  // The library reports errors by a long jump, so `calls` must own nothing that has a destructor.
  template <typename Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_) != 0) throw_error();
    calls();
  }

  [[noreturn]] void throw_error() {
    if (info_.input_scan_number > kMaxScans) {
      throw MediaError("The JPEG has more than {} scans, which is the limit. Save it again.", kMaxScans);
    }
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    if (errors_.msg_code == JERR_BAD_PRECISION || errors_.msg_code == JERR_SOF_UNSUPPORTED) {
      throw MediaError("Only 8-bit baseline and progressive JPEG is read: {}.", message.data());
    }
    throw_damaged("JPEG", message.data());
  }

  [[noreturn]] static void fail(j_common_ptr info) {
    std::longjmp(static_cast<JpegReader*>(info->client_data)->escape_, 1);
  }

  // After most warnings the library makes up pixels. These few come from cameras that bend the standard.
  static void judge_warning(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) fail(info);
  }

  static void count_scans(j_common_ptr info) {
    if (static_cast<JpegReader*>(info->client_data)->info_.input_scan_number > kMaxScans) fail(info);
  }

  // Points into the file, where jpeg_save_markers would copy every such segment.
  static boolean find_exif(j_decompress_ptr info) {
    const std::string_view rest(reinterpret_cast<const char*>(info->src->next_input_byte),
                                info->src->bytes_in_buffer);
    const size_t length = std::max<size_t>(2, big_endian(rest.substr(0, 2)));
    if (length > rest.size()) ERREXIT(info, JERR_INPUT_EOF);
    const std::string_view segment = rest.substr(2, length - 2);
    std::string_view& exif = static_cast<JpegReader*>(info->client_data)->exif_;
    if (exif.empty() && segment.starts_with("Exif")) exif = segment;
    info->src->skip_input_data(info, static_cast<long>(length));
    return TRUE;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::string_view exif_;
  ImageSize stored_;
  Orientation orientation_;
};

}  // namespace

ImageHeader read_jpeg_header(std::string_view file) { return JpegReader().read_header(file); }

Image decode_jpeg(std::string_view file) {
  JpegReader reader;
  reader.read_header(file);
  return reader.decode();
}

}  // namespace tenon

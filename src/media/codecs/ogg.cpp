#include <ogg/ogg.h>
#include <vorbis/codec.h>

#include <string>

#include "media/codecs/sound_reader.h"
#include "media/item.h"

namespace tenon {
namespace {

// libsndfile 1.2.0 leaks memory whenever it fails on Vorbis's three headers, so they are tried here first.
class VorbisHeaders {
 public:
  explicit VorbisHeaders(int serial) {
    ogg_stream_init(&stream_, serial);
    vorbis_info_init(&info_);
    vorbis_comment_init(&comment_);
  }
  ~VorbisHeaders() {
    vorbis_comment_clear(&comment_);
    vorbis_info_clear(&info_);
    ogg_stream_clear(&stream_);
  }
  VorbisHeaders(const VorbisHeaders&) = delete;
  VorbisHeaders& operator=(const VorbisHeaders&) = delete;

  bool complete() const { return missing_ == 0; }

  void add(ogg_page& page) {
    ogg_stream_pagein(&stream_, &page);
    ogg_packet packet{};
    for (; !complete(); --missing_) {
      const int status = ogg_stream_packetout(&stream_, &packet);
      if (status == 0) return;
      if (status < 0 || vorbis_synthesis_headerin(&info_, &comment_, &packet) != 0) {
        throw_damaged("Ogg", "a Vorbis header is broken");
      }
    }
  }

 private:
  ogg_stream_state stream_{};
  vorbis_info info_{};
  vorbis_comment comment_{};
  int missing_ = 3;
};

}  // namespace

void check_ogg_pages(std::string_view file) {
  constexpr size_t kFixedHeader = 27;
  std::optional<VorbisHeaders> vorbis;
  bool ended = false;
  std::string_view rest = file;
  while (rest.size() >= kFixedHeader && rest.starts_with("OggS")) {
    const auto segments = static_cast<uint8_t>(rest[kFixedHeader - 1]);
    const size_t header_length = kFixedHeader + segments;
    size_t length = header_length;
    for (const char segment : rest.substr(kFixedHeader, segments)) length += static_cast<uint8_t>(segment);
    if (length > rest.size()) throw_damaged("Ogg", "it ends inside a page");

    // The library can only write a checksum, not test one.
    std::string copy(rest.substr(0, length));
    auto* bytes = reinterpret_cast<unsigned char*>(copy.data());
    ogg_page page{bytes, static_cast<long>(header_length), bytes + header_length,
                  static_cast<long>(length - header_length)};
    ogg_page_checksum_set(&page);
    if (!rest.starts_with(copy)) throw_damaged("Ogg", "a page fails its checksum");

    if (rest.size() == file.size()) {
      if (rest.substr(header_length).starts_with("\1vorbis")) vorbis.emplace(ogg_page_serialno(&page));
    } else if (ogg_page_bos(&page) != 0) {
      throw MediaError("The Ogg file holds several streams, but only one is read. Join them into one.");
    }
    if (vorbis && !vorbis->complete()) vorbis->add(page);
    ended = ogg_page_eos(&page) != 0;
    rest.remove_prefix(length);
  }
  // A live recording may stop after any page.
  if (!ended && !rest.empty()) throw_damaged("Ogg", "a page is broken");
  if (vorbis && !vorbis->complete()) throw_damaged("Ogg", "it ends inside its headers");
}

}  // namespace tenon

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "media/processor.h"

namespace tenon::python {

// An image or a clip that came as a Python object. Copies share its bytes.
struct Attachment {
  enum class Form {
    kFile,
    kPixels,   // rows of grey or of red, green and blue, with or without alpha
    kValues,   // floats, resized and normalised
    kSamples,  // floats
  };

  // Throws MediaError.
  PreparedMedia prepare(const MediaProcessor& processor) const;
  // What the prepared item keeps alive.
  uint64_t kept_bytes() const;

  Form form;
  std::string modality;
  std::shared_ptr<const std::string> bytes;
  int width = 0;
  int height = 0;
  int channels = 0;
  int rate = 0;
};

}  // namespace tenon::python

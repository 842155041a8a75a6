#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <functional>
#include <vector>
#include "media/processor.h"

namespace tenon::python {

// An image, a video or a clip that came as a Python object. Copies share its bytes.
struct Attachment {
  enum class Form {
    kFile,
    kPixels,   // rows of grey or of red, green and blue, with or without alpha
    kValues,   // floats, resized and normalised
    kSamples,  // floats
    kFrames,   // `frames`, with vLLM's metadata as JSON in `bytes` if there is any
  };

  // Tells `keep` of the bytes that the item will keep alive. Throws MediaError.
  PreparedMedia prepare(const MediaProcessor& processor, const std::function<void(uint64_t)>& keep) const;

  Form form;
  std::string modality;
  std::shared_ptr<const std::string> bytes;
  int width = 0;
  int height = 0;
  int channels = 0;
  int rate = 0;
  std::vector<Attachment> frames;
};

}  // namespace tenon::python

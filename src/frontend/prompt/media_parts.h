#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/field.h"
#include "frontend/frontend.h"
#include "frontend/prompt/downloads.h"
#include "media/processor.h"

// The images, videos and clips in a request's messages. The functions throw RequestError, PoolIsBusy or
// PoolIsFull.
namespace tenon {

// "image", "video" or "audio", if this part of a message's content is one.
std::optional<std::string_view> modality_of(const Field& part);

// The model's processor under the request's mm_processor_kwargs and media_io_kwargs; none for a text model.
std::optional<MediaProcessor> processor_for(const Frontend& frontend, const Field& request);

// Checks every media part, and lists what has to be fetched.
std::vector<std::string> remote_urls(const Frontend& frontend, const Field& request);

struct RequestMedia {
  std::vector<PreparedMedia> items;  // in the order of the messages
  uint64_t bytes = 0;                // of the files that they keep
};

// Adds a part's item to `media` and returns true, if the caller holds that item itself.
using MediaSupplier =
    std::function<bool(const Field& part, const MediaProcessor& processor, RequestMedia& media)>;

// Reads the headers of every part's file. `downloads` has fetched the remote_urls, if there are any.
RequestMedia read_media(const Frontend& frontend, const Field& request, const Downloads* downloads,
                        WorkLease& lease, const MediaSupplier& supply = {});

}  // namespace tenon

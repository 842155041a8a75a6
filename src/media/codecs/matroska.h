#pragma once

#include <string_view>

namespace tenon {

// Throws MediaError if FFmpeg would take far more memory or time for a Matroska file's headers than their
// bytes suggest. It allocates hundreds of bytes for an element of two, and unpacks compressed codec data.
void check_matroska_headers(std::string_view file);

}  // namespace tenon

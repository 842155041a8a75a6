#pragma once

#include <string>
#include <string_view>

namespace tenon::tokenization {

// Empty if `text` is not padded base64.
std::string decode_base64(std::string_view text);

}  // namespace tenon::tokenization

#pragma once

#include <string>
#include <string_view>

namespace tenon::tokenization {

// Unicode's NFD, NFKD, NFC or NFKC.
std::string unicode_normal_form(std::string_view text, bool compatibility, bool compose);

}  // namespace tenon::tokenization

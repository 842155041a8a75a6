#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace tenon {

constexpr size_t kMaxFormParts = 256;

// Views into the body.
struct FormPart {
  std::string_view name;
  std::string_view content;
};

// Reads multipart/form-data (RFC 7578) in time linear in the body. `content_type` is the header's value.
// Throws RequestError.
std::vector<FormPart> parse_multipart(std::string_view content_type, std::string_view body);

// The content of the last part with this name; empty if there is none.
std::string_view form_value(const std::vector<FormPart>& form, std::string_view name);

}  // namespace tenon

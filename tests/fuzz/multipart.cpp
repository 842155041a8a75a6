// Input: a Content-Type header's value, a zero byte, and a body.
#include "server/multipart.h"

#include "fuzz.h"

void tenon::fuzz::run(std::string_view input) {
  const std::string_view content_type = take_part(input);
  try {
    const std::vector<FormPart> form = parse_multipart(content_type, input);
    TENON_ASSERT(form.size() <= kMaxFormParts);
    for (const FormPart& part : form) {
      TENON_ASSERT(input.find(part.name) != std::string_view::npos);
      TENON_ASSERT(input.find(form_value(form, part.name)) != std::string_view::npos);
    }
  } catch (const RequestError&) {
    return;
  }
}

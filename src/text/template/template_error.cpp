#include "text/template/template_error.h"

namespace tenon::jinja {

void throw_formatted(int line, fmt::string_view format, fmt::format_args args) {
  const std::string message = fmt::vformat(format, args);
  if (line == 0) throw TemplateError("{}", message);
  throw TemplateError("line {}: {}", line, message);
}

}  // namespace tenon::jinja

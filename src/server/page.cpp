#include "server/page.h"

#include <algorithm>
#include <array>

namespace tenon {
namespace {

using std::string_view_literals::operator""sv;

struct File {
  std::string_view path;
  std::string_view content_type;
  std::string_view text;
};

constexpr auto kFiles = std::to_array<File>({
#include "page_files.inc"
});

// Nothing comes from or goes to another origin, and the browser refuses to parse any string as HTML.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "media-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

}  // namespace

bool is_page_file(std::string_view path) { return std::ranges::count(kFiles, path, &File::path) > 0; }

std::optional<HttpResponse> built_in_file(std::string_view path) {
  const auto* file = std::ranges::find(kFiles, path, &File::path);
  if (file == kFiles.end()) return std::nullopt;
  HttpResponse response{.body = std::string(file->text), .content_type = file->content_type};
  response.headers.emplace_back("Content-Security-Policy", kPolicy);
  response.headers.emplace_back("X-Content-Type-Options", "nosniff");
  response.headers.emplace_back("Cache-Control", "no-cache");
  return response;
}

}  // namespace tenon

#include "hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "hub/names.h"

namespace tenon::hub {
namespace {

namespace fs = std::filesystem;

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Empty if the user has none, as in some containers.
fs::path home_folder() {
  if (std::string home = first_variable({"HOME"}); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  ::getpwuid_r(::getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

// Dockerfiles and unit files set these paths with no shell to expand "~" and "$HOME".
fs::path expand(std::string path) {
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at + 1)) {
    const bool braced = path[at + 1] == '{';
    const size_t start = at + (braced ? 2 : 1);
    size_t end = start;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const std::string value = first_variable({path.substr(start, end - start).c_str()});
    if (value.empty() || (braced && path[end] != '}')) continue;
    path.replace(at, end - at + (braced ? 1 : 0), value);
    at += value.size() - 1;
  }
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, home_folder().string());
  return path;
}

fs::path path_from(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = first_variable(names);
  return value.empty() ? otherwise : expand(value);
}

std::string find_token(const fs::path& hf_home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_from({"HF_TOKEN_PATH"}, hf_home / "token");
  std::error_code ignored;
  if (token.empty() && ::access(file.c_str(), R_OK) == 0 && fs::is_regular_file(file, ignored)) {
    token = read_file(file);
  }

  return token;
}

std::chrono::milliseconds timeout_from(const char* name) {
  constexpr double kDefault = 10;
  // People write a huge number for "never", and libcurl counts milliseconds in an int.
  constexpr double kLongest = 24 * 3600;
  const std::string text = first_variable({name});
  double seconds = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (!text.empty() && (failure != std::errc() || *end != '\0' || !(seconds >= 0))) {
    throw UsageError("{} must be a number of seconds, not '{}'", name, one_line(text));
  }
  seconds = seconds == 0 ? kDefault : std::min(seconds, kLongest);
  return std::chrono::milliseconds(std::lround(std::ceil(seconds * 1000)));
}

std::string find_endpoint() {
  std::string endpoint = first_variable({"HF_ENDPOINT"});
  if (endpoint.empty()) return "https://huggingface.co";
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    throw UsageError("HF_ENDPOINT must begin with https:// or http://, but is '{}'", one_line(endpoint));
  }
  return endpoint;
}

}  // namespace

Settings read_settings(const fs::path& download_dir) {
  const fs::path user_cache = path_from({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const fs::path hf_home = path_from({"HF_HOME"}, user_cache / "huggingface");
  const fs::path cache = download_dir.empty()
                             ? path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub")
                             : expand(download_dir);
  return {
      .endpoint = find_endpoint(),
      .token = find_token(hf_home),
      .cache = fs::absolute(cache).lexically_normal(),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .progress = !is_on({"HF_HUB_DISABLE_PROGRESS_BARS"}),
      .symlinks = !is_on({"HF_HUB_DISABLE_SYMLINKS"}),
      .query_timeout = timeout_from("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = timeout_from("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

}  // namespace tenon::hub

#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tenon::hub {

// What Hugging Face's environment variables say.
struct Settings {
  std::string endpoint;  // without a final slash
  std::string token;
  std::filesystem::path cache;
  bool offline = false;
  bool progress = true;
  bool symlinks = true;
  std::chrono::milliseconds query_timeout{};     // for a whole question to the hub
  std::chrono::milliseconds download_timeout{};  // for a silence during a download
  // From HubOptions.
  std::function<void()> on_transfer;
  std::vector<std::string> ignore_patterns;
};

// `download_dir`, unless empty, takes the place of the cache. Throws UsageError.
Settings read_settings(const std::filesystem::path& download_dir);

}  // namespace tenon::hub

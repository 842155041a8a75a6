#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"

// A target defines tenon::fuzz::run. It catches the errors that bad input is meant to cause, and nothing
// else.
namespace tenon::fuzz {

void run(std::string_view input);

// Removes and returns what comes before the first zero byte, or everything.
inline std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(input.size(), part.size() + 1));
  return part;
}

inline uint8_t take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<uint8_t>(input.front());
  input.remove_prefix(1);
  return byte;
}

// Where seeds.py has written the models that some targets load.
inline std::filesystem::path models_folder() { return TENON_FUZZ_MODELS; }

// For parsers that read only files.
class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directories(path_); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  void write(const char* name, std::string_view content) const {
    // Some file systems flush a file that is truncated and written again.
    std::filesystem::remove(path_ / name);
    std::ofstream(path_ / name, std::ios::binary) << content;
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("tenon-fuzz-" + std::to_string(getpid()));
};

}  // namespace tenon::fuzz

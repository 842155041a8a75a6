#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include "cli/stdio_file.h"

namespace tenon::cli {

// The lines of a JSONL file that are not blank, whichever system's line ends it has. Failures throw Error.
class JsonLines {
 public:
  struct Line {
    uint64_t number = 0;  // as an editor counts
    uint64_t size = 0;
    std::string text;  // shorter than `size` if the line is over the limit
  };

  // A pipe is copied to a temporary file first. A file that is not JSONL as a whole is refused.
  JsonLines(const std::filesystem::path& path, uint64_t longest_line);

  std::optional<Line> next();
  // Counts all of the lines, and starts again from the first.
  uint64_t count();

 private:
  std::optional<Line> next_or_blank();
  bool fill();
  void rewind();

  StdioFile file_;
  uint64_t longest_line_;
  std::string block_;
  size_t at_ = 0;
  uint64_t number_ = 0;
};

}  // namespace tenon::cli

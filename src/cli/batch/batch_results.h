#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include "cli/stdio_file.h"

namespace tenon::cli {

// Which line of the input a result answers. A result's `id` spells it.
struct LineKey {
  uint64_t number = 0;
  uint64_t hash = 0;  // of its text

  std::string id() const;
};

// The output of a batch. Each result goes to OUTPUT.partial as it comes, where a kill cannot lose it, and
// finish() puts them in the input's order. What it keeps for each line is on the disk. A pipe or a terminal
// simply gets the results as they come. Failures throw Error.
class BatchResults {
 public:
  // Throws UsageError if that would harm the input, another run, or without `resume` what a run has left.
  BatchResults(const std::filesystem::path& output, const std::filesystem::path& input, bool resume);
  ~BatchResults();
  BatchResults(const BatchResults&) = delete;
  BatchResults& operator=(const BatchResults&) = delete;

  // Takes over an earlier run's result for this very line, if it has one that succeeded.
  bool reuse(LineKey key);
  // `result` is a whole line, which begins with the key's id.
  void add(LineKey key, std::string_view result);
  // An earlier output is kept under a numbered name.
  void finish();

  // Empty if the results go straight to the output.
  const std::filesystem::path& partial_path() const { return partial_path_; }

 private:
  struct Place {
    uint64_t hash = 0;
    uint64_t offset = 0;
    uint64_t size = 0;
    uint64_t is_current = 0;
  };

  void index_earlier_results();
  Place place_of(uint64_t line);
  void set_place(uint64_t line, const Place& place);
  void write_in_order(const std::filesystem::path& path);

  std::filesystem::path output_;
  std::filesystem::path partial_path_;
  std::optional<StdioFile> partial_;
  StdioFile places_;  // by line number
  uint64_t size_ = 0;
  uint64_t last_line_ = 0;
  bool finished_ = false;
};

}  // namespace tenon::cli

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace tenon {

// A regular file open for reading at any offset, from any thread. Failures throw Error, and so does a read
// of a file that has been written to since it was opened, which would mix two versions of it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<std::byte> out) const;
  // Has the system fetch a range in the background, for reads whose order it would not foresee.
  void prefetch(uint64_t offset, uint64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_ = 0;
  int64_t modified_ = 0;  // in nanoseconds
};

std::string read_file(const std::filesystem::path& path);

}  // namespace tenon

#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

// Writing to a cache that other processes share. Failures throw ModelError.
namespace tenon::hub {

// A file open for appending, made along with its folders if need be.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;
  void append(std::string_view bytes);
  void clear();
  // Gives the file its final name, once its bytes are on the disk.
  void publish_as(const std::filesystem::path& target);

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// An exclusive flock, which is what huggingface_hub takes. It ends with the process, however that ends.
class FileLock {
 public:
  // Waits for the lock, and logs that another process is downloading `what` if it must.
  FileLock(const std::filesystem::path& path, std::string_view what);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  // False on a file system without locks.
  bool held() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

// A name beside `path` that no other process uses.
std::filesystem::path private_name(const std::filesystem::path& path);

// Readers see the old content or the new, never a part.
void replace_file(const std::filesystem::path& path, std::string_view content);

// Makes `link` a relative symbolic link to `target`. False on a file system without links.
bool replace_link(const std::filesystem::path& link, const std::filesystem::path& target);

void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

// Throws unless the disk of `folder`, which is made if need be, has room for `bytes` more.
void require_space(const std::filesystem::path& folder, uint64_t bytes);

// Such as "256.6 MiB".
std::string format_size(uint64_t bytes);

}  // namespace tenon::hub

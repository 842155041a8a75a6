#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace tenon::cli {

// A file that is read or written in order. Failures throw Error, which names it.
class StdioFile {
 public:
  // `mode` is fopen's.
  StdioFile(const std::filesystem::path& path, const char* mode);
  // A temporary file without a name.
  StdioFile();

  std::FILE* get() const { return file_.get(); }
  int descriptor() const { return ::fileno(get()); }

  // Shorter only at the end of the file.
  std::string read(size_t size);
  // The text has reached the system when this returns, so a kill cannot lose it.
  void write(std::string_view text);
  void seek(uint64_t offset);
  // Throws with errno's reason unless `succeeded`. `action` completes "cannot".
  void check(bool succeeded, std::string_view action) const;

 private:
  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace tenon::cli

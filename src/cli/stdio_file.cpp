#include "cli/stdio_file.h"

#include <cerrno>
#include <system_error>
#include "base/error.h"

namespace tenon::cli {

StdioFile::StdioFile(const std::filesystem::path& path, const char* mode)
    : name_(path.string()), file_(std::fopen(path.c_str(), mode), std::fclose) {
  check(file_ != nullptr, "open");
}

StdioFile::StdioFile() : name_("a temporary file"), file_(std::tmpfile(), std::fclose) {
  check(file_ != nullptr, "make");
}

std::string StdioFile::read(size_t size) {
  std::string text(size, '\0');
  text.resize(std::fread(text.data(), 1, size, get()));
  check(std::ferror(get()) == 0, "read");
  return text;
}

void StdioFile::write(std::string_view text) {
  check(std::fwrite(text.data(), 1, text.size(), get()) == text.size() && std::fflush(get()) == 0,
        "write to");
}

void StdioFile::seek(uint64_t offset) {
  check(::fseeko(get(), static_cast<off_t>(offset), SEEK_SET) == 0, "seek in");
}

void StdioFile::check(bool succeeded, std::string_view action) const {
  if (!succeeded) throw Error("cannot {} {}: {}", action, name_, std::generic_category().message(errno));
}

}  // namespace tenon::cli

#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <algorithm>
#include "base/error.h"

namespace tenon {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

int64_t time_of_writing(const struct stat& status) {
  return (int64_t{status.st_mtim.tv_sec} * 1'000'000'000) + status.st_mtim.tv_nsec;
}

}  // namespace

// O_NONBLOCK, so that opening a pipe by mistake fails below instead of waiting for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw Error("cannot open {}: {}", path_.string(), last_error());
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw Error("{} is not a regular file", path_.string());
  }
  size_ = static_cast<uint64_t>(status.st_size);
  modified_ = time_of_writing(status);
  ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_SEQUENTIAL);  // which doubles the read-ahead
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw Error("cannot read {}: {}", path_.string(), last_error());
    if (count == 0) throw Error("{} is truncated: it ends at byte {}", path_.string(), offset);
    offset += static_cast<uint64_t>(count);
    out = out.subspan(static_cast<size_t>(count));
  }
  if (struct stat status{}; ::fstat(descriptor_, &status) != 0 || time_of_writing(status) != modified_) {
    throw Error("{} changed while it was being read; start again when it is whole", path_.string());
  }
}

void InputFile::prefetch(uint64_t offset, uint64_t bytes) const {
  // Linux cuts each request down to the larger of the disk's read-ahead and its best transfer.
  constexpr uint64_t kRequest = 128 << 10;
  for (uint64_t done = 0; done < bytes; done += kRequest) {
    ::posix_fadvise(descriptor_, static_cast<off_t>(offset + done),
                    static_cast<off_t>(std::min(kRequest, bytes - done)), POSIX_FADV_WILLNEED);
  }
}

std::string read_file(const std::filesystem::path& path) {
  const InputFile file(path);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace tenon

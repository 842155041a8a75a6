#include "hub/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "base/error.h"
#include "base/log.h"

namespace tenon::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWayOut = "--download-dir or HF_HOME puts the cache elsewhere";

[[noreturn]] void fail(const fs::path& path, int code) {
  throw ModelError("cannot write {}: {}; {}", path.string(), std::generic_category().message(code), kWayOut);
}

void make_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) fail(folder, failure.value());
}

int open_or_create(const fs::path& path, int flags) {
  make_folder(path.parent_path());
  const int descriptor = ::open(path.c_str(), flags | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) fail(path, errno);
  return descriptor;
}

// Zero, or the reason.
int lock(int descriptor, int operation) {
  while (::flock(descriptor, operation) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

bool is_still_named(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 && status.st_nlink > 0;
}

}  // namespace

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open_or_create(path_, O_WRONLY | O_APPEND)) {}

OutputFile::~OutputFile() { ::close(descriptor_); }

uint64_t OutputFile::size() const {
  const off_t end = ::lseek(descriptor_, 0, SEEK_END);
  if (end < 0) fail(path_, errno);
  return static_cast<uint64_t>(end);
}

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail(path_, errno);
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
}

void OutputFile::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail(path_, errno);
}

void OutputFile::publish_as(const fs::path& target) {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail(path_, errno);
  move_file(path_, target);
}

FileLock::FileLock(const fs::path& path, std::string_view what) {
  while (true) {
    const int descriptor = open_or_create(path, O_RDWR);
    int failure = lock(descriptor, LOCK_EX | LOCK_NB);
    if (failure == EWOULDBLOCK) {
      log::info("Waiting for another process that is downloading {}", what);
      failure = lock(descriptor, LOCK_EX);
    }
    // Some holders delete the file as they let go, and a lock on a deleted file keeps nobody out.
    if (failure == 0 && is_still_named(descriptor)) {
      descriptor_ = descriptor;
      return;
    }
    ::close(descriptor);
    if (failure != 0) return;
  }
}

FileLock::~FileLock() {
  if (held()) ::close(descriptor_);
}

fs::path private_name(const fs::path& path) {
  return fmt::format("{}.{:08x}.incomplete", path.string(), std::random_device()());
}

void replace_file(const fs::path& path, std::string_view content) {
  OutputFile file(private_name(path));
  try {
    file.append(content);
    file.publish_as(path);
  } catch (const ModelError&) {
    ::unlink(file.path().c_str());
    throw;
  }
}

bool replace_link(const fs::path& link, const fs::path& target) {
  make_folder(link.parent_path());
  const fs::path fresh = private_name(link);
  if (::symlink(target.lexically_relative(link.parent_path()).c_str(), fresh.c_str()) != 0) {
    if (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) return false;
    fail(link, errno);
  }
  move_file(fresh, link);
  return true;
}

void move_file(const fs::path& from, const fs::path& to) {
  make_folder(to.parent_path());
  if (::rename(from.c_str(), to.c_str()) != 0) fail(to, errno);
}

void require_space(const fs::path& folder, uint64_t bytes) {
  make_folder(folder);
  std::error_code failure;
  const fs::space_info space = fs::space(folder, failure);
  // Some network file systems report a capacity of zero.
  if (failure || space.capacity == 0 || space.available >= bytes) return;
  throw ModelError("the download needs {}, and the disk of {} has {} free; {}", format_size(bytes),
                   folder.string(), format_size(space.available), kWayOut);
}

std::string format_size(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; size >= 1024 && prefixes.size() > 1; prefixes.remove_prefix(1)) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, prefixes.front());
}

}  // namespace tenon::hub

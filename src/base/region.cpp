#include "base/region.h"

#include <sys/mman.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "base/bytes.h"
#include "base/error.h"

namespace tenon {
namespace {

constexpr size_t kHugePage = 2 * kMiB;

}  // namespace

Region::Region(size_t bytes)
    : mapped_bytes_(bytes + kHugePage),
      mapping_(::mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED) {
    throw UsageError("the system refused {} of memory ({}); check `ulimit -v`", format_bytes(bytes),
                     std::generic_category().message(errno));
  }
  void* start = mapping_;
  size_t space = mapped_bytes_;
  data_ = static_cast<std::byte*>(std::align(kHugePage, bytes, start, space));
  // Only advice: without huge pages everything works, a little slower.
  ::madvise(data_, bytes, MADV_HUGEPAGE);
}

Region::~Region() { ::munmap(mapping_, mapped_bytes_); }

}  // namespace tenon

#include "extension/inbox.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace tenon::python {

Inbox::Inbox() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) throw Error("cannot open a descriptor: {}", std::generic_category().message(errno));
}

Inbox::~Inbox() { ::close(descriptor_); }

void Inbox::post(int64_t ticket) {
  const std::scoped_lock lock(mutex_);
  if (tickets_.empty()) eventfd_write(descriptor_, 1);
  tickets_.push_back(ticket);
}

std::vector<int64_t> Inbox::drain() {
  const std::scoped_lock lock(mutex_);
  eventfd_t count = 0;
  eventfd_read(descriptor_, &count);
  return std::exchange(tickets_, {});
}

}  // namespace tenon::python

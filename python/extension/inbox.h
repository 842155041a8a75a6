#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

namespace tenon::python {

// Tells Python which jobs have news. The engine's threads post to it, and so never need the interpreter's
// lock.
class Inbox {
 public:
  // Throws Error.
  Inbox();
  ~Inbox();
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;

  // Readable while there are tickets to drain.
  int descriptor() const { return descriptor_; }

  void post(int64_t ticket);
  std::vector<int64_t> drain();

 private:
  int descriptor_;
  std::mutex mutex_;
  std::vector<int64_t> tickets_;
};

}  // namespace tenon::python

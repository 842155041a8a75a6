#pragma once

#include <cstddef>

namespace tenon {

// Zeroed memory on huge pages where the system has them. A page is committed when it is first touched.
class Region {
 public:
  // Throws UsageError if the system refuses.
  explicit Region(size_t bytes);
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  std::byte* data() const { return data_; }

 private:
  size_t mapped_bytes_;
  void* mapping_;
  std::byte* data_ = nullptr;
};

}  // namespace tenon

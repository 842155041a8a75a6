#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace tenon::emulation {

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// With what is NaN as a float or as either 16-bit type, and far out of range as an index.
inline void poison(void* memory, size_t bytes) {
  constexpr uint16_t kPoison = 0x7fff;
  for (size_t i = 0; i + 2 <= bytes; i += 2) std::memcpy(static_cast<char*>(memory) + i, &kPoison, 2);
}

// Whole pages, between two stretches that nothing may touch.
class Mapping {
 public:
  explicit Mapping(size_t bytes);

  char* begin() const;
  char* end() const { return begin() + size_; }
  size_t size() const { return size_; }
  bool reserves(const void* address) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(char* pages) const;
  };

  size_t size_;
  std::unique_ptr<char, Unmap> pages_;
};

// The memory of the devices, and pinned memory. An allocation is poisoned, and ends at a guard.
class Memory {
 public:
  static constexpr int kPinned = -1;

  explicit Memory(int devices);

  size_t free_bytes(int device) const;
  void* allocate(int owner, size_t bytes);
  void release(void* memory);

  bool holds(const void* address) const { return around(address) != nullptr; }
  // Of the allocation that begins here.
  std::optional<int> owner_of_allocation(const void* memory) const;
  // Nothing for the host's ordinary memory. Refuses a range that leaves its allocation.
  std::optional<int> owner_of(const void* memory, size_t bytes) const;
  // Dies if a kernel's operands point into the host's ordinary memory.
  void check_addresses(std::span<const std::byte> operands) const;

  // Says, for each device, whether the calling thread may now touch its memory. With memory protection keys
  // that is free, and holds for the host's threads too. Without them, what is open stays so between kernels.
  void open_only(const std::vector<bool>& devices);
  void close();

 private:
  struct Allocation {
    Mapping pages;
    char* data;
    size_t bytes;
    int owner;
  };

  const Allocation* around(const void* address) const;
  void protect(const Allocation& allocation) const;

  std::map<const void*, Allocation> allocations_;  // by the end of their pages
  std::vector<int> keys_;                          // empty if there are not enough
  std::vector<bool> is_open_;
  int poison_file_;
};

}  // namespace tenon::emulation

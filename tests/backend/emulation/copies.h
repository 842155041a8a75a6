#pragma once

#include <string>
#include <vector>

#include "clock.h"
#include "tensor_map.h"
#include "thread.h"

// Asynchronous copies: cp.async, and the copy engine's. Each ends as late as it may.
namespace tenon::emulation {

struct Block;

struct AsyncCopy {
  void* to;
  const void* from;
  int bytes;
  int group;
};

// A thread's.
struct AsyncCopies {
  std::vector<AsyncCopy> pending;
  int committed_groups = 0;
};

struct Box {
  TensorMap map;
  std::array<int, kMostDimensions> corner{};
  size_t offset = 0;  // in shared memory
};

struct Store {
  Box box;
  const Thread* thread = nullptr;
  Clock after;
};

void land(Block& block, const Box& box);

// What copies would have read, had they ended at once, while the kernel ahead had yet to run.
class EarlyReads {
 public:
  void note(const void* from, size_t bytes);
  // Dies if that kernel has changed any of it.
  void check_and_forget();

 private:
  std::vector<std::string_view> sources_;
  std::string bytes_;
};

}  // namespace tenon::emulation

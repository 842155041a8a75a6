#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <string>

#include "hardware.h"
#include "memory.h"

namespace tenon::emulation {

struct Cluster;

// That of its operands' type, without namespaces.
std::string name_of(const Kernel& kernel);

// One run of a kernel: one cluster at a time, and in it one warp at a time, each until it needs another.
// Clusters, warps and lanes take their turns in random orders.
class Grid {
 public:
  Grid(const Kernel& kernel, const Memory& memory, Random& random);
  ~Grid();

  // Runs one cluster as far as it can go while the kernel before has not run. True if that has let the kernel
  // after start too.
  bool start_early();
  void finish();

 private:
  void run_cluster();

  std::unique_ptr<Cluster> cluster_;
  uint64_t clusters_;
  uint64_t first_;
};

// From here on, a kernel's bad access names the kernel, and the host's access to a device says what it is.
void explain_faults();

}  // namespace tenon::emulation

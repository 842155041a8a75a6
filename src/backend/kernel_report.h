#pragma once

#include <string>
#include <vector>

namespace tenon {

// What the start-up check found on one GPU.
struct KernelReport {
  // The fastest kernel for some work on so many rows. It also runs that work on nearby counts.
  struct Choice {
    std::string work;  // such as "product 6144 x 4096, int4"
    int rows = 0;
    std::string kernel;
    double seconds = 0;
  };

  int gpu = 0;
  bool early_launches = false;
  bool complete = true;  // false if time ran out first
  double seconds = 0;
  std::vector<Choice> choices;
  std::vector<std::string> dropped;  // each names a kernel, and what was wrong with it
};

}  // namespace tenon

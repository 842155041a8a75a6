#pragma once

#include <string>

namespace tenon {

// What times the tokens of a model that transcribes: the heads of cross-attention that follow the sound. Its
// programs have a ProbedHead for each.
struct Alignment {
  int heads = 0;
  int head_size = 0;
  int keys = 0;          // of a window
  int filter_width = 1;  // of the median over neighbouring keys; it is odd
  std::string obstacle;  // if there are no heads, why
};

}  // namespace tenon

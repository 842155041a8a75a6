#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/weight_format.h"

namespace tenon {

// A tensor that a model expects its checkpoint to hold.
struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;
};

// Checkpoints of one architecture may spell the beginning of a tensor's name in several ways.
struct Alias {
  std::string prefix;
  std::string stored;
};

// Where weights come from. Any number of threads may read at once.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Throws ModelError if the tensor is missing or has another shape.
  virtual DType type_of(const StoredTensor& tensor) const = 0;

  // `count` runs of `length` elements each. The first begins at element `first`, and the next `stride`
  // elements after it.
  struct Runs {
    int64_t first = 0;
    int64_t length = 0;
    int64_t count = 1;
    int64_t stride = 0;
  };

  // Writes the runs one after another, in the type that `type_of` gives.
  virtual void read(const StoredTensor& tensor, Runs runs, std::byte* out) const = 0;

  // `count` output channels: `first`, first + step, and so on.
  struct Channels {
    int first = 0;
    int count = 0;
    int step = 1;
  };

  // If the source holds the matrix quantized, writes some channels as they are, and returns true.
  virtual bool read_quantized(const StoredTensor& /*tensor*/, Channels /*channels*/,
                              const QuantizedRows& /*out*/) const {
    return false;
  }
};

}  // namespace tenon

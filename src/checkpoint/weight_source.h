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

// Stands for an expert's number in the name of a tensor.
constexpr std::string_view kEachExpert = "{expert}";

inline std::string name_for_expert(std::string name, int expert) {
  const size_t at = name.find(kEachExpert);
  return at == std::string::npos ? name : name.replace(at, kEachExpert.size(), std::to_string(expert));
}

// A model asks for each expert's layers by themselves, and a checkpoint may stack them in one tensor.
struct StackedTensor {
  std::string ending;  // of its name, before ".weight", "_bias" and the like
  // What takes the place of that ending. With several, each has an equal share of the outputs. Without
  // kEachExpert, it is one layer, which is only renamed.
  std::vector<std::string> layers;
  bool transposed = false;  // as floats, it is [experts, inputs, outputs]
  int inputs = 0;           // if set, a stack whose last size is this is not transposed after all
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

  // Frees what it kept to make reading quick. It can be read again.
  virtual void drop_buffers() {}
};

}  // namespace tenon

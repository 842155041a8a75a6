#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace tenon {

// What the layers share while one rank's program is recorded.
struct Recording {
  Builder builder;
  bool long_rope = false;
  std::vector<int64_t> cached_width;  // each rank's KV elements per token in this stage's layers so far
};

// A place in a model: the prefix of its weights' names, and the program being recorded.
class Scope {
 public:
  explicit Scope(Recording& recording) : recording_(&recording) {}

  Scope operator/(const std::string& child) const;
  Scope operator/(int index) const { return *this / std::to_string(index); }

  const std::string& name() const { return name_; }
  Recording& recording() const { return *recording_; }
  Builder& builder() const { return recording_->builder; }

 private:
  Recording* recording_;
  std::string name_;
};

// A model's pass from tokens to logits.
using Forward = std::function<Tensor(const Scope& root)>;

// How a model is spread over ranks, and the one other choice that its programs depend on.
struct Arrangement {
  int ranks = 1;  // in each stage
  int stages = 1;
  bool long_rope = false;  // for models that have factors for long sequences

  bool operator==(const Arrangement&) const = default;
};

// Runs `forward` once for each rank, stage by stage.
std::vector<Program> record_programs(const Forward& forward, const Arrangement& arrangement);

}  // namespace tenon

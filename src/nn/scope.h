#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace tenon {

// What the layers share while one rank's program is recorded.
struct Recording {
  Builder builder;
  std::vector<int64_t> cached_width;  // for each rank, its KV elements per token in the layers so far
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

// Runs `forward` once for each rank.
std::vector<Program> record_programs(const Forward& forward, int ranks);

}  // namespace tenon

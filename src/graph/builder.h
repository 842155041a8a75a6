#pragma once

#include "graph/program.h"

namespace tenon {

// A tensor while a program is being recorded: a shape and no data.
struct Tensor {
  TensorId id = kNone;
  Rows rows = Rows::kTokens;
  int width = 0;
};

// Records one rank's program.
class Builder {
 public:
  Builder(int rank, int ranks) : ranks_(ranks) { program_.rank = rank; }

  int rank() const { return program_.rank; }
  int ranks() const { return ranks_; }

  Tensor tensor(Rows rows, int width);
  WeightId weight(Weight weight);
  CacheId cache(CacheShape shape);
  void record(Op op);

  // Ends the body. Gives the rows of `hidden` whose logits are wanted.
  Tensor begin_head(Tensor hidden);
  Program finish(Tensor logits) &&;

 private:
  int ranks_;
  Program program_;
};

}  // namespace tenon

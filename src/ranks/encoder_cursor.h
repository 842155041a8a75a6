#pragma once

#include <cstdint>
#include "backend/backend.h"
#include "plan/plan.h"

namespace tenon {

// How far one rank on the CPU has come through an encoder's pass. It goes a slice at a time, and a slice is
// about the same work whatever the piece: many ops of a small one, or a band of one op's rows of a large one.
class EncoderCursor {
 public:
  // `rank` must outlive it.
  explicit EncoderCursor(const Plan::Rank& rank) : rank_(rank) {}

  bool is_done() const { return op_ == rank_.program.body_begin; }
  bool is_at_exchange() const;
  void rewind() { op_ = row_ = 0; }

  // It stops before any exchange but the one that it is at, which the other ranks must have reached too. Once
  // it is done, it returns the encoder's output.
  RowsView run_slice(Backend& backend, const Step& pass);

 private:
  const Plan::Rank& rank_;
  int op_ = 0;
  int row_ = 0;
};

}  // namespace tenon

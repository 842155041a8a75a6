#pragma once

#include "graph/program.h"

namespace tenon {

// A tensor while a program is being recorded: a shape and no data.
struct Tensor {
  TensorId id = kNone;
  Rows rows = Rows::kTokens;
  int width = 0;
  Element element = Element::kActivation;
};

// Records one rank's program. The whole model runs against it, and what belongs to other stages is dropped.
class Builder {
 public:
  explicit Builder(Seat seat) : seat_(seat) { program_.seat = seat; }

  const Seat& seat() const { return seat_; }
  int rank() const { return seat().rank; }
  int ranks() const { return seat().ranks; }

  Tensor tensor(Rows rows, int width, Element element = Element::kActivation);
  // A matrix that is asked for again, as a tied embedding is, is stored once.
  WeightId weight(Weight weight);
  CacheId cache(CacheShape shape);
  StateId state(StateShape shape);
  void record(Op op);
  // For an op that needs nothing but the step, and whose result any stage may use.
  void record_in_every_stage(Op op);

  // The encoder comes first. With `whole`, this rank records all of it, as if it were alone.
  void begin_encoder(bool whole);
  void end_encoder(Tensor features);
  // Notes that this stage's part of the body reads the encoder cache.
  void read_features() { program_.reads_features |= in_own_stage(); }
  // Has a step that probes keep these columns of both tensors.
  void probe(int index, Tensor queries, Tensor keys, Range columns);

  // What follows belongs to the next stage, to which `x` is sent.
  Tensor next_stage(Tensor x);
  // Ends the body.
  void begin_head();

  // What follows is the draft head's pass, which has a body and a head of its own.
  void begin_draft();
  void end_draft(Tensor logits);
  // A rank that only encodes has no logits.
  Program finish(Tensor logits = {}) &&;

 private:
  bool in_own_stage() const { return stage_ == seat().stage; }

  Seat seat_;
  Program program_;
  int stage_ = 0;
  bool in_encoder_ = false;
  bool in_draft_ = false;
};

}  // namespace tenon

#pragma once

#include <functional>
#include <string>
#include <vector>

#include <map>
#include <utility>
#include "graph/builder.h"

namespace tenon {

struct DraftHead;
struct Pooler;

// What the layers share while one rank's program is recorded.
struct Recording {
  Builder builder;
  bool has_encoder = false;  // whether any rank has
  // For each kind of cache and each group, every rank's KV elements per position in this stage's layers so
  // far.
  std::map<std::pair<CacheKind, int>, std::vector<int64_t>> cached_width;
  Tensor features;  // once a layer of this stage has asked for them
  const DraftHead* draft_head = nullptr;
  std::vector<Tensor> taps;            // what through_layers has found for it
  std::function<Tensor()> draft_pass;  // which it has yet to record
  const Pooler* pooler = nullptr;      // if the model pools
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

// A model's pass from tokens to logits or pooled rows, or an encoder's from a piece's inputs to its features.
using Forward = std::function<Tensor(const Scope& root)>;

// How a model is spread over ranks, and the other choices that its programs depend on.
struct Arrangement {
  int ranks = 1;  // in each stage
  int stages = 1;

  bool has_encoder = false;
  bool encoder_replicas = false;  // each of its ranks holds all of it
  int encoder_ranks = 0;          // of its own; with none it shares the first stage's

  Quantization quantization = Quantization::kOff;
  bool has_draft_head = false;
  Quantization draft_quantization = Quantization::kOff;

  bool operator==(const Arrangement&) const = default;
};

// Runs `forward` once for each rank, stage by stage, and `encode` for each of the encoder's. Ranks that only
// encode come last.
std::vector<Program> record_programs(const Forward& forward, const Forward& encode,
                                     const Arrangement& arrangement, const DraftHead* draft_head = nullptr);

}  // namespace tenon

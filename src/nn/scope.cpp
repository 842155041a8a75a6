#include "nn/scope.h"

namespace tenon {
namespace {

void record_encoder(const Forward& encode, const Arrangement& arrangement, Recording& recording) {
  recording.builder.begin_encoder(arrangement.encoder_replicas);
  recording.builder.end_encoder(encode(Scope(recording)));
}

}  // namespace

Scope Scope::operator/(const std::string& child) const {
  Scope inner = *this;
  inner.name_ += name_.empty() || child.empty() ? child : "." + child;
  return inner;
}

std::vector<Program> record_programs(const Forward& forward, const Forward& encode,
                                     const Arrangement& arrangement, const DraftHead* draft_head) {
  const int ranks = arrangement.ranks;
  std::vector<Program> programs;
  for (int index = 0; index < ranks * arrangement.stages; ++index) {
    Recording recording{Builder({index % ranks, ranks, index / ranks, arrangement.stages}),
                        arrangement.has_encoder};
    if (arrangement.has_encoder && arrangement.encoder_ranks == 0 && index < ranks) {
      record_encoder(encode, arrangement, recording);
    }
    recording.draft_head = draft_head;
    const Tensor logits = forward(Scope(recording));
    if (recording.draft_pass) {
      recording.builder.begin_draft();
      recording.builder.end_draft(recording.draft_pass());
    }
    programs.push_back(std::move(recording.builder).finish(logits));
  }
  for (int rank = 0; rank < arrangement.encoder_ranks; ++rank) {
    Recording recording{Builder({rank, arrangement.encoder_ranks})};
    record_encoder(encode, arrangement, recording);
    programs.push_back(std::move(recording.builder).finish());
  }
  return programs;
}

}  // namespace tenon

#include "nn/draft_head.h"

#include "nn/norm.h"

namespace tenon {

void feed_draft_head(const Trunk& trunk) {
  Recording& recording = trunk.root.recording();
  const Seat& seat = recording.builder.seat();
  if (recording.draft_head != nullptr && seat.stage + 1 == seat.stages)
    recording.draft_pass = recording.draft_head->follow(trunk);
}

Tensor recall_hidden(const Scope& scope, int width, Tensor own) {
  const Tensor out = scope.builder().tensor(Rows::kTokens, width);
  scope.builder().record(op::RecallHidden{own.id, out.id});
  return out;
}

void keep_hidden(const Scope& scope, Tensor hidden) { scope.builder().record(op::KeepHidden{hidden.id}); }

Tensor spread_logits(const Scope& sources, Tensor logits, int vocab_size) {
  if (logits.id == kNone) return logits;
  const Tensor out = sources.builder().tensor(logits.rows, vocab_size, logits.element);
  sources.builder().record(op::SpreadLogits{logits.id, replicated_vector(sources, vocab_size), out.id});
  return out;
}

}  // namespace tenon

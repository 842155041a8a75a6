#pragma once

#include <vector>

#include "engine/request.h"
#include "graph/step.h"

namespace tenon {

// A step, and whose each part of it is.
struct ScheduledStep {
  struct LogitUse {
    RequestId id = 0;
    int position = 0;
    bool samples = false;  // or ends a prompt that is pooled; otherwise it lies within the prompt
  };

  Step step;
  std::vector<RequestId> requests;   // one for each of step.sequences
  std::vector<LogitUse> logits;      // one for each of step.logit_rows
  std::vector<RequestId> newcomers;  // those that have been in no step before
  std::vector<BlockId> slots;        // those of the encoder cache that it reads, and so holds

  // Whether a sequence would have had more of its tokens in the step, had the encoder been ahead of it.
  bool waits_for_encoder = false;

  // Whether a logit row's input is a draft of the token that the row before it samples.
  bool is_draft_token(int logit_row) const {
    return logit_row > 0 && logits[logit_row - 1].samples && logits[logit_row - 1].id == logits[logit_row].id;
  }
  TokenId input_of(int logit_row) const { return step.rows[step.logit_rows[logit_row]].token; }
};

}  // namespace tenon

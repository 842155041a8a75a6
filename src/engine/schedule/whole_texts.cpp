#include "engine/schedule/whole_texts.h"

#include <numeric>
#include "base/error.h"

namespace tenon {

void WholeTexts::attach(Sequence& sequence, Range positions, ScheduledStep& scheduled) {
  TENON_ASSERT(positions.size() == sequence.known());
  if (!is_encoder_) return;
  Step& step = scheduled.step;
  for (StepRow& row : std::span(step.rows).last(positions.size())) row.span_end = positions.end;
  const auto first = static_cast<int>(step.blocks.size());
  step.sequences.back().block_tables.front() = first;
  step.blocks.resize(first + ceil_div(positions.end, block_size_));
  std::iota(step.blocks.begin() + first, step.blocks.end(), first);
}

}  // namespace tenon

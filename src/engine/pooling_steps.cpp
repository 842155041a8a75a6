#include "engine/pooling_steps.h"

#include <algorithm>
#include <cmath>

namespace tenon {

void list_pooling_inputs(const Pooling& pooling, const PoolingParams& params, int sequence, Step& step) {
  const Range rows = step.sequences[sequence].rows;
  std::vector<int>& firsts = step.lists[kPooledFrom];
  while (firsts.size() < step.logit_rows.size() && rows.contains(step.logit_rows[firsts.size()]))
    firsts.push_back(params.per_token ? step.logit_rows[firsts.size()] : rows.begin);
  if (pooling.is_decoder) return;

  const std::optional<TokenId> padding = pooling.padding_token;
  int next_position = padding ? *padding + 1 : 0;
  for (const StepRow& row : std::span(step.rows).subspan(rows.begin, rows.size())) {
    const bool is_second =
        pooling.has_second_segment && params.second_segment && row.position >= *params.second_segment;
    step.lists[kSegmentIds].push_back(is_second ? 1 : 0);
    step.lists[kPositionIds].push_back(row.token == padding ? *padding : next_position++);
  }
}

bool append_pooled(const Pooling& pooling, std::span<const float> row, std::vector<float>& pooled) {
  if (pooling.subtracts_first_label) {
    pooled.push_back(row[1] - row[0]);
  } else {
    pooled.insert(pooled.end(), row.begin(), row.end());
  }
  return std::ranges::all_of(row, [](float x) { return std::isfinite(x); });
}

}  // namespace tenon

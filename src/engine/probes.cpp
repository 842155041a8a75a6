#include "engine/probes.h"

#include <utility>
#include "base/error.h"

namespace tenon {

Alignment usable_alignment(const Model& model, const EngineOptions& options) {
  if (options.hosts.size() <= 1) return model.alignment;
  return {.obstacle = "the ranks are in several processes, under mpirun or Ray"};
}

ProbeReader::ProbeReader(Probe probe, const Alignment& alignment, int prompt_length)
    : probe_(probe),
      rows_(probe == Probe::kKeys ? alignment.keys : prompt_length),
      heads_(alignment.heads),
      head_size_(alignment.head_size) {}

void ProbeReader::read(const Plan& plan, Ranks& ranks, const Step& step, int sequence) {
  // A sequence that wants keys fills its page in its first step.
  const bool of_keys = probe_ == Probe::kKeys;
  TENON_ASSERT(!of_keys || step.fill.page != kNone);
  const Range rows = of_keys ? Range{0, rows_} : step.sequences[sequence].rows;
  const int first = of_keys ? 0 : step.rows[rows.begin].position;
  TENON_ASSERT(first + rows.size() <= rows_);

  values_.resize(static_cast<size_t>(heads_) * rows_ * head_size_);
  for (int rank = 0; rank < std::ssize(plan.ranks); ++rank) {
    for (const auto [index, queries, keys] : plan.ranks[rank].program.probed_heads) {
      float* to = &values_[(static_cast<size_t>(index) * rows_ + first) * head_size_];
      ranks.read_probed(rank, of_keys ? keys : queries, rows, to);
    }
  }
  if (first + rows.size() == rows_) probe_ = Probe::kNothing;
}

std::vector<float> ProbeReader::take() { return std::exchange(values_, {}); }

}  // namespace tenon

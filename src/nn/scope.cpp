#include "nn/scope.h"

namespace tenon {

Scope Scope::operator/(const std::string& child) const {
  Scope inner = *this;
  inner.name_ += name_.empty() ? child : "." + child;
  return inner;
}

std::vector<Program> record_programs(const Forward& forward, int ranks) {
  std::vector<Program> programs;
  for (int rank = 0; rank < ranks; ++rank) {
    Recording recording{Builder(rank, ranks), std::vector<int64_t>(ranks)};
    const Tensor logits = forward(Scope(recording));
    programs.push_back(std::move(recording.builder).finish(logits));
  }
  return programs;
}

}  // namespace tenon

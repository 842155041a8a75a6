#include "nn/scope.h"

namespace tenon {

Scope Scope::operator/(const std::string& child) const {
  Scope inner = *this;
  inner.name_ += name_.empty() ? child : "." + child;
  return inner;
}

std::vector<Program> record_programs(const Forward& forward, const Arrangement& arrangement) {
  const auto [ranks, stages, long_rope] = arrangement;
  std::vector<Program> programs;
  for (int index = 0; index < ranks * stages; ++index) {
    Recording recording{Builder({index % ranks, ranks, index / ranks, stages}), long_rope,
                        std::vector<int64_t>(ranks)};
    const Tensor logits = forward(Scope(recording));
    programs.push_back(std::move(recording.builder).finish(logits));
  }
  return programs;
}

}  // namespace tenon

#include "plan/traffic.h"

#include <algorithm>

namespace tenon {
namespace {

// Round figures for a mid-range card on PCIe 4.0 x16. They serve only to say which of the two dominates.
constexpr double kPcieBytesPerSecond = 20e9;
constexpr double kFlopsPerSecond = 50e12;

// The floats of a row that an op brings to its rank.
int received_width(const Program& program, const Op& op) {
  const auto width = [&](TensorId id) { return program.tensors[id].width; };
  if (const auto* gather = std::get_if<op::Gather>(&op)) {
    return gather->out == kNone ? 0 : width(gather->out) - width(gather->in);
  }
  if (const auto* receive = std::get_if<op::Receive>(&op)) return width(receive->out);
  // One rank owns the row, and which does not change the total.
  const auto* embed = std::get_if<op::Embed>(&op);
  return embed != nullptr && program.seat.rank > 0 ? width(embed->out) : 0;
}

}  // namespace

PlanReport::Traffic traffic_of(std::span<const Program> programs, const Bounds& bounds, Device device) {
  PlanReport::Traffic traffic;
  for (const Program& program : programs) {
    uint64_t body_bytes = 0;
    double body_flops = 0;
    for (int index = program.body_begin; index < std::ssize(program.ops); ++index) {
      const Op& op = program.ops[index];
      const Rows rows = index < program.head_begin ? Rows::kTokens : Rows::kLogits;
      const uint64_t bytes = bounds.element_bytes(rows) * received_width(program, op);
      traffic.bytes += bytes;
      // A prompt's tokens pass through the body alone.
      if (rows == Rows::kLogits) continue;
      body_bytes += bytes;
      const auto* linear = std::get_if<op::Linear>(&op);
      if (linear != nullptr && program.tensors[linear->in].rows != Rows::kFeatures) {
        const Weight& weight = program.weights[linear->weight];
        body_flops += 2.0 * weight.channels() * weight.inputs;
      }
    }
    if (device == Device::kCpu) continue;
    traffic.pcie_seconds =
        std::max(traffic.pcie_seconds, static_cast<double>(body_bytes) / kPcieBytesPerSecond);
    traffic.compute_seconds = std::max(traffic.compute_seconds, body_flops / kFlopsPerSecond);
  }
  return traffic;
}

}  // namespace tenon

#include "graph/step.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

template <typename AnyStep, typename Visit>
void for_each_array(AnyStep& step, const Visit& visit) {
  visit(step.rows);
  visit(step.sequences);
  visit(step.blocks);
  visit(step.logit_rows);
  visit(step.samples);
  visit(step.edits);
  for (auto& list : step.lists) visit(list);
  visit(step.masks);
  visit(step.seen);
  visit(step.inputs);
}

}  // namespace

std::vector<std::byte> serialize(const Step& step) {
  std::vector<std::byte> bytes;
  const auto append = [&](std::span<const std::byte> part) {
    bytes.resize(bytes.size() + part.size());
    std::copy_backward(part.begin(), part.end(), bytes.end());
  };
  append(std::as_bytes(std::span(&step.fill, 1)));
  append(std::as_bytes(std::span(&step.encoder_rows, 1)));
  for_each_array(step, [&](const auto& array) {
    const uint64_t count = array.size();
    append(std::as_bytes(std::span(&count, 1)));
    append(std::as_bytes(std::span(array)));
  });
  return bytes;
}

Step deserialize_step(std::span<const std::byte> bytes) {
  const auto take = [&](std::span<std::byte> part) {
    TENON_ASSERT(part.size() <= bytes.size());
    std::copy_n(bytes.begin(), part.size(), part.begin());
    bytes = bytes.subspan(part.size());
  };
  Step step;
  take(std::as_writable_bytes(std::span(&step.fill, 1)));
  take(std::as_writable_bytes(std::span(&step.encoder_rows, 1)));
  for_each_array(step, [&](auto& array) {
    uint64_t count = 0;
    take(std::as_writable_bytes(std::span(&count, 1)));
    array.resize(count);
    take(std::as_writable_bytes(std::span(array)));
  });
  return step;
}

}  // namespace tenon

#include "backend/host/delta_rule.h"

#include <array>
#include <cstring>
#include <span>

namespace tenon {

const float* StateRows::zeros() {
  static constexpr std::array<float, size_t{StateGeometry::kColumns} * StateShape::kMostSize> kStrip{};
  return kStrip.data();
}

// Lines move only towards the start, so going up through them is safe in place.
void StateRows::save_history(int key_head) const {
  const Range value_heads = shape().value_heads_of(key_head);
  for (const StateUse::Save& save : std::span(use_.saves, use_.save_count)) {
    const int logged = &save == &use_.own() ? size() - save.rows : 0;
    const auto save_inputs = [&](int head) {
      for (int row = 1 - shape().taps; row < logged; ++row) {
        std::memmove(operands_.state.input(blocks(save.table), head, row), input(head, save.rows + row),
                     sizeof(float) * shape().size_of_head(head));
      }
    };
    save_inputs(key_head);
    save_inputs(shape().key_heads + key_head);
    for (int head = value_heads.begin; head < value_heads.end; ++head) {
      save_inputs(2 * shape().key_heads + head);
      for (int row = 0; row < logged; ++row) {
        for (const int column : {head, shape().value_heads + head})
          *operands_.state.gate(blocks(save.table), column, row) = gate(column, save.rows + row);
      }
    }
  }
}

}  // namespace tenon

#include "graph/step.h"

#include "base/wire.h"

namespace tenon {

std::vector<std::byte> serialize(const Step& step) { return wire::pack(step); }

Step deserialize_step(std::span<const std::byte> bytes) { return wire::unpack<Step>(bytes); }

}  // namespace tenon

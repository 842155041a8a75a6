#pragma once

#include "backend/cpu/kernels.h"
#include "backend/layout.h"

namespace tenon {

// Whether `kernels` give the reference's bits on a tiny model with the types of `bounds`.
bool matches_reference(const cpu::Kernels& kernels, const Bounds& bounds);

// The widest kernels that this processor runs and that pass that check. Throws UsageError if there are none.
const cpu::Kernels& choose_kernels(const Bounds& bounds);

}  // namespace tenon

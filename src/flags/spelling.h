#pragma once

#include <string>
#include <string_view>

#include "flags/flags.h"

namespace tenon {

// One way to write a flag.
struct Spelling {
  std::string text;  // with its dashes in front
  const Flag* flag;
  bool negated = false;
};

// What `name` means: a spelling with - or _, or the unambiguous beginning of one. Throws UsageError, with the
// nearest spelling if one is near.
const Spelling& look_up_flag(std::string name);

// What a switch that is written as `spelling`, with the value `on`, has been given.
GivenFlag given_switch(const Spelling& spelling, bool on);

}  // namespace tenon

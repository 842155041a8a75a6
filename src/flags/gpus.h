#pragma once

#include <string>
#include <vector>

#include "flags/value.h"
#include "plan/options.h"

// The values of flags that name devices. Each reader throws UsageError.
namespace tenon {

// The flags that a card's name, or a list of names, stands for.
std::vector<std::string> expand_gpu(const FlagValue& value);

// From a list such as cuda:2,cuda:3.
std::vector<DeviceId> device_list(const FlagValue& value);

// Puts the decoder's ranks on the GPUs of such a list.
void name_gpus(EngineOptions& options, const FlagValue& value);

}  // namespace tenon

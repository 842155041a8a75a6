#include "flags/gpus.h"

#include <algorithm>
#include <ranges>
#include <string_view>

#include <fmt/ranges.h>
#include "base/error.h"
#include "plan/cards.h"

namespace tenon {
namespace {

const Card& look_up(const FlagValue& name) {
  if (const Card* card = find_card(name.text())) return *card;
  name.reject(fmt::format("one of {} (--device and --device-memory describe any other)",
                          fmt::join(known_cards() | std::views::transform(&Card::name), ", ")));
}

DeviceId gpu_named(const FlagValue& name, std::string_view expected) {
  const std::string kind = name.text().substr(0, name.text().find(':'));
  if ((kind != "cuda" && kind != "rocm") || name.text().size() < kind.size() + 2) name.reject(expected);
  const std::string index = name.text().substr(kind.size() + 1);
  const FlagValue number(fmt::format("{} {}:N", name.source(), kind), {&index, 1});
  return {kind == "cuda" ? Device::kCuda : Device::kRocm, number.integer(0)};
}

}  // namespace

std::vector<std::string> expand_gpu(const FlagValue& value) {
  if (value.is_none())
    return {"--device",      "auto",         "--device-memory",   "None",
            "--device-bf16", "--device-fp8", "--no-device-nvlink"};
  std::string device;
  std::string memory;
  using enum Card::Arithmetic;
  Card::Arithmetic shared = kFp8;
  bool has_nvlink = true;
  value.for_each_item([&](const FlagValue& name) {
    const Card& gpu = look_up(name);
    if (!device.empty() && device != gpu.device) value.reject("cards of one maker");
    device = gpu.device;
    shared = std::min(shared, gpu.arithmetic);
    has_nvlink &= gpu.has_nvlink;
    memory.append(memory.empty() ? "" : ",").append(gpu.memory);
  });
  return {"--device",
          device,
          "--device-memory",
          memory,
          shared >= kBF16 ? "--device-bf16" : "--no-device-bf16",
          shared == kFp8 ? "--device-fp8" : "--no-device-fp8",
          has_nvlink ? "--device-nvlink" : "--no-device-nvlink"};
}

std::vector<DeviceId> device_list(const FlagValue& value) {
  std::vector<DeviceId> devices;
  value.for_each_item([&](const FlagValue& item) {
    devices.push_back(item.text() == "cpu" ? DeviceId() : gpu_named(item, "a list of cpu, cuda:N or rocm:N"));
  });
  return devices;
}

void name_gpus(EngineOptions& options, const FlagValue& value) {
  value.for_each_item([&](const FlagValue& item) {
    const DeviceId gpu = gpu_named(item, "a list of cuda:N or rocm:N");
    if (!options.device_is_open && gpu.kind != options.device) {
      if (!options.gpus.empty()) value.reject("cards of one maker");
      throw UsageError("--devices names {}, and --device or --gpu another kind of device; leave one out",
                       excerpt(item.text()));
    }
    options.device = gpu.kind;
    options.device_is_open = false;
    options.gpus.push_back(gpu.index);
  });
}

}  // namespace tenon

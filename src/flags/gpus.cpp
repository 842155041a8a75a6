#include "flags/gpus.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>

#include "base/error.h"

namespace tenon {
namespace {

// The narrowest type that a card multiplies in, on Tenon's kernels.
enum class Arithmetic { kF16, kBF16, kFp8 };
using enum Arithmetic;

struct Gpu {
  std::string_view name;
  std::string_view device;
  std::string_view memory;
  Arithmetic arithmetic = kBF16;
};

// Capacities as PyTorch reports them, which is less than the box says. They vary by a few tenths of a GiB
// with the driver, and these are at the low end.
constexpr auto kGpus = std::to_array<Gpu>({
    {"t4", "cuda", "14.58GiB", kF16},
    {"a10g", "cuda", "21.98GiB"},
    {"l4", "cuda", "22.03GiB", kFp8},
    {"l20", "cuda", "44.52GiB", kFp8},
    {"l40s", "cuda", "44.39GiB", kFp8},
    {"a100-40gb", "cuda", "39.49GiB"},
    {"a100-80gb", "cuda", "79.15GiB"},
    {"h100", "cuda", "79.09GiB", kFp8},
    {"h200", "cuda", "139.70GiB", kFp8},
    {"rtx3090", "cuda", "23.58GiB"},
    {"rtx4090", "cuda", "23.51GiB", kFp8},
    {"mi100", "rocm", "31.98GiB"},
    {"mi300x", "rocm", "191.69GiB"},
});

// "RTX 4090", "rtx-4090" and "rtx4090" are one card.
std::string letters_and_digits(std::string_view name) {
  std::string kept;
  for (const char c : name) {
    if (c != ' ' && c != '-' && c != '_')
      kept += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return kept;
}

const Gpu& look_up(const FlagValue& name) {
  std::string known;
  for (const Gpu& gpu : kGpus) {
    if (letters_and_digits(gpu.name) == letters_and_digits(name.text())) return gpu;
    known.append(known.empty() ? "" : ", ").append(gpu.name);
  }
  name.reject("one of " + known + " (--device and --device-memory describe any other)");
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
    return {"--device", "auto", "--device-memory", "None", "--device-bf16", "--device-fp8"};
  std::string device;
  std::string memory;
  Arithmetic shared = kFp8;
  value.for_each_item([&](const FlagValue& name) {
    const Gpu& gpu = look_up(name);
    if (!device.empty() && device != gpu.device) value.reject("cards of one maker");
    device = gpu.device;
    shared = std::min(shared, gpu.arithmetic);
    memory.append(memory.empty() ? "" : ",").append(gpu.memory);
  });
  return {"--device",
          device,
          "--device-memory",
          memory,
          shared >= kBF16 ? "--device-bf16" : "--no-device-bf16",
          shared == kFp8 ? "--device-fp8" : "--no-device-fp8"};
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

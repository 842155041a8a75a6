#include "frontend/flags_gpus.h"

#include <array>
#include <cctype>
#include <string_view>

namespace tenon {
namespace {

struct Gpu {
  std::string_view name;
  std::string_view device;
  std::string_view memory;
};

// Capacities as PyTorch reports them, which is less than the box says. They vary by a few tenths of a GiB
// with the driver, and these are at the low end.
constexpr auto kGpus = std::to_array<Gpu>({
    {"t4", "cuda", "14.58GiB"},
    {"a10g", "cuda", "21.98GiB"},
    {"l4", "cuda", "22.03GiB"},
    {"l20", "cuda", "44.52GiB"},
    {"l40s", "cuda", "44.39GiB"},
    {"a100-40gb", "cuda", "39.49GiB"},
    {"a100-80gb", "cuda", "79.15GiB"},
    {"h100", "cuda", "79.09GiB"},
    {"h200", "cuda", "139.70GiB"},
    {"rtx3090", "cuda", "23.58GiB"},
    {"rtx4090", "cuda", "23.51GiB"},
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

}  // namespace

std::vector<std::string> expand_gpu(const FlagValue& value) {
  if (value.is_none()) return {"--device", "auto", "--device-memory", "None"};
  std::string device;
  std::string memory;
  value.for_each_item([&](const FlagValue& name) {
    const Gpu& gpu = look_up(name);
    if (!device.empty() && device != gpu.device) value.reject("cards of one maker");
    device = gpu.device;
    memory.append(memory.empty() ? "" : ",").append(gpu.memory);
  });
  return {"--device", device, "--device-memory", memory};
}

}  // namespace tenon

#include "ranks/devices.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "backend/gpu/plugin.h"
#include "base/bytes.h"
#include "base/error.h"
#include "plan/cards.h"
#include "plan/processes.h"

namespace tenon {
namespace {

// Whether this process has been given an NVIDIA card, which can be told without a driver's help.
bool has_device_file() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    if (visible[0] == '\0' || visible[0] == '-' || std::string_view(visible) == "NoDevFiles") return false;
  }
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", ignored)) {
    const std::string name = entry.path().filename();
    if (name.size() > 6 && name.starts_with("nvidia") && name[6] >= '0' && name[6] <= '9') return true;
  }
  return false;
}

struct Machine {
  Machine() {
    try {
      runtime = gpu::find_runtime();
    } catch (const UsageError& error) {
      load_failure = error.what();
    }
    if (runtime != nullptr) gpus = runtime->device_count();
  }

  gpu::Runtime* runtime = nullptr;
  int gpus = 0;
  std::string load_failure;  // of the plug-in

  // Empty unless a GPU seems to be there and cannot be used.
  std::string trouble() const {
    if (!load_failure.empty()) return load_failure;
    if (runtime != nullptr && runtime->failure() != nullptr) return runtime->failure();
    if (gpus > 0 || !has_device_file()) return "";
    return runtime == nullptr ? why_none() : "/dev has a card, and NVIDIA's driver does not offer it";
  }
  std::string why_none() const {
    return runtime == nullptr ? "this Tenon was built without nvcc, and so has no GPU plug-in"
                              : "there is no driver, or no visible device";
  }
  Device kind() const {
    return std::string_view(runtime->vendor()) == "rocm" ? Device::kRocm : Device::kCuda;
  }
};

// Those of the decoder's ranks, and then of the encoder's.
std::vector<int> gpus_of(const EngineOptions& options) {
  std::vector<int> gpus = options.gpus;
  for (int rank = 0; options.gpus.empty() && rank < options.decoder_ranks(); ++rank)
    gpus.push_back(place_on_host(options, rank));
  for (const DeviceId device : options.mm_encoder_devices) {
    if (device.kind != Device::kCpu) gpus.push_back(device.index);
  }
  return gpus;
}

void take_gpus(const Machine& machine, EngineOptions& options, bool to_run) {
  const std::vector<int> gpus = gpus_of(options);
  if (gpus.empty()) return;
  if (const int last = std::ranges::max(gpus); to_run && last >= machine.gpus) {
    throw UsageError(
        "the ranks need GPU {}, and only {} {} visible; ask for fewer ranks, or put several on one card with "
        "--devices",
        last, machine.gpus, machine.gpus == 1 ? "is" : "are");
  }
  std::vector<gpu::DeviceFacts> cards;
  cards.reserve(gpus.size());
  // A plan may ask for more cards like those that are here.
  for (const int gpu : gpus) cards.push_back(machine.runtime->facts(gpu % machine.gpus));
  std::vector<uint64_t> sizes;
  for (const gpu::DeviceFacts& card : cards) {
    if (card.capability < gpu::kLeastCapability && machine.runtime->failure() == nullptr) {
      throw UsageError("the {} is sm_{}, and Tenon needs sm_{} or later; give --device cpu to do without it",
                       card.name, card.capability, gpu::kLeastCapability);
    }
    options.gpus_have_bf16 &= card.has_bf16;
    options.gpus_have_fp8 &= card.has_fp8;
    sizes.push_back(card.total_bytes);
  }
  gpu::check(*machine.runtime);
  options.gpus_have_nvlink |= std::ranges::all_of(cards, [](const gpu::DeviceFacts& card) {
    const Card* known = find_card(card.name);
    return known != nullptr && known->has_nvlink;
  });
  if (std::ranges::min(sizes) == std::ranges::max(sizes)) sizes.resize(1);
  if (options.device_memory.empty()) options.device_memory = sizes;
  options.device = machine.kind();
}

}  // namespace

void settle_devices(EngineOptions& options, bool to_run) {
  const bool open = std::exchange(options.device_is_open, false);
  if (!open && options.device == Device::kCpu) return;
  if (!open && !to_run && !options.device_memory.empty()) return;
  const Machine machine;
  if (const std::string trouble = machine.trouble(); !trouble.empty()) {
    throw UsageError("a GPU is visible and cannot be used: {}. Give --device cpu to do without it", trouble);
  }
  if (machine.gpus > 0) {
    // As in PyTorch, AMD's cards may be called cuda, but not the other way round.
    if (options.device == Device::kRocm && machine.kind() != Device::kRocm) {
      throw UsageError("the flags ask for rocm, and the visible GPUs are NVIDIA's; give --device cuda");
    }
    take_gpus(machine, options, to_run);
  } else if (!open && to_run) {
    throw UsageError("the flags ask for a GPU, and {}; `tenon plan` can plan for one that is not here",
                     machine.why_none());
  }
}

void require_gpus(const std::vector<DeviceId>& devices) {
  for (const DeviceId device : devices) {
    if (device.kind == Device::kCpu) continue;
    const Machine machine;
    if (const std::string trouble = machine.trouble(); !trouble.empty()) {
      throw UsageError("a GPU is visible and cannot be used: {}", trouble);
    }
    if (machine.gpus == 0) throw UsageError("the plan asks for a GPU, and {}", machine.why_none());
    if (device.index >= machine.gpus) {
      throw UsageError("the plan asks for GPU {}, and only {} can be seen", device.index, machine.gpus);
    }
  }
}

std::vector<std::string> describe_gpus() {
  const Machine machine;
  if (const std::string trouble = machine.trouble(); !trouble.empty()) return {"unusable: " + trouble};
  if (machine.gpus == 0) return {"none: " + machine.why_none()};
  std::vector<std::string> lines;
  for (int index = 0; index < machine.gpus; ++index) {
    const gpu::DeviceFacts card = machine.runtime->facts(index);
    lines.push_back(fmt::format("{}:{}, {}, {}{}, {}", machine.runtime->vendor(), index, card.name,
                                machine.kind() == Device::kCuda ? "sm_" : "gfx", card.capability,
                                format_bytes(card.total_bytes)));
  }
  return lines;
}

}  // namespace tenon

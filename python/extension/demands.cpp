#include "extension/demands.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/machine.h"
#include "flags/flags.h"

namespace tenon::python {

std::string demands_of(const std::vector<std::string>& arguments) {
  const ServeSettings settings = resolve_flags(split_arguments(arguments));
  const EngineOptions& engine = settings.serve.engine;
  const std::string_view named_device = engine.device == Device::kCpu ? "cpu" : "gpu";
  const int64_t cpu_encoders = std::ranges::count(engine.mm_encoder_devices, Device::kCpu, &DeviceId::kind);
  return fmt::format(
      R"({{"on_ray": {}, "device": "{}", "names_gpus": {}, "decoder_ranks": {}, "cpu_encoder_ranks": {},)"
      R"( "gpu_encoder_ranks": {}, "threads": {}, "cores": {}, "timeout_seconds": {}}})",
      settings.on_ray, engine.device_is_open ? "auto" : named_device, !engine.gpus.empty(),
      engine.decoder_ranks(), cpu_encoders, std::ssize(engine.mm_encoder_devices) - cpu_encoders,
      engine.threads ? std::to_string(*engine.threads) : "null", usable_cores(),
      engine.distributed_timeout_seconds);
}

}  // namespace tenon::python

#include "cli/serve_command.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/terminal.h"
#include "frontend/flags.h"
#include "frontend/model_folders.h"
#include "server/serve.h"

namespace tenon::cli {
namespace {

void refuse_gpus(const EngineOptions& engine) {
  constexpr std::string_view kReason = "Tenon has no GPU back end yet, so only `tenon plan` takes a GPU";
  if (engine.device != Device::kCpu) throw UsageError("{}; serve without --gpu and --device", kReason);
  for (const DeviceId device : engine.mm_encoder_devices) {
    if (device.kind != Device::kCpu) throw UsageError("{}; serve with --mm-encoder-devices cpu", kReason);
  }
}

void log_settings(const ServeSettings& settings) {
  log::info("Tenon {}, commit {}", version(), commit());
  log::info("Flags: {}", fmt::join(settings.resolved, " "));
  if (!settings.without_effect.empty()) {
    log::info("Tenon has nothing to do for {}", fmt::join(settings.without_effect, ", "));
  }
  for (const std::string& name : ignored_variables()) log::warning("{} is set, and Tenon ignores it", name);
}

}  // namespace

void run_serve(std::span<const std::string> arguments) {
  if (asks_for_help(arguments)) {
    print("Serve a model through the OpenAI API.\nUsage: tenon serve MODEL [FLAGS]\n\n" +
          describe_flags(arguments));
    return;
  }
  const ServeSettings settings = resolve_flags(split_arguments(arguments));
  log::configure(settings.serve.log.level, settings.serve.log.json);
  refuse_gpus(settings.serve.engine);
  log_settings(settings);
  serve(settings.serve.server, [&] { return gather_model(settings); });
}

}  // namespace tenon::cli

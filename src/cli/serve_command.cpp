#include "cli/serve_command.h"

#include "base/error.h"
#include "base/log.h"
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

}  // namespace

void run_serve(std::span<const std::string> arguments) {
  if (asks_for_help(arguments)) {
    print("Serve a model through the OpenAI API.\nUsage: tenon serve MODEL [FLAGS]\n\n" + describe_flags());
    return;
  }
  const ServeSettings settings = resolve_flags(split_arguments(arguments));
  refuse_gpus(settings.serve.engine);
  std::string without_effect;
  for (const std::string& flag : settings.without_effect) {
    without_effect += (without_effect.empty() ? "" : ", ") + flag;
  }
  if (!without_effect.empty()) log::info("Tenon has nothing to do for {}", without_effect);
  const ModelFolders found = gather_model(settings);
  serve(found.options, found.model, found.tokenizer);
}

}  // namespace tenon::cli

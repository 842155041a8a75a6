#include "cli/serve_command.h"

#include "base/error.h"
#include "base/log.h"
#include "cli/model_folder.h"
#include "cli/terminal.h"
#include "frontend/flags.h"
#include "hub/hub.h"
#include "plan/report.h"
#include "server/serve.h"

namespace tenon::cli {
namespace {

struct Folders {
  std::filesystem::path model;
  std::filesystem::path tokenizer;
};

void refuse_gpus(const EngineOptions& engine) {
  constexpr std::string_view kReason = "Tenon has no GPU back end yet, so only `tenon plan` takes a GPU";
  if (engine.device != Device::kCpu) throw UsageError("{}; serve without --gpu and --device", kReason);
  for (const DeviceId device : engine.mm_encoder_devices) {
    if (device.kind != Device::kCpu) throw UsageError("{}; serve with --mm-encoder-devices cpu", kReason);
  }
}

void require_fit(const ServeSettings& settings) {
  const PlanReport report =
      report_plan(find_configuration(settings.serve.model, settings.hub), settings.serve.engine);
  if (!report.fits) throw UsageError("{}", refusal_of(report));
}

Folders find_folders(const ServeSettings& settings) {
  const std::string& model = settings.serve.model;
  const std::string& tokenizer = settings.tokenizer.empty() ? model : settings.tokenizer;
  HubOptions tokenizer_hub = settings.hub;
  if (tokenizer != model) tokenizer_hub.revision = HubOptions().revision;
  if (!settings.tokenizer_revision.empty()) tokenizer_hub.revision = settings.tokenizer_revision;

  const bool wanted = !settings.serve.frontend.skip_tokenizer_init;
  const bool apart = wanted && (tokenizer != model || tokenizer_hub.revision != settings.hub.revision);
  const bool weights = settings.serve.engine.load_format != LoadFormat::kDummy;
  const ModelParts parts{.tokenizer = wanted && !apart, .weights = weights};
  // With nothing to download, the engine's own plan comes soon enough, and the hub is asked only once.
  if (!is_on_disk(model, parts, settings.hub)) require_fit(settings);
  Folders folders;
  // First, so that a mistake in its name shows before a long download.
  if (apart) folders.tokenizer = find_model(tokenizer, {.config = false, .weights = false}, tokenizer_hub);
  folders.model = find_model(model, parts, settings.hub);
  if (!apart) folders.tokenizer = folders.model;
  return folders;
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
  const Folders folders = find_folders(settings);
  serve(settings.serve, folders.model, folders.tokenizer);
}

}  // namespace tenon::cli

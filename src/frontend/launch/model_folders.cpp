#include "frontend/launch/model_folders.h"

#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "frontend/launch/adapter_setup.h"
#include "frontend/launch/job_launch.h"
#include "frontend/launch/media_setup.h"
#include "frontend/launch/pooling_setup.h"
#include "hub/hub.h"
#include "hub/linked_models.h"
#include "ranks/devices.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

// A model's config.json, and the models that it names.
struct Configuration {
  Configuration(const ServeSettings& settings, const fs::path& model_folder)
      : folder(model_folder),
        links(settings.serve.model, model_folder, settings.serve.engine.hf_overrides, settings.hub),
        frontend(settings.serve.frontend) {}

  // With what only the model's files can say.
  EngineOptions completed(EngineOptions options) const {
    options.linked_models = links.folders();
    options.mm_max_pixels = most_pixels_of_piece(folder, options, frontend);
    return options;
  }

  PlanReport plan(const EngineOptions& options) const { return report_plan(folder, completed(options)); }

  void require_fit(const EngineOptions& options) const {
    if (const PlanReport report = plan(options); !report.fits) throw UsageError("{}", refusal_of(report));
  }

  fs::path folder;
  LinkedModels links;
  FrontendOptions frontend;
};

bool takes_audio(const EngineOptions& options) {
  const auto limit = options.limit_mm_per_prompt.find("audio");
  return limit == options.limit_mm_per_prompt.end() || limit->second > 0;
}

HubOptions hub_of_draft(const ServeSettings& settings) {
  HubOptions hub = settings.hub;
  hub.revision = settings.serve.engine.speculation.revision;
  return hub;
}

// Of a draft model or head, it finds only the configuration.
EngineOptions on_this_machine(const ServeSettings& settings, bool to_run) {
  EngineOptions engine = settings.serve.engine;
  if (Job::current() != nullptr) engine.hosts = hosts_of_job();
  const bool may_use_a_gpu = engine.device_is_open || engine.device != Device::kCpu;
  settle_devices(engine, to_run);
  if (to_run && may_use_a_gpu) {
    for (const std::string& line : describe_gpus()) log::info("GPUs: {}", line);
  }
  if (engine.device == Device::kCpu && settings.cpu_cache_bytes) {
    engine.kv_cache_memory_bytes = settings.cpu_cache_bytes;
  }
  if (engine.speculation.names_model()) {
    engine.speculation.folder = find_configuration(engine.speculation.model, hub_of_draft(settings));
  }
  return engine;
}

ModelFolders gather_files(const ServeSettings& settings) {
  const std::string& model = settings.serve.model;
  const EngineOptions& engine = settings.serve.engine;
  const std::string& tokenizer = settings.tokenizer.empty() ? model : settings.tokenizer;
  HubOptions tokenizer_hub = settings.hub;
  if (tokenizer != model) tokenizer_hub.revision = HubOptions().revision;
  if (!settings.tokenizer_revision.empty()) tokenizer_hub.revision = settings.tokenizer_revision;

  const bool wanted = !settings.serve.frontend.skip_tokenizer_init;
  const bool apart = wanted && (tokenizer != model || tokenizer_hub.revision != settings.hub.revision);
  const ModelParts parts{.tokenizer = wanted && !apart, .weights = engine.load_format != LoadFormat::kDummy};

  std::optional<Configuration> configuration;
  // With nothing to download, the engine's own plan comes soon enough, and the hub is asked only once.
  if (engine.speculation.names_model() || !is_on_disk(model, parts, settings.hub)) {
    configuration.emplace(settings, find_configuration(model, settings.hub)).require_fit(engine);
  }
  ModelFolders found{.options = settings.serve};
  found.options.engine = engine;
  // First, so that a mistake in its name shows before a long download.
  if (apart) found.tokenizer = find_model(tokenizer, {.config = false, .weights = false}, tokenizer_hub);
  if (engine.speculation.names_model()) {
    found.options.engine.speculation.folder = find_model(
        engine.speculation.model, {.tokenizer = false, .weights = parts.weights}, hub_of_draft(settings));
  }
  found.model = find_model(model, parts, settings.hub);
  if (!apart) found.tokenizer = found.model;

  if (!configuration || configuration->folder != found.model) configuration.emplace(settings, found.model);
  if (parts.weights) {
    configuration->links.fetch_weights(takes_audio(engine), [&] { configuration->require_fit(engine); });
  }
  found.options.engine = configuration->completed(found.options.engine);
  require_pooling_files(settings, found.model, found.options.engine);
  found.options.engine.pooling.label_tokens = find_label_tokens(found);
  if (Job* job = Job::current()) send_configuration(*job, settings, found);
  return found;
}

ServeSettings settled(ServeSettings settings, bool to_run) {
  settings.serve.engine = on_this_machine(settings, to_run);
  return settings;
}

}  // namespace

ModelFolders gather_model(const ServeSettings& settings) {
  ModelFolders found;
  with_base_model(settled(settings, true), true,
                  [&](const ServeSettings& whole) { found = gather_files(whole); });
  return found;
}

PlanReport plan_model(const ServeSettings& settings) {
  PlanReport report;
  with_base_model(settled(settings, false), false, [&](const ServeSettings& whole) {
    const Configuration configuration(whole, find_configuration(whole.serve.model, whole.hub));
    require_pooling_files(whole, configuration.folder, configuration.completed(whole.serve.engine));
    report = configuration.plan(whole.serve.engine);
  });
  return report;
}

}  // namespace tenon

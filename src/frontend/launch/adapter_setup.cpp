#include "frontend/launch/adapter_setup.h"

#include <algorithm>
#include "base/log.h"
#include "hub/adapters.h"
#include "hub/model_files.h"
#include "models/sentence_transformers.h"
#include "text/template/model_files.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

void find_modules(ServeSettings& settings) {
  HubOptions hub = settings.hub;
  hub.revision = HubOptions().revision;
  for (LoraModule& module : settings.serve.frontend.adapters.modules) {
    try {
      module.folder = find_adapter(module.path, hub);
    } catch (const ModelError& error) {
      throw ModelError("--lora-modules {}: {}", module.name, error.what());
    }
  }
}

// Training may have added tokens or changed the template, and then saves them beside the adapter.
void take_text_files(const fs::path& folder, ServeSettings& settings) {
  if (hub::is_file(folder / hub::kTokenizerFile)) {
    settings.tokenizer = folder;
    return;
  }
  std::optional<std::string>& chosen = settings.serve.frontend.chat_template;
  const auto templates = jinja::read_templates(folder);
  if (!chosen && templates.contains("default")) chosen = templates.at("default").text;
}

// sentence-transformers saves its modules beside an adapter, and they need not be the base's.
void take_pooling(const std::string& adapter, const fs::path& folder, ServeOptions& serve) {
  const SentenceSettings files = read_sentence_settings(folder);
  if (!files.modules) return;
  if (files.modules->gives_scores || !files.modules->pooler.layers.empty()) {
    throw ModelError(
        "the adapter {} has modules of its own after the pooling, and Tenon applies only its LoRA matrices. "
        "Merge it into its base, or use the base's modules: tenon serve BASE --lora-modules NAME={}",
        adapter, adapter);
  }
  PoolingOptions& pooling = serve.engine.pooling;
  if (pooling.runner == PoolingOptions::Runner::kGenerate ||
      pooling.convert == PoolingOptions::Convert::kClassify)
    return;
  pooling.convert = PoolingOptions::Convert::kEmbed;
  pooling.method = pooling.method.value_or(files.modules->pooler.method);
  PoolerOptions& pooler = serve.frontend.pooler;
  pooler.normalizes = pooler.normalizes.value_or(files.modules->normalizes);
  if (!pooler.dimensions) pooler.dimensions = files.dimensions;
  if (!serve.engine.max_model_len) serve.engine.max_model_len = files.max_length;
}

void put_base_in_place(ServeSettings& settings, bool to_run) {
  ServeOptions& serve = settings.serve;
  const std::string adapter = serve.model;
  const bool wants_text = to_run && settings.tokenizer.empty() && !serve.frontend.skip_tokenizer_init;
  const fs::path folder = find_adapter(adapter, settings.hub, {.tokenizer = wants_text, .weights = to_run});
  const BaseOfAdapter base = read_adapter_base(adapter, folder);
  if (to_run) log::info("{} is a LoRA adapter of rank {} for {}", adapter, base.rank, base.model);
  if (wants_text) take_text_files(folder, settings);
  take_pooling(adapter, folder, serve);

  std::vector<std::string>& names = serve.frontend.served_model_names;
  if (names.empty()) names = {adapter};
  serve.frontend.adapters.as_model = {names.front(), adapter, base.model, folder};
  serve.model = base.model;
  settings.hub.revision = base.revision;
  serve.engine.lora.enabled = true;
  serve.engine.lora.max_lora_rank = std::max(serve.engine.lora.max_lora_rank, base.rank);
}

}  // namespace

void with_base_model(ServeSettings settings, bool to_run,
                     const std::function<void(const ServeSettings&)>& use) {
  AdapterOptions& adapters = settings.serve.frontend.adapters;
  adapters.download_dir = settings.hub.download_dir;
  adapters.hf_token = settings.hub.token;
  if (!adapters.modules.empty()) settings.serve.engine.lora.enabled = true;
  if (to_run) find_modules(settings);
  try {
    return use(settings);
  } catch (const IsAdapter& error) {
    if (error.name() != settings.serve.model) throw;
  }
  const std::string adapter = settings.serve.model;
  put_base_in_place(settings, to_run);
  try {
    use(settings);
  } catch (const ModelError& error) {
    throw ModelError("the base of the adapter {}: {}", adapter, error.what());
  }
}

}  // namespace tenon

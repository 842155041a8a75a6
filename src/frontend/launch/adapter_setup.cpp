#include "frontend/launch/adapter_setup.h"

#include <algorithm>
#include "base/log.h"
#include "hub/adapters.h"
#include "hub/model_files.h"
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

void put_base_in_place(ServeSettings& settings, bool to_run) {
  ServeOptions& serve = settings.serve;
  const std::string adapter = serve.model;
  const bool wants_text = to_run && settings.tokenizer.empty() && !serve.frontend.skip_tokenizer_init;
  const fs::path folder = find_adapter(adapter, settings.hub, {.tokenizer = wants_text, .weights = to_run});
  const BaseOfAdapter base = read_adapter_base(adapter, folder);
  if (to_run) log::info("{} is a LoRA adapter of rank {} for {}", adapter, base.rank, base.model);
  if (wants_text) take_text_files(folder, settings);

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

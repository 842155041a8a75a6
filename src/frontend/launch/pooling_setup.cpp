#include "frontend/launch/pooling_setup.h"

#include "base/error.h"
#include "checkpoint/config.h"
#include "hub/hub.h"
#include "models/sentence_transformers.h"
#include "models/with_pooling.h"
#include "ranks/load/open_weights.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {

void require_pooling_files(const ServeSettings& settings, const std::filesystem::path& folder,
                           const EngineOptions& engine) {
  const std::string& model = settings.serve.model;
  if (const auto& adapter = settings.serve.frontend.adapters.as_model;
      adapter && has_sentence_pooling(adapter->folder)) {
    if (const auto modules = read_sentence_settings(folder).modules;
        modules && !modules->pooler.layers.empty())
      throw ModelError(
          "its modules.json has dense layers, and the adapter's has none; merge the adapter into it");
  }
  if (!may_lack_modules(model, folder, settings.hub)) return;
  const std::optional<Pooling> pooling = open_model(folder, engine).pooling;
  if (!pooling || pooling->output != Pooling::Output::kEmbedding) return;
  HubOptions hub = settings.hub;
  hub.revision = folder.filename();
  find_model(model, {.tokenizer = false, .weights = false}, hub);
  if (!may_lack_modules(model, folder, hub)) return;
  throw ModelError(
      "the cache does not show whether {} has a modules.json, which would say how it pools. Start once "
      "where the hub can be reached, or name the folder {} to use it as it is",
      model, folder.string());
}

std::vector<TokenId> find_label_tokens(const ModelFolders& found) {
  const EngineOptions& engine = found.options.engine;
  const std::vector<std::string> labels =
      label_tokens_of(Config::read(found.model, engine.hf_overrides, engine.linked_models));
  if (labels.empty()) return {};
  if (found.options.frontend.skip_tokenizer_init) {
    throw UsageError("classifier_from_token needs the tokenizer; leave --skip-tokenizer-init out");
  }
  const Tokenizer tokenizer(found.tokenizer);
  std::vector<TokenId> ids;
  for (const std::string& label : labels) {
    const std::optional<TokenId> id = tokenizer.token_id(label);
    if (!id)
      throw ModelError("classifier_from_token has \"{:.100}\", which is not a token of the vocabulary",
                       label);
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace tenon

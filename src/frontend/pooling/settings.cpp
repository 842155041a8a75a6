#include "frontend/pooling/settings.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/log.h"
#include "checkpoint/config.h"
#include "models/with_pooling.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

// The model's chat template is for plain texts and pairs only if sentence-transformers saved it as that.
std::optional<PromptTemplate> saved_template(const fs::path& model_folder, const fs::path& tokenizer_folder,
                                             const std::optional<ChatTemplate>& chat_template) {
  const fs::path file = model_folder / "sentence_bert_config.json";
  if (!fs::exists(file)) return std::nullopt;
  const Config saved = Config::read_other(file);
  if (!saved.part("modality_config").has("message")) return std::nullopt;
  const Config arguments = saved.part("processing_kwargs").part("chat_template");
  const std::string name = arguments.text("chat_template", "default");
  const std::optional<ChatTemplate> source =
      name == "default" ? chat_template : ChatTemplate::load(tokenizer_folder, name);
  if (!source)
    throw ModelError("{} asks for a chat template, and the model has none; give one with --chat-template",
                     file.string());
  Json variables = arguments.json();
  variables.erase("chat_template");
  return PromptTemplate{*source, variables.dump(), false};
}

PoolingTask usual_task(const Pooling& model, const PoolerOptions& pooler) {
  using enum PoolingTask;
  const bool per_token = pooler.per_token || model.per_token;
  if (pooler.task) return *pooler.task;
  if (model.output == Pooling::Output::kEmbedding) return per_token ? kTokenEmbed : kEmbed;
  return per_token ? kTokenClassify : kClassify;
}

void check(const PoolingSettings& settings, const PoolerOptions& pooler) {
  if (const std::string why = settings.objection_to(settings.usual_task); !why.empty()) {
    throw UsageError("--pooler-config.task is {}. {}", name_of(settings.usual_task), why);
  }
  if (const std::string why = pooler.dimensions ? settings.objection_to_dimensions(*pooler.dimensions) : "";
      !why.empty()) {
    throw UsageError("--pooler-config.dimensions {}", why);
  }
  if (embeds(settings.usual_task) && (pooler.logit_mean != 0 || pooler.logit_sigma != 1)) {
    throw UsageError(
        "--pooler-config has logit_mean or logit_sigma, and this model gives embeddings, not logits");
  }
}

}  // namespace

std::string PoolingSettings::objection_to(PoolingTask task) const {
  const bool gives_embeddings = model.output == Pooling::Output::kEmbedding;
  if (embeds(task) && !gives_embeddings)
    return "This model gives scores of classes, not embeddings. To embed with it, start it with --convert "
           "embed";
  if (!embeds(task) && gives_embeddings)
    return "This model gives embeddings, not classes. If it has a classifier, start it with --convert "
           "classify";
  if (model.per_token && !is_per_token(task))
    return "This model classifies each token: use the task token_classify, of /pooling or LLM.encode";
  return "";
}

std::string PoolingSettings::objection_to_dimensions(int count) const {
  if (model.output != Pooling::Output::kEmbedding)
    return "applies only to embeddings, and this model gives scores of classes";
  if (count < 1 || count > model.width)
    return fmt::format("must be from 1 to {}, and is {}", model.width, count);
  if (count == model.width) return "";
  if (!model.is_matryoshka) {
    return fmt::format(
        "is {}, and this model does not say that it was trained for Matryoshka embeddings, which can be cut "
        "short. "
        R"(Leave it out to get all {}, or start the model with --hf-overrides '{{"is_matryoshka": true}}')",
        count, model.width);
  }
  const std::vector<int>& sizes = model.matryoshka_dimensions;
  if (sizes.empty() || std::ranges::count(sizes, count) > 0) return "";
  return fmt::format("must be one of this model's Matryoshka dimensions ({}), and is {}",
                     fmt::join(sizes, ", "), count);
}

std::optional<PoolingSettings> load_pooling_settings(const std::optional<Pooling>& model,
                                                     const fs::path& model_folder,
                                                     const fs::path& tokenizer_folder,
                                                     const EngineOptions& engine,
                                                     const FrontendOptions& options,
                                                     const std::optional<ChatTemplate>& chat_template) {
  const PoolerOptions& pooler = options.pooler;
  if (!model) {
    if (pooler == PoolerOptions() && !engine.pooling.method) return std::nullopt;
    throw UsageError(
        "--pooler-config applies only to a model that pools; add --runner pooling, or leave it out");
  }
  const bool gives_embeddings = model->output == Pooling::Output::kEmbedding;
  PoolingSettings settings{
      .model = *model,
      .usual_task = usual_task(*model, pooler),
      .activates = (gives_embeddings ? pooler.normalizes : pooler.activates).value_or(model->activates),
      .dimensions = pooler.dimensions ? pooler.dimensions : model->default_dimensions,
      .logit_mean = pooler.logit_mean,
      .logit_sigma = pooler.logit_sigma};
  check(settings, pooler);
  if (const fs::path file = tokenizer_folder / "tokenizer_config.json"; fs::exists(file))
    settings.cuts_start = Config::read_other(file).text("truncation_side", "right") == "left";
  if (options.skip_tokenizer_init) return settings;
  settings.prompt_template = !gives_embeddings && options.chat_template && chat_template
                                 ? PromptTemplate{*chat_template}
                                 : saved_template(model_folder, tokenizer_folder, chat_template);
  if (gives_embeddings) return settings;

  const Config config = Config::read(model_folder, engine.hf_overrides, engine.linked_models);
  settings.concatenates_pairs =
      !config.flag("use_pad_token", config.flag("use_sep_token", label_tokens_of(config).empty()));
  if (!settings.prompt_template && config.flag("is_original_qwen3_reranker", false)) {
    log::warning(
        "This reranker was trained on a prompt. Without --chat-template, queries and documents must hold it "
        "themselves");
  }
  return settings;
}

}  // namespace tenon

#include "models/with_pooling.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include "base/error.h"
#include "base/json_field.h"
#include "models/sentence_transformers.h"

namespace tenon {
namespace {

using Convert = PoolingOptions::Convert;
using Runner = PoolingOptions::Runner;

constexpr int kMostLabels = 1 << 16;

bool classifies(const Model& model) { return model.architecture.ends_with("Classification"); }

bool only_pools(const Model& model) {
  const std::string& name = model.architecture;
  const bool has_no_head = name.ends_with("Model") && !name.ends_with("LMHeadModel") && !model.encoder;
  return model.text_encoder || has_no_head || classifies(model);
}

bool wants_pooling(const Model& model, const Config& config, const std::filesystem::path& folder,
                   const PoolingOptions& options) {
  const bool converts = options.convert == Convert::kEmbed || options.convert == Convert::kClassify;
  if (options.runner != Runner::kGenerate) {
    return options.runner == Runner::kPooling || converts || only_pools(model) ||
           has_sentence_pooling(folder) || !label_tokens_of(config).empty();
  }
  if (model.text_encoder || classifies(model))
    throw UsageError("--runner is generate, and a {} only pools; leave the flag out", model.architecture);
  if (converts) throw UsageError("--convert makes a model pool, and --runner is generate; leave one out");
  return false;
}

std::vector<std::string> read_labels(const Config& config) {
  const Config names = config.part("id2label");
  const int count =
      names.json().empty() ? config.count("num_labels", 2) : static_cast<int>(names.json().size());
  if (count > kMostLabels)
    config.reject(names.json().empty() ? "num_labels" : "id2label",
                  fmt::format("at most {} labels are supported", kMostLabels));
  std::vector<std::string> labels(count);
  for (int label = 0; label < count; ++label) labels[label] = fmt::format("LABEL_{}", label);
  for (const auto& [key, name] : names.json().items()) {
    int label = -1;
    const bool is_number =
        std::from_chars(key.data(), key.data() + key.size(), label).ptr == key.data() + key.size();
    if (!is_number || label < 0 || label >= count || !name.is_string())
      config.reject("id2label", fmt::format("it must name each label from 0 to {}", count - 1));
    labels[label] = name.get<std::string>();
  }
  return labels;
}

// As vLLM does, it goes by the loss that the model was trained with, and then by what CrossEncoder saved.
Pooling::Activation read_score_activation(const Config& config, const std::string& saved, size_t labels) {
  using enum Pooling::Activation;
  const Pooling::Activation usual = labels == 1 ? kSigmoid : kSoftmax;
  const std::string name =
      !saved.empty() ? saved
                     : config.part("sentence_transformers")
                           .text("activation_fn", config.text("sbert_ce_default_activation_function", ""));
  const std::string problem = config.text("problem_type", "");
  if (problem == "single_label_classification") return usual;
  if (problem == "multi_label_classification") return kSigmoid;
  if (problem == "regression" || name.ends_with(".Identity")) return kIdentity;
  if (name.empty()) return usual;
  if (name.ends_with(".Sigmoid")) return kSigmoid;
  if (name.ends_with(".Softmax")) return kSoftmax;
  throw ModelError(
      "the model's files ask for {} after its scores, and Tenon has Identity, Sigmoid and Softmax", name);
}

// A decoder whose scores are the logits of some tokens, as Qwen3-Reranker's are.
Pooler read_label_tokens(const Config& config, const PoolingOptions& options, Pooling& pooling) {
  pooling.labels = label_tokens_of(config);
  const bool is_reranker = config.flag("is_original_qwen3_reranker", false);
  const std::string method = config.text("method", is_reranker ? "from_2_way_softmax" : "");
  if (method != "from_2_way_softmax" && method != "no_post_processing")
    config.reject("method", "classifier_from_token needs from_2_way_softmax or no_post_processing");
  pooling.subtracts_first_label = method == "from_2_way_softmax";
  if (pooling.subtracts_first_label && pooling.labels.size() != 2)
    config.reject("classifier_from_token",
                  "from_2_way_softmax takes two tokens: the false one, and then the true one");
  Pooler pooler{.label_tokens = options.label_tokens};
  pooling.lacks_label_tokens = pooler.label_tokens.size() != pooling.labels.size();
  pooler.label_tokens.resize(pooling.labels.size());
  if (pooling.subtracts_first_label) pooling.labels.erase(pooling.labels.begin());
  return pooler;
}

Pooler read_classifier(const Model& model, const Config& config, const PoolingOptions& options,
                       Pooling& pooling) {
  if (pooling.is_decoder && !label_tokens_of(config).empty())
    return read_label_tokens(config, options, pooling);
  pooling.labels = read_labels(config);
  pooling.per_token = model.architecture.ends_with("ForTokenClassification");
  const auto labels = static_cast<int>(pooling.labels.size());
  if (const std::optional<TextEncoder>& encoder = model.text_encoder; encoder && encoder->classifier)
    return (pooling.per_token ? encoder->token_classifier : encoder->classifier)(labels);
  const bool is_gpt2 = model.architecture.starts_with("GPT2");
  return {PoolMethod::kLast,
          {{.name = pooling.per_token && is_gpt2 ? "classifier" : "score",
            .outputs = labels,
            .bias = pooling.per_token && config.flag("token_classification_bias", true)}}};
}

Pooler pooler_of_modules(const SentenceModules& modules, Model& model, Pooling& pooling) {
  const Pooler& pooler = modules.pooler;
  model.module_folders = modules.folders;
  if (modules.gives_scores) {
    pooling.subtracts_first_label = pooler.label_tokens.size() == 2;
    const int labels = pooler.layers.empty() ? 1 : pooler.layers.back().outputs;
    for (int label = 0; label < std::min(labels, kMostLabels); ++label)
      pooling.labels.push_back(fmt::format("LABEL_{}", label));
  } else {
    pooling.activates = modules.normalizes;
  }
  return pooler;
}

Pooler choose_pooler(Model& model, const Config& config, const SentenceSettings& files,
                     const PoolingOptions& options, Pooling& pooling) {
  const bool usually_scores =
      classifies(model) || !label_tokens_of(config).empty() || (files.modules && files.modules->gives_scores);
  const bool scores =
      options.convert == Convert::kClassify || (usually_scores && options.convert != Convert::kEmbed);
  pooling.output = scores ? Pooling::Output::kClasses : Pooling::Output::kEmbedding;
  if (files.modules && files.modules->gives_scores == scores)
    return pooler_of_modules(*files.modules, model, pooling);
  if (scores) return read_classifier(model, config, options, pooling);
  return {pooling.is_decoder ? PoolMethod::kLast : PoolMethod::kFirst};
}

void check_label_tokens(const Pooler& pooler, const Model& model) {
  if (!pooler.label_tokens.empty() && model.text_encoder)
    throw ModelError("modules.json scores with the logits of tokens, and a {} has none", model.architecture);
  for (const TokenId token : pooler.label_tokens) {
    if (token >= model.vocab_size)
      throw ModelError("the model's scores are the logits of token {}, and its vocabulary has {}", token,
                       model.vocab_size);
  }
}

void read_dimensions(const Config& config, const SentenceSettings& files, Pooling& pooling) {
  if (config.has("matryoshka_dimensions"))
    pooling.matryoshka_dimensions = config.indices("matryoshka_dimensions", 1 << 24);
  pooling.default_dimensions = files.dimensions;
  pooling.is_matryoshka =
      config.flag("is_matryoshka", false) || !pooling.matryoshka_dimensions.empty() || files.dimensions;
}

}  // namespace

std::vector<std::string> label_tokens_of(const Config& config) {
  return config.texts("classifier_from_token");
}

Model with_pooling(Model model, const Config& config, const std::filesystem::path& folder,
                   const PoolingOptions& options) {
  if (!wants_pooling(model, config, folder, options)) return model;
  if (model.task == Task::kTranscribe)
    throw UsageError("Whisper does not pool; leave --runner and --convert out");
  const SentenceSettings files = read_sentence_settings(folder);
  const TextEncoder encoder = model.text_encoder.value_or(TextEncoder());
  Pooling pooling{.is_decoder = !model.text_encoder,

                  .has_second_segment = encoder.segments > 1,
                  .padding_token = encoder.padding_token};
  Pooler pooler = choose_pooler(model, config, files, options, pooling);
  check_label_tokens(pooler, model);
  pooling.method = pooler.method = options.method.value_or(pooler.method);
  pooling.takes_whole_texts = model.text_encoder || pooler.method != PoolMethod::kLast;
  if (pooling.output == Pooling::Output::kClasses) {
    pooling.activation = read_score_activation(config, files.activation, pooling.labels.size());
  } else {
    read_dimensions(config, files, pooling);
  }
  if (!files.default_prompt.empty()) {
    pooling.notes.push_back(
        fmt::format("sentence-transformers puts {} before each text by default. Tenon, like vLLM, takes "
                    "texts as they come.",
                    abridged(files.default_prompt, 200)));
  }

  if (files.max_length && *files.max_length < model.max_length) model.usual_length = files.max_length;
  model.task = Task::kPool;
  model.pooling = std::move(pooling);
  model.unused.emplace_back("score.");
  model.forward = [forward = std::move(model.forward), pooler = std::move(pooler)](const Scope& root) {
    root.recording().pooler = &pooler;
    return forward(root);
  };
  return model;
}

}  // namespace tenon

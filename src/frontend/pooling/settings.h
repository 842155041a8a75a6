#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include "flags/options.h"
#include "models/pooling.h"
#include "text/template/chat_template.h"

namespace tenon {

// How a model that was trained on a prompt has its texts written into one.
struct PromptTemplate {
  ChatTemplate source;
  std::string variables = "{}";  // a JSON object, which a request's own are merged over
  bool adds_special_tokens = true;
};

// What the model's files and the flags say about requests that pool.
struct PoolingSettings {
  // Why the model cannot do `task`, with the way out. Empty if it can.
  std::string objection_to(PoolingTask task) const;
  // The same for embeddings of this size.
  std::string objection_to_dimensions(int count) const;

  Pooling model;
  PoolingTask usual_task = PoolingTask::kEmbed;
  bool activates = true;
  std::optional<int> dimensions;
  double logit_mean = 0;
  double logit_sigma = 1;
  std::optional<PromptTemplate> prompt_template;  // for each text to embed, or for each pair to score
  bool concatenates_pairs = false;                // as text, where there is no template
  bool cuts_start = false;                        // unless a request names the side
};

// Empty unless the model pools. `chat_template` is the front end's. Throws ModelError or UsageError.
std::optional<PoolingSettings> load_pooling_settings(const std::optional<Pooling>& model,
                                                     const std::filesystem::path& model_folder,
                                                     const std::filesystem::path& tokenizer_folder,
                                                     const EngineOptions& engine,
                                                     const FrontendOptions& options,
                                                     const std::optional<ChatTemplate>& chat_template);

}  // namespace tenon

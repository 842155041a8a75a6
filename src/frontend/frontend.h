#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "engine/engine.h"
#include "flags/options.h"
#include "frontend/defaults.h"
#include "frontend/host_pool.h"
#include "frontend/pooling/settings.h"
#include "frontend/prompt/control_tokens.h"
#include "frontend/served_models.h"
#include "frontend/sleep_control.h"
#include "frontend/telemetry/metrics.h"
#include "grammar/compiler.h"
#include "media/fetch.h"
#include "media/processor.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon {

// An engine together with what turns text into its ids and back. Any number of threads may share one.
class Frontend {
 public:
  // Throws ModelError or UsageError.
  Frontend(const std::filesystem::path& model_folder, const std::filesystem::path& tokenizer_folder,
           const EngineOptions& engine_options, FrontendOptions options, EngineHooks hooks = {});
  ~Frontend();
  Frontend(const Frontend&) = delete;
  Frontend& operator=(const Frontend&) = delete;

  Engine& engine() const { return *engine_; }
  Task task() const { return engine_->limits().task; }
  HostPool& pool() const { return pool_; }
  Metrics& metrics() const { return *metrics_; }
  ServedModels& models() const { return *models_; }
  SleepControl& sleep_control() const { return *sleep_control_; }
  // Null unless traces are sent.
  Tracer* tracer() const { return tracer_.get(); }
  // The first served name, or else the folder.
  std::string model_name() const;
  const std::filesystem::path& model_folder() const { return model_folder_; }
  int block_size() const { return block_size_; }
  const FrontendOptions& options() const { return options_; }
  const GenerationDefaults& defaults() const { return defaults_; }
  bool has_chat_template() const { return chat_template_.has_value(); }

  // There are none under --trust-request-special-tokens.
  const ControlTokens& control_tokens() const { return control_tokens_; }
  // The text of the tokenizer's bos_token, for a model that takes media. It may be empty.
  const std::string& start_token() const { return start_token_; }

  // Under --mm-processor-kwargs and --media-io-kwargs. A text model has neither of these.
  const std::optional<MediaProcessor>& media_processor() const { return media_processor_; }
  Fetcher& fetcher() const { return *fetcher_; }

  // Null under --skip-tokenizer-init.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }

  // These throw a RequestError that blames `field` when the model lacks what is asked for.
  const Tokenizer& tokenizer_for(std::string_view field) const;
  const ChatTemplate& chat_template_for(std::string_view field) const;
  grammar::Compiler& grammars_for(std::string_view field) const;
  const PoolingSettings& pooling_for(std::string_view field) const;

 private:
  void prepare_for_media(const std::filesystem::path& tokenizer_folder);

  std::filesystem::path model_folder_;
  FrontendOptions options_;
  GenerationDefaults defaults_;
  mutable HostPool pool_;
  int block_size_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  ControlTokens control_tokens_;
  std::optional<PoolingSettings> pooling_;
  std::string start_token_;
  std::optional<MediaProcessor> media_processor_;
  std::unique_ptr<Fetcher> fetcher_;
  std::unique_ptr<grammar::Compiler> grammars_;
  std::unique_ptr<Tracer> tracer_;
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<Engine> engine_;  // after those, since its thread uses them until it stops
  std::unique_ptr<ServedModels> models_;
  std::unique_ptr<SleepControl> sleep_control_;
};

}  // namespace tenon

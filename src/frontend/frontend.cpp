#include "frontend/frontend.h"

#include <algorithm>
#include <future>
#include <iterator>

#include "engine/check_request.h"

#include "frontend/launch/media_setup.h"
#include "frontend/parser_choice.h"
#include "frontend/prompt/conversation.h"
#include "frontend/prompt/placeholders.h"
#include "frontend/telemetry/trace.h"

#include "text/template/model_files.h"

namespace tenon {
namespace {

// A bad default would otherwise be blamed on every request that leaves the field out.
void check_defaults(const GenerationDefaults& defaults, EngineLimits limits) {
  limits.task = Task::kGenerate;  // or the lack of audio is refused
  try {
    check_request({.prompt = {0}, .params = defaults.sampling}, limits);
  } catch (const RequestError& error) {
    if (error.field() == "prompt") return;
    throw UsageError("the default for {}. Set another with --override-generation-config", error.what());
  }
}

}  // namespace

Frontend::Frontend(const std::filesystem::path& model_folder, const std::filesystem::path& tokenizer_folder,
                   const EngineOptions& engine_options, FrontendOptions options, EngineHooks hooks)
    : model_folder_(model_folder),
      options_(std::move(options)),
      defaults_(load_generation_defaults(model_folder, options_, engine_options)),
      pool_(engine_options.host_pool_bytes),
      block_size_(engine_options.block_size),
      tracer_(Tracer::open(options_.otlp_traces_endpoint)) {
  check_parser_options(options_);
  check_default_template_arguments(options_);
  // Reading a vocabulary takes about as long as packing a small model's weights.
  auto text = std::async(std::launch::async, [&] {
    if (options_.skip_tokenizer_init) return;
    tokenizer_ = std::make_unique<const Tokenizer>(tokenizer_folder);
    chat_template_ = ChatTemplate::load(tokenizer_folder, options_.chat_template);
    if (chat_template_) chat_template_ = chat_template_->with_content_parts(options_.content_as_parts);
  });
  hooks.on_step = [this, also = std::move(hooks.on_step)](int tokens) {
    metrics_->count_step(tokens);
    if (also) also(tokens);
  };
  engine_ = std::make_unique<Engine>(model_folder, engine_options, hooks);
  // A recording is most of what its transcription holds, first as input and then as work.
  if (task() == Task::kTranscribe) pool_.set_input_capacity(engine_options.host_pool_bytes / 16 * 7);
  metrics_ = std::make_unique<Metrics>(model_name(), engine_options, *engine_, pool_, tracer_.get());
  const std::vector<std::string>& names = options_.served_model_names;
  models_ = std::make_unique<ServedModels>(*engine_, names.empty() ? std::vector{model_name()} : names,
                                           options_.adapters);
  text.get();
  if (tokenizer_) choose_parsers(options_, *tokenizer_, chat_template_);
  pooling_ = load_pooling_settings(engine_->limits().pooling, model_folder, tokenizer_folder, engine_options,
                                   options_, chat_template_);
  if (!pooling_) check_defaults(defaults_, engine_->limits());
  sleep_control_ = std::make_unique<SleepControl>(*engine_);
  prepare_for_media(tokenizer_folder);
  if (tokenizer_ && !options_.trust_request_special_tokens) {
    control_tokens_ = ControlTokens(*tokenizer_, chat_template_, placeholders_of(*this).spellings);
  }
  if (tokenizer_ && !pooling_)
    grammars_ = std::make_unique<grammar::Compiler>(*tokenizer_, engine_->limits().vocab_size);

  std::vector<TokenId>& eos = defaults_.eos_token_ids;
  if (tokenizer_) std::ranges::copy(tokenizer_->end_token_ids(), std::back_inserter(eos));
  if (const auto end = tokenizer_ ? end_of_call(options_, *tokenizer_) : std::nullopt) eos.push_back(*end);
  // An id that the model cannot produce ends nothing, and would get every request refused.
  std::erase_if(eos, [&](TokenId id) { return id < 0 || id >= engine_->limits().vocab_size; });
}

Frontend::~Frontend() = default;

std::string Frontend::model_name() const {
  return options_.served_model_names.empty() ? model_folder_.string() : options_.served_model_names.front();
}

void Frontend::prepare_for_media(const std::filesystem::path& tokenizer_folder) {
  media_processor_ = open_processor(model_folder_, engine_->limits().media, options_);
  if (!media_processor_) return;
  if (tokenizer_) start_token_ = jinja::read_special_tokens(tokenizer_folder)["bos_token"];

  if (std::filesystem::path& root = options_.allowed_local_media_path; !root.empty()) {
    std::error_code error;
    root = std::filesystem::canonical(root, error);
    if (error) throw UsageError("--allowed-local-media-path cannot be used: {}", error.message());
  }
  fetcher_ = std::make_unique<Fetcher>(FetchRules{options_.allowed_media_domains,
                                                  std::chrono::seconds(options_.media_fetch_timeout_seconds),
                                                  options_.max_media_bytes});
}

const Tokenizer& Frontend::tokenizer_for(std::string_view field) const {
  if (tokenizer_) return *tokenizer_;
  throw RequestError(std::string(field),
                     "{} needs a tokenizer, and --skip-tokenizer-init is set: only token ids can be used",
                     field);
}

grammar::Compiler& Frontend::grammars_for(std::string_view field) const {
  tokenizer_for(field);
  return *grammars_;
}

const PoolingSettings& Frontend::pooling_for(std::string_view field) const {
  if (pooling_) return *pooling_;
  throw RequestError(std::string(field), "This model {}, and gives no embeddings, scores or classes{}",
                     task() == Task::kGenerate ? "generates text" : "turns speech into text",
                     task() == Task::kGenerate ? ". To pool with it, start it with --runner pooling" : "");
}

const ChatTemplate& Frontend::chat_template_for(std::string_view field) const {
  tokenizer_for(field);
  if (chat_template_) return *chat_template_;
  throw RequestError(std::string(field),
                     "{} needs a chat template, and this model has none. Send a prompt to be completed "
                     "instead, or give a template with --chat-template",
                     field);
}

}  // namespace tenon

#include "extension/session.h"

#include <malloc.h>
#include <unistd.h>

#include "base/log.h"
#include "extension/job.h"

namespace tenon::python {

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Session::Use::Use(Session& session) {
  if (session.is_forked()) {
    throw EngineError(
        "this engine was loaded before a fork, and its threads exist only in the parent process. Create the "
        "engine in the process that uses it, or start processes with multiprocessing's \"spawn\" method");
  }
  if (!session.closing_) lock_ = std::shared_lock(session.lifetime_);
  if (session.closing_) throw EngineError("the engine has been shut down");
  frontend_ = session.frontend_.get();
}

Session::Session(const ModelFolders& found, EngineHooks hooks)
    : process_(::getpid()),
      tokenizer_folder_(found.tokenizer),
      max_num_seqs_(int64_t{found.options.engine.max_num_seqs} * found.options.engine.data_parallel_size),
      reports_logits_(found.options.engine.logprobs_mode.logits) {
  FrontendOptions options = found.options.frontend;
  if (options.served_model_names.empty()) options.served_model_names = {found.options.model};
  frontend_ = std::make_unique<const Frontend>(found.model, found.tokenizer, found.options.engine,
                                               std::move(options), std::move(hooks));
  for (const std::string& note : frontend_->engine().plan().notes) log::info("{}", note);
  if (found.options.server.log_stats) stats_logger_ = std::make_unique<StatsLogger>(frontend_->metrics());
}

bool Session::is_forked() const { return ::getpid() != process_; }

void Session::close() {
  // Destroying the engine would wait for ever for a thread that is gone or stuck.
  const auto leak = [&] {
    [[maybe_unused]] const Frontend* leaked = frontend_.release();
    [[maybe_unused]] const StatsLogger* also_leaked = stats_logger_.release();
  };
  if (is_forked()) return leak();
  closing_ = true;
  const std::scoped_lock lock(lifetime_);
  if (!frontend_) return;
  for (Job* job : jobs_) job->interrupt();
  stats_logger_.reset();
  if (frontend_->engine().stalled()) return leak();
  frontend_.reset();
  return_free_memory();
}

bool Session::healthy() {
  try {
    return Use(*this).frontend().engine().healthy();
  } catch (const EngineError&) {
    return false;
  }
}

std::map<std::string, int64_t> Session::facts() {
  const Use use(*this);
  const EngineLimits& limits = use.frontend().engine().limits();
  const EngineStats stats = use.frontend().engine().stats();
  std::map<std::string, int64_t> facts{
      {"max_model_len", limits.max_model_len}, {"vocab_size", limits.vocab_size},
      {"max_num_seqs", max_num_seqs_},         {"requests", stats.running + stats.waiting},
      {"blocks_used", stats.blocks_used},      {"host_pool_used", use.frontend().pool().usage().used}};
  facts["is_sleeping"] = use.frontend().sleep_control().is_sleeping() ? 1 : 0;
  facts["reports_logits"] = reports_logits_ ? 1 : 0;
  if (limits.pooling) facts["pooling_task"] = static_cast<int>(use.frontend().pooling_for("").usual_task);
  if (limits.media && !limits.media->is_audio()) {
    facts["placeholder"] = limits.media->placeholder;
    facts["tile_size"] = limits.media->tile_size;
    facts["image_tokens"] = limits.media->image_tokens;
  }
  return facts;
}

std::string Session::default_sampling() {
  const Use use(*this);
  const GenerationDefaults& defaults = use.frontend().defaults();
  const SamplingParams& p = defaults.sampling;
  // A float is written in its shortest form, so Python gets the 0.6 that the model's file has.
  return fmt::format(R"({{"temperature": {}, "top_p": {}, "top_k": {}, "min_p": {}, "presence_penalty": {},)"
                     R"( "frequency_penalty": {}, "repetition_penalty": {}, "max_tokens": {}}})",
                     p.temperature, p.top_p, p.top_k, p.min_p, p.presence_penalty, p.frequency_penalty,
                     p.repetition_penalty, defaults.max_tokens.value_or(p.max_tokens));
}

std::vector<TokenId> Session::end_tokens() { return Use(*this).frontend().defaults().eos_token_ids; }

void Session::load_adapter(const std::string& key, const std::string& path) {
  const Use use(*this);
  use.frontend().models().load({.name = key, .path = path}, /*replace=*/false, [this] {
    if (closing_) throw EngineError("the engine has been shut down");
  });
}

void Session::unload_adapter(const std::string& key) { Use(*this).frontend().models().unload(key); }

void Session::sleep(int level, const std::string& mode) {
  Use(*this).frontend().sleep_control().sleep(level, mode);
  return_free_memory();
}

bool Session::wake_up(const std::vector<std::string>& tags) {
  return Use(*this).frontend().sleep_control().wake_up(tags);
}

void Session::reload_weights(const std::string& folder) {
  Use(*this).frontend().engine().reload_weights(folder);
}

void Session::reset_prefix_cache() { Use(*this).frontend().engine().reset_prefix_cache(); }

std::string Session::metrics() { return Use(*this).frontend().metrics().text(); }

ChatTemplate Session::compile_template(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (last_template_ && last_template_text_ == text) return *last_template_;
  try {
    last_template_ = ChatTemplate::load(tokenizer_folder_, text);
  } catch (const ModelError& error) {
    throw RequestError("chat_template", "{}", error.what());
  }
  last_template_text_ = text;
  return last_template_.value();
}

}  // namespace tenon::python

#include "frontend/speech/whisper_settings.h"

#include <algorithm>

#include "base/files.h"
#include "frontend/document.h"

namespace tenon {
namespace {

// English-only checkpoints have the language tokens too, in a vocabulary one token smaller than this.
constexpr int kSmallestMultilingualVocabulary = 51865;

void read_control_tokens(const Tokenizer& tokenizer, int vocab_size, WhisperSettings& settings) {
  const auto id_of = [&](std::string_view name) {
    const std::optional<TokenId> id = tokenizer.token_id(name);
    if (id && *id < vocab_size) return *id;
    throw ModelError("Whisper needs the token {}, and the tokenizer has none among the model's {} ids", name,
                     vocab_size);
  };
  settings.start = id_of("<|startoftranscript|>");
  settings.start_of_context = id_of("<|startofprev|>");
  settings.transcribe = id_of("<|transcribe|>");
  settings.translate = id_of("<|translate|>");
  settings.no_speech = id_of(tokenizer.token_id("<|nocaptions|>") ? "<|nocaptions|>" : "<|nospeech|>");
  settings.rules.end_of_text = id_of("<|endoftext|>");
  // Older tokenizers do not list the timestamps.
  settings.rules.first_timestamp = id_of("<|notimestamps|>") + 1;
  if (settings.rules.first_timestamp == vocab_size) {
    throw ModelError(
        "Whisper's timestamps follow <|notimestamps|>, and that is the last of the model's {} ids",
        vocab_size);
  }
}

std::vector<LanguageToken> read_languages(const Tokenizer& tokenizer, int vocab_size) {
  std::vector<LanguageToken> languages;
  for (const Language& language : whisper_languages()) {
    const std::optional<TokenId> id = tokenizer.token_id(fmt::format("<|{}|>", language.code));
    if (id && *id < vocab_size) languages.push_back({&language, *id});
  }
  if (languages.empty())
    throw ModelError("this Whisper is multilingual, and its tokenizer has no token like <|en|>");
  return languages;
}

std::vector<TokenId> read_ids(const Field& field, int vocab_size) {
  std::vector<TokenId> ids;
  field.read(ids);
  std::erase_if(ids, [&](TokenId id) { return id < 0 || id >= vocab_size; });
  return ids;
}

void read_config(const Field& config, const Tokenizer& tokenizer, int vocab_size, WhisperSettings& settings) {
  WhisperRules& rules = settings.rules;
  rules.suppressed = read_ids(config["suppress_tokens"], vocab_size);
  rules.suppressed_at_start = read_ids(config["begin_suppress_tokens"], vocab_size);
  const Field latest = config["max_initial_timestamp_index"];
  if (latest.is_negative()) latest.reject_type("at least 0");
  rules.latest_first_timestamp = latest.get<int>();

  if (!config["is_multilingual"].get<bool>().value_or(vocab_size >= kSmallestMultilingualVocabulary)) {
    settings.usual_language = &whisper_languages().front();
    return;
  }
  settings.languages = read_languages(tokenizer, vocab_size);
  // A checkpoint tuned for one language names it.
  if (const Field language = config["language"]) {
    settings.usual_language = find_language(language.as<std::string>());
    if (!settings.token_of(settings.usual_language)) language.reject("is not one that the tokenizer has");
  }
}

}  // namespace

std::optional<TokenId> WhisperSettings::token_of(const Language* language) const {
  const auto found = std::ranges::find(languages, language, &LanguageToken::language);
  return found == languages.end() ? std::nullopt : std::optional(found->id);
}

std::shared_ptr<const WhisperSettings> load_whisper_settings(const Frontend& frontend) {
  if (frontend.task() != Task::kTranscribe || frontend.tokenizer() == nullptr) return nullptr;
  const int vocab_size = frontend.engine().limits().vocab_size;
  auto settings = std::make_shared<WhisperSettings>();
  read_control_tokens(*frontend.tokenizer(), vocab_size, *settings);

  // Checkpoints from before generation_config.json keep the same keys in config.json.
  std::filesystem::path path = frontend.model_folder() / "generation_config.json";
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) path.replace_filename("config.json");
  try {
    read_config(Document(read_file(path), "the text").root(), *frontend.tokenizer(), vocab_size, *settings);
  } catch (const RequestError& error) {
    throw ModelError("{}: {}", path.string(), error.what());
  }
  return settings;
}

}  // namespace tenon

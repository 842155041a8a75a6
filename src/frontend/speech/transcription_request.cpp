#include "frontend/speech/transcription_request.h"

#include <algorithm>

namespace tenon {
namespace {

void check_model(const Frontend& frontend, const WhisperSettings* whisper, SpeechTask task) {
  if (frontend.task() != Task::kTranscribe) {
    throw RequestError("model",
                       "This model does not transcribe or translate speech. Serve a Whisper model, such as "
                       "openai/whisper-small");
  }
  frontend.tokenizer_for("file");
  TENON_ASSERT(whisper != nullptr);
  if (task == SpeechTask::kTranslate && whisper->languages.empty()) {
    throw RequestError("model",
                       "This model knows only English, so it cannot translate. Serve a multilingual Whisper");
  }
}

const Language* read_language(const Field& field, const WhisperSettings& whisper) {
  const std::string spelling = read_short_string(field);
  if (spelling.empty()) return whisper.usual_language;
  const Language* language = find_language(spelling);
  if (whisper.languages.empty()) {
    if (language != whisper.usual_language)
      field.reject("is \"{:.50}\", and this model knows only English", spelling);
  } else if (!whisper.token_of(language)) {
    std::string codes;
    for (const LanguageToken& known : whisper.languages) codes.append(" ").append(known.language->code);
    field.reject("is \"{:.50}\". Leave it out to have it detected, or give a name or one of these codes:{}",
                 spelling, codes);
  }
  return language;
}

// Whisper was trained with at most half of its positions as context, so a longer prompt loses its beginning.
std::vector<TokenId> read_context(const Frontend& frontend, const Field& field,
                                  const WhisperSettings& whisper, WorkLease& lease) {
  constexpr std::string_view kBlanks = " \t\n\v\f\r";
  std::string text = field.get<std::string>().value_or("");
  text.erase(text.find_last_not_of(kBlanks) + 1);
  if (text.empty()) return {};
  text.replace(0, text.find_first_not_of(kBlanks), 1, ' ');

  const Tokenizer& tokenizer = frontend.tokenizer_for(field.path());
  const std::vector<TokenId> ids = tokenize(tokenizer, text, false, lease, field.path());
  for (const TokenId id : ids) {
    if (!whisper.rules.is_text(id))
      field.reject("must not hold the special token {}", tokenizer.token_name(id));
  }
  const ptrdiff_t room = std::max(frontend.engine().limits().max_model_len / 2 - 1, 0);
  std::vector<TokenId> context{whisper.start_of_context};
  context.insert(context.end(), ids.end() - std::min(std::ssize(ids), room), ids.end());
  return context;
}

std::shared_ptr<WhisperClip> read_clip(const Frontend& frontend, std::string_view file,
                                       const std::shared_ptr<WorkLease>& lease) {
  lease->add(file.size(), "file");
  try {
    return std::make_shared<WhisperClip>(std::string(file), frontend.engine().limits().media.value(), lease);
  } catch (const MediaError& error) {
    throw RequestError("file", "{}", error.what());
  }
}

}  // namespace

std::vector<TokenId> TranscriptionRequest::decoder_prompt() const {
  std::vector<TokenId> ids = context;
  ids.push_back(whisper->start);
  if (!whisper->languages.empty()) {
    ids.push_back(whisper->token_of(language).value_or(whisper->languages.front().id));
    ids.push_back(task == SpeechTask::kTranslate ? whisper->translate : whisper->transcribe);
  }
  if (!writes_timestamps()) ids.push_back(whisper->rules.first_timestamp - 1);
  return ids;
}

TranscriptionRequest read_transcription_request(const Frontend& frontend,
                                                std::shared_ptr<const WhisperSettings> whisper,
                                                SpeechTask task, const Field& request, std::string_view file,
                                                const std::shared_ptr<WorkLease>& lease) {
  check_model(frontend, whisper.get(), task);
  TranscriptionRequest result{.whisper = std::move(whisper), .task = task};
  result.language = read_language(request["language"], *result.whisper);
  result.context = read_context(frontend, request["prompt"], *result.whisper, *lease);
  result.clip = read_clip(frontend, file, lease);

  const Field max_tokens = request["max_completion_tokens"];
  if (max_tokens.get<int>().value_or(1) < 1) max_tokens.reject_type("at least 1");
  GenerationRequest& generation = result.generation;
  generation = read_generation_request(frontend, request, {{.ids = result.decoder_prompt()}}, max_tokens,
                                       std::nullopt, *lease);
  generation.prompts.clear();
  generation.open_ended = false;
  if (!request["temperature"]) generation.params.temperature = 0;
  return result;
}

}  // namespace tenon

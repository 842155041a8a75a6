#include "server/transcription_call.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "frontend/document.h"
#include "server/api_call.h"

namespace tenon {
namespace {

constexpr size_t kMaxTextBytes = 64 << 10;

constexpr auto kTextFields =
    std::to_array<std::string_view>({"language", "prompt", "response_format", "cache_salt", "request_id"});
constexpr auto kNumberFields = std::to_array<std::string_view>(
    {"temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty",
     "repetition_penalty", "max_completion_tokens", "priority"});
constexpr auto kFlagFields = std::to_array<std::string_view>(
    {"stream", "stream_include_usage", "stream_continuous_usage_stats", "return_token_ids"});

// Fields of OpenAI's and vLLM's, each with the value that asks for nothing, if it has one.
constexpr auto kUnsupported = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"include", ""},
    {"chunking_strategy", "auto"},
    {"known_speaker_names", ""},
    {"known_speaker_references", ""},
    {"hotwords", ""},
    {"to_language", ""},
    {"n", "1"},
    {"use_beam_search", "false"},
    {"length_penalty", "1"},
    {"include_stop_str_in_output", "false"},
    {"vllm_xargs", "{}"},
});

constexpr auto kFormats = std::to_array<std::pair<std::string_view, TranscriptFormat>>({
    {"json", TranscriptFormat::kJson},
    {"text", TranscriptFormat::kText},
    {"verbose_json", TranscriptFormat::kVerboseJson},
    {"srt", TranscriptFormat::kSrt},
    {"vtt", TranscriptFormat::kVtt},
});

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(number)) return std::nullopt;
  return number;
}

std::optional<bool> parse_flag(std::string_view text) {
  if (text == "true" || text == "True" || text == "1") return true;
  if (text == "false" || text == "False" || text == "0") return false;
  return std::nullopt;
}

bool means_the_same(std::string_view value, std::string_view neutral) {
  if (neutral == "false") return parse_flag(value) == false;
  if (neutral == "1") return parse_number<float>(value) == 1;
  return value == neutral;
}

// Clients spell an array's items as name[] and an object's members as name[key].
std::string_view field_of(const FormPart& part) { return part.name.substr(0, part.name.find('[')); }

void refuse_unsupported(const FormPart& part, SpeechTask task) {
  const std::string_view field = field_of(part);
  for (auto [name, neutral] : kUnsupported) {
    if (name == "to_language" && task == SpeechTask::kTranslate) neutral = "en";
    if (field != name || part.content.empty() || means_the_same(part.content, neutral)) continue;
    throw RequestError(std::string(name), "{} is not supported: leave it out{}{}", name,
                       neutral.empty() ? "" : ", or set it to ", neutral);
  }
}

// The fields that we honour as the JSON that other routes get, so that the same code reads and checks them.
// An empty value counts as not given.
std::string fields_as_json(const std::vector<FormPart>& form, WorkLease& lease) {
  constexpr uint64_t kGrowth = 12;  // the longest escape, in a string that doubles
  std::string json;
  const auto add = [&](const auto& names, const auto& spell) {
    for (const std::string_view name : names) {
      const std::string_view value = form_value(form, name);
      if (value.empty()) continue;
      if (value.size() > kMaxTextBytes) {
        throw RequestError(std::string(name), "{} has {} bytes, and the limit is {}", name, value.size(),
                           kMaxTextBytes);
      }
      lease.add(kGrowth * value.size(), name);
      json += fmt::format("{}\"{}\":{}", json.empty() ? "" : ",", name, spell(name, value));
    }
  };
  add(kTextFields, [](std::string_view, std::string_view value) { return JsonWriter().value(value).take(); });
  add(kNumberFields, [](std::string_view name, std::string_view value) {
    if (const auto integer = parse_number<int64_t>(value)) return fmt::format("{}", *integer);
    if (const auto real = parse_number<double>(value)) return fmt::format("{}", *real);
    throw RequestError(std::string(name), "{} must be a number, not \"{:.50}\"", name, value);
  });
  add(kFlagFields, [](std::string_view name, std::string_view value) {
    if (const auto flag = parse_flag(value)) return *flag;
    throw RequestError(std::string(name), "{} must be true or false, not \"{:.50}\"", name, value);
  });
  return fmt::format("{{{}}}", json);
}

TranscriptFormat read_format(const Field& field) {
  const std::string asked = field.get<std::string>().value_or("json");
  for (const auto& [name, format] : kFormats) {
    if (name == asked) return format;
  }
  field.reject("must be json, text, verbose_json, srt or vtt, not \"{:.50}\"", asked);
}

ReplyOptions read_reply(const Frontend& frontend, const HttpRequest& request, const Field& fields,
                        TranscriptFormat format) {
  ReplyOptions reply = read_reply_options(frontend, request, fields);
  for (auto [name, flag] : {std::pair{"stream_include_usage", &reply.include_usage},
                            std::pair{"stream_continuous_usage_stats", &reply.continuous_usage}}) {
    fields[name].read(*flag);
    if (*flag && !reply.stream) fields[name].reject("applies only when stream is true");
  }
  if (reply.stream && format != TranscriptFormat::kJson && format != TranscriptFormat::kText) {
    fields["stream"].reject("needs response_format json or text");
  }
  const bool is_json =
      reply.stream || format == TranscriptFormat::kJson || format == TranscriptFormat::kVerboseJson;
  if (reply.return_token_ids && !is_json)
    fields["return_token_ids"].reject("needs response_format json or verbose_json");
  return reply;
}

bool asks_for_words(const Frontend& frontend, const std::vector<FormPart>& form, TranscriptFormat format) {
  const char* name = "timestamp_granularities";
  bool asks = false;
  for (const FormPart& part : form) {
    if (field_of(part) != name || part.content.empty() || part.content == "segment") continue;
    if (part.content != "word")
      throw RequestError(name, "{} may hold word and segment, not \"{:.50}\"", name, part.content);
    asks = true;
  }
  if (!asks) return false;
  if (format != TranscriptFormat::kVerboseJson)
    throw RequestError(name, "{} word needs response_format verbose_json", name);
  if (const Alignment& alignment = frontend.engine().limits().alignment; alignment.heads == 0)
    throw RequestError(name, "This server cannot time words, because {}", alignment.obstacle);
  return true;
}

std::string_view file_of(const std::vector<FormPart>& form) {
  const auto count = std::ranges::count(form, "file", &FormPart::name);
  if (count != 1) throw RequestError("file", "The form must have one part named file, and has {}", count);
  return form_value(form, "file");
}

}  // namespace

TranscriptionCall read_transcription_call(const Frontend& frontend,
                                          std::shared_ptr<const WhisperSettings> whisper,
                                          const HttpRequest& request, const std::vector<FormPart>& form) {
  const SpeechTask task =
      request.path.ends_with("translations") ? SpeechTask::kTranslate : SpeechTask::kTranscribe;
  for (const FormPart& part : form) refuse_unsupported(part, task);
  const std::shared_ptr<WorkLease>& lease = request.admission->lease();
  const std::string json = fields_as_json(form, *lease);
  lease->add(Document::bytes_to_parse(json), "prompt");
  const Document document(json, "The form");
  const Field fields = document.root();

  TranscriptionCall call{.format = read_format(fields["response_format"])};
  call.reply = read_reply(frontend, request, fields, call.format);
  call.reply.id.insert(0, task == SpeechTask::kTranslate ? "translate-" : "transcribe-");
  call.transcription =
      read_transcription_request(frontend, std::move(whisper), task, fields, file_of(form), lease);
  name_after(request, call.transcription.generation);
  call.transcription.timestamps =
      call.format != TranscriptFormat::kJson && call.format != TranscriptFormat::kText;
  call.transcription.scores = call.format == TranscriptFormat::kVerboseJson;
  call.transcription.token_times = asks_for_words(frontend, form, call.format);
  return call;
}

}  // namespace tenon

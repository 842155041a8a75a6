#include "server/transcription_formats.h"

#include <algorithm>
#include "frontend/speech/words.h"

namespace tenon {
namespace {

double seconds(int64_t count, int per_second) { return static_cast<double>(count) / per_second; }

// 01:02:03,450
std::string clock_time(int frames, char point) {
  const int whole = frames / kFramesPerSecond;
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", whole / 3600, whole / 60 % 60, whole % 60, point,
                     frames % kFramesPerSecond * 1000 / kFramesPerSecond);
}

std::span<const TokenId> tokens_of(const Transcript& transcript, const Segment& segment) {
  return std::span(transcript.tokens).subspan(segment.first_token, segment.end_token - segment.first_token);
}

std::string text_of(const Tokenizer& tokenizer, const Transcription& transcription, const Segment& segment) {
  return decode_text(tokenizer, transcription.request().whisper->rules,
                     tokens_of(transcription.transcript(), segment));
}

// `add` is JsonWriter::text inside a string, or JsonWriter::framing for the bytes as they are.
Writing write_text(JsonWriter& out, const Tokenizer& tokenizer, const Transcription& transcription,
                   JsonWriter& (JsonWriter::*add)(std::string_view)) {
  TranscriptText text(tokenizer, transcription.request().whisper->rules);
  for (const TokenId token : transcription.transcript().tokens) {
    (out.*add)(text.push(token));
    co_yield out;
  }
  (out.*add)(text.finish());
}

Writing write_segments(JsonWriter& json, const Tokenizer& tokenizer, const Transcription& transcription) {
  json.begin_array();
  int id = 0;
  for (const TranscriptSegment& segment : transcription.transcript().segments) {
    json.begin_object().member("id", id++).member("seek", segment.seek);
    json.member("start", seconds(segment.start, kFramesPerSecond))
        .member("end", seconds(segment.end, kFramesPerSecond));
    json.member("text", text_of(tokenizer, transcription, segment)).key("tokens");
    co_yield write_ids(json, tokens_of(transcription.transcript(), segment));
    json.member("temperature", transcription.request().generation.params.temperature);
    json.member("avg_logprob", segment.scores.avg_logprob);
    json.member("compression_ratio", segment.scores.compression_ratio);
    json.member("no_speech_prob", segment.scores.no_speech_prob).end_object();
    co_yield json;
  }
  json.end_array();
}

Writing write_words(JsonWriter& json, const Tokenizer& tokenizer, const Transcription& transcription) {
  const TranscriptionRequest& request = transcription.request();
  const Transcript& transcript = transcription.transcript();
  const Language& written =
      request.task == SpeechTask::kTranslate ? whisper_languages().front() : *request.language;
  json.begin_array();
  int end = 0;
  for (const TranscriptSegment& segment : transcript.segments) {
    for (const Word& word :
         split_words(tokenizer, request.whisper->rules, written, tokens_of(transcript, segment))) {
      // A timestamp comes first in every window. Windows overlap, and words must not.
      const int start = std::max(end, transcript.token_ends.at(segment.first_token + word.first_token - 1));
      end = std::max(start, transcript.token_ends.at(segment.first_token + word.last_token));
      json.begin_object().member("word", word.text).member("start", seconds(start, kFramesPerSecond));
      json.member("end", seconds(end, kFramesPerSecond)).end_object();
    }
    co_yield json;
  }
  json.end_array();
}

Writing write_object(JsonWriter& json, const Tokenizer& tokenizer, const Transcription& transcription,
                     bool verbose, bool with_token_ids) {
  const TranscriptionRequest& request = transcription.request();
  const int64_t samples = request.clip->samples();
  json.begin_object().key("text").begin_string();
  co_yield write_text(json, tokenizer, transcription, &JsonWriter::text);
  json.end_string();
  if (verbose) {
    json.member("task", request.task == SpeechTask::kTranslate ? "translate" : "transcribe");
    json.member("language", request.language->name).member("duration", seconds(samples, kSampleRate));
    co_yield write_segments(json.key("segments"), tokenizer, transcription);
    if (request.token_times) co_yield write_words(json.key("words"), tokenizer, transcription);
  }
  if (with_token_ids) {
    const std::vector<TokenId> prompt = request.decoder_prompt();
    co_yield write_ids(json.key("prompt_token_ids"), prompt);
    co_yield write_ids(json.key("token_ids"), transcription.transcript().tokens);
  }
  json.key("usage").begin_object().member("type", "duration");
  json.member("seconds", (samples + kSampleRate - 1) / kSampleRate).end_object().end_object();
}

// An empty line would end a cue, and an arrow would begin one.
std::string as_cue(std::string_view text, bool is_vtt) {
  std::string cue;
  for (const char byte : text) {
    if (byte == ' ' || byte == '\n' || byte == '\r') {
      if (!cue.empty() && cue.back() != ' ') cue += ' ';
    } else if (is_vtt && (byte == '&' || byte == '<')) {
      cue += byte == '&' ? "&amp;" : "&lt;";
    } else {
      while (byte == '>' && cue.ends_with("--")) cue.pop_back();
      cue += byte;
    }
  }
  if (cue.ends_with(' ')) cue.pop_back();
  return cue;
}

Writing write_subtitles(JsonWriter& out, const Tokenizer& tokenizer, const Transcription& transcription,
                        bool is_vtt) {
  if (is_vtt) out.framing("WEBVTT\n\n");
  const char point = is_vtt ? '.' : ',';
  int number = 0;
  for (const Segment& segment : transcription.transcript().segments) {
    const std::string cue = as_cue(text_of(tokenizer, transcription, segment), is_vtt);
    if (cue.empty()) continue;
    if (!is_vtt) out.framing(fmt::format("{}\n", ++number));
    out.framing(fmt::format("{} --> {}\n{}\n\n", clock_time(segment.start, point),
                            clock_time(segment.end, point), cue));
    co_yield out;
  }
}

}  // namespace

std::string TranscriptText::shown(std::string piece) {
  if (!begun_) piece.erase(0, piece.find_first_not_of(' '));
  begun_ |= !piece.empty();
  return piece;
}

std::string_view content_type_of(TranscriptFormat format) {
  if (format == TranscriptFormat::kJson || format == TranscriptFormat::kVerboseJson)
    return "application/json";
  return format == TranscriptFormat::kVtt ? "text/vtt; charset=utf-8" : "text/plain; charset=utf-8";
}

Writing write_transcript(JsonWriter& out, const Tokenizer& tokenizer, const Transcription& transcription,
                         TranscriptFormat format, bool with_token_ids) {
  if (format == TranscriptFormat::kText) {
    co_yield write_text(out, tokenizer, transcription, &JsonWriter::framing);
    out.framing("\n");
  } else if (format == TranscriptFormat::kSrt || format == TranscriptFormat::kVtt) {
    co_yield write_subtitles(out, tokenizer, transcription, format == TranscriptFormat::kVtt);
  } else {
    co_yield write_object(out, tokenizer, transcription, format == TranscriptFormat::kVerboseJson,
                          with_token_ids);
  }
}

}  // namespace tenon

#include "server/transcription_reply.h"

#include <ctime>

#include "server/errors.h"
#include "server/transcription_formats.h"

namespace tenon {
namespace {

HttpResponse failure_of(const Transcript& transcript) {
  if (transcript.finish == FinishReason::kBadMedia)
    return error_response(400, "file: " + transcript.error, "file");
  if (transcript.finish == FinishReason::kError) return error_response(500, transcript.error);
  return error_response(503, transcript.error.empty() ? kShuttingDown : transcript.error);
}

class TranscriptionReply final : public PendingResponse {
 public:
  TranscriptionReply(const Frontend& frontend, TranscriptionCall call, WorkLease& lease, Waker wake,
                     std::atomic<int>& in_flight)
      : transcription_(frontend, std::move(call.transcription),
                       call.reply.stream ? Delivery::kEachStep : Delivery::kAtEnd, lease, kReplyBytes,
                       std::move(wake)),
        tokenizer_(*frontend.tokenizer()),
        format_(call.format),
        options_(std::move(call.reply)),
        streamed_text_(tokenizer_, transcription_.request().whisper->rules),
        in_flight_(in_flight) {
    ++in_flight_;
  }
  ~TranscriptionReply() override { --in_flight_; }
  TranscriptionReply(const TranscriptionReply&) = delete;
  TranscriptionReply& operator=(const TranscriptionReply&) = delete;

  // A stream's head waits for its first token, so that a damaged file still gets its 400.
  bool poll() override {
    if (!writing_.finished()) return true;
    transcription_.advance();
    const bool has_news = options_.stream && streamed_tokens_ < transcript_.tokens.size();
    if (!has_news && !transcript_.finish) return false;
    writing_ = options_.stream
                   ? write_events()
                   : write_transcript(json_, tokenizer_, transcription_, format_, options_.return_token_ids);
    return true;
  }

  HttpResponse read() override {
    if (!std::exchange(begun_, true) && transcript_.failed()) return failure_of(transcript_);
    writing_.advance();
    return {.body = json_.take(),
            .content_type = options_.stream ? "text/event-stream; charset=utf-8" : content_type_of(format_),
            .complete = options_.stream ? stream_ended_ : writing_.finished()};
  }

  void cancel() override { transcription_.cancel(); }

  std::optional<TokenCounts> tokens() const override {
    return TokenCounts{transcript_.prompt_tokens, transcript_.completion_tokens};
  }

 private:
  Writing write_events() {
    while (streamed_tokens_ < transcript_.tokens.size()) {
      const TokenId token = transcript_.tokens[streamed_tokens_++];
      const std::string piece = streamed_text_.push(token);
      if (!piece.empty() || options_.return_token_ids) write_chunk(piece, token);
      co_yield json_;
    }
    if (!transcript_.finish) co_return;
    if (transcript_.failed()) {
      json_.framing("data: ").framing(failure_of(transcript_).body).framing("\n\n");
    } else {
      write_chunk(streamed_text_.finish(), std::nullopt);
      if (options_.include_usage) {
        begin_chunk();
        end_chunk(true);
      }
    }
    json_.framing("data: [DONE]\n\n");
    stream_ended_ = true;
  }

  // The last has no token.
  void write_chunk(std::string_view text, std::optional<TokenId> token) {
    begin_chunk();
    json_.begin_object().key("delta").begin_object().member("content", text).end_object();
    if (!token) {
      json_.member("finish_reason", transcript_.finish == FinishReason::kStop ? "stop" : "length");
      json_.member("stop_reason", nullptr);
    } else if (options_.return_token_ids) {
      json_.key("token_ids").begin_array().value(*token).end_array();
    }
    json_.end_object();
    end_chunk(options_.continuous_usage);
  }

  void begin_chunk() {
    const bool translates = transcription_.request().task == SpeechTask::kTranslate;
    json_.framing("data: ").begin_object().member("id", options_.id);
    json_.member("object", translates ? "translation.chunk" : "transcription.chunk");
    json_.member("created", created_).member("model", options_.model).key("choices").begin_array();
  }

  void end_chunk(bool with_usage) {
    json_.end_array();
    if (with_usage) {
      json_.key("usage").begin_object().member("prompt_tokens", transcript_.prompt_tokens);
      json_.member("completion_tokens", transcript_.completion_tokens);
      json_.member("total_tokens", transcript_.prompt_tokens + transcript_.completion_tokens).end_object();
    }
    json_.end_object().framing("\n\n");
  }

  Transcription transcription_;  // first, since it holds the lease that counts the rest
  const Transcript& transcript_ = transcription_.transcript();
  const Tokenizer& tokenizer_;
  const TranscriptFormat format_;
  const ReplyOptions options_;
  const std::time_t created_ = std::time(nullptr);
  TranscriptText streamed_text_;
  size_t streamed_tokens_ = 0;
  JsonWriter json_;
  Writing writing_;
  bool begun_ = false;
  bool stream_ended_ = false;
  std::atomic<int>& in_flight_;
};

}  // namespace

std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, TranscriptionCall call,
                                             WorkLease& lease, Waker wake, std::atomic<int>& in_flight) {
  return std::make_unique<TranscriptionReply>(frontend, std::move(call), lease, std::move(wake), in_flight);
}

}  // namespace tenon

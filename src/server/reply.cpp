#include "server/reply.h"

#include <algorithm>
#include <ctime>

#include "frontend/generation.h"
#include "server/errors.h"

namespace tenon {
namespace {

// Room for a usual chunk, which saves growing the buffer five times for each token.
constexpr size_t kChunkBytes = 512;

struct Usage {
  size_t prompt_tokens = 0;
  size_t completion_tokens = 0;
  size_t cached_tokens = 0;
};

struct Choice {
  ChoiceDecoder decoder;
  Usage usage;
  bool begun = false;
};

class Reply final : public PendingResponse {
 public:
  Reply(const Frontend& frontend, ApiCall& call, std::shared_ptr<WorkLease> lease, Waker wake,
        std::atomic<int>& in_flight)
      : generation_(frontend, std::move(call.generation),
                    call.format->options().stream ? Delivery::kEachStep : Delivery::kAtEnd, std::move(lease),
                    kReplyBytes + call.format->held_bytes(), std::move(wake)),
        format_(std::move(call.format)),
        options_(format_->options()),
        in_flight_(in_flight) {
    const GenerationRequest& request = generation_.request();
    choices_.reserve(request.prompts.size() * request.n);
    for (const Prompt& prompt : request.prompts) {
      head_waits_ |= !prompt.media.empty();
      for (int i = 0; i < request.n; ++i) {
        choices_.push_back({generation_.decoder(static_cast<int>(choices_.size())), {prompt.ids.size()}});
      }
    }
    ++in_flight_;
  }
  ~Reply() override { --in_flight_; }
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;

  bool poll() override {
    if (!writing_.finished()) return true;
    backlog_ = generation_.take();
    if (backlog_.empty()) return !head_waits_ && !begun_;
    writing_ = options_.stream ? write_events() : write_object();
    return true;
  }

  HttpResponse read() override {
    if (!std::exchange(begun_, true) && head_waits_) {
      const auto failed = std::ranges::find_if(backlog_, &ChoiceOutput::failed);
      if (failed != backlog_.end()) return failure_of(*failed);
    }
    json_.reserve(kChunkBytes);
    writing_.advance();
    HttpResponse piece{.body = json_.take(), .complete = complete_};
    if (options_.stream) piece.content_type = "text/event-stream; charset=utf-8";
    return piece;
  }

  void cancel() override { generation_.cancel(); }

  std::optional<TokenCounts> tokens() const override {
    const Usage usage = total_usage();
    return TokenCounts{usage.prompt_tokens, usage.completion_tokens};
  }

 private:
  Writing write_object() {
    begin_envelope();
    for (const ChoiceOutput& output : backlog_) {
      const ChoicePart part = take_part(output, 0, output.tokens.size());
      if (output.index == 0) {
        co_yield format_->write_reply_members(json_, part);
        json_.key("choices").begin_array();
      }
      co_yield format_->write_choice(json_, part);
      co_yield json_;
    }
    json_.end_array();
    write_usage(total_usage());
    json_.end_object();
    complete_ = true;
  }

  Writing write_events() {
    for (const ChoiceOutput& output : backlog_) {
      // A choice that only scores its prompt has a chunk but no token.
      const size_t chunks = std::max<size_t>(output.tokens.size(), output.failed() ? 0 : 1);
      for (size_t i = 0; i < chunks; ++i) {
        co_yield json_;
        const ChoicePart part = take_part(output, i, std::min(i + 1, output.tokens.size()));
        // The opening waits for the first token, or clients would take it for the time to that token.
        if (part.first && format_->has_opening()) co_yield write_opening(part);
        begin_envelope();
        json_.key("choices").begin_array();
        co_yield format_->write_choice(json_, part);
        end_chunk(choices_[output.index].usage);
      }
      if (output.failed()) {
        json_.framing("data: ").framing(failure_of(output).body).framing("\n\n");
        end_stream();
        co_return;
      }
    }
    if (!generation_.finished()) co_return;
    if (options_.include_usage) {
      begin_envelope();
      json_.key("choices").begin_array().end_array();
      write_usage(total_usage());
      json_.end_object().framing("\n\n");
    }
    end_stream();
  }

  Writing write_opening(const ChoicePart& part) {
    begin_envelope();
    if (part.output.index == 0) co_yield format_->write_reply_members(json_, part);
    format_->write_opening(json_.key("choices").begin_array(), part.output.index);
    end_chunk({.prompt_tokens = part.prompt().ids.size()});
  }

  void end_stream() {
    json_.framing("data: [DONE]\n\n");
    complete_ = true;
  }

  void end_chunk(const Usage& so_far) {
    json_.end_array();
    if (options_.continuous_usage) {
      write_usage(so_far);
    } else if (options_.include_usage) {
      json_.member("usage", nullptr);
    }
    json_.end_object().framing("\n\n");
  }

  void begin_envelope() {
    if (options_.stream) json_.framing("data: ");
    json_.begin_object().member("id", options_.id).member("object", format_->object_name());
    json_.member("created", created_).member("model", options_.model);
  }

  // Counts these tokens as written.
  ChoicePart take_part(const ChoiceOutput& output, size_t begin, size_t end) {
    Choice& choice = choices_[output.index];
    const bool first = !std::exchange(choice.begun, true);
    if (first) choice.usage.cached_tokens = output.cached_tokens;
    choice.usage.completion_tokens += end - begin;
    return {output, begin, end, first, generation_.request(), choice.decoder};
  }

  // A prompt counts once, however many choices it has.
  Usage total_usage() const {
    Usage total;
    for (size_t i = 0; i < choices_.size(); ++i) {
      total.completion_tokens += choices_[i].usage.completion_tokens;
      if (i % generation_.request().n != 0) continue;
      total.prompt_tokens += choices_[i].usage.prompt_tokens;
      total.cached_tokens += choices_[i].usage.cached_tokens;
    }
    return total;
  }

  void write_usage(const Usage& usage) {
    json_.key("usage").begin_object().member("prompt_tokens", usage.prompt_tokens);
    json_.member("completion_tokens", usage.completion_tokens);
    json_.member("total_tokens", usage.prompt_tokens + usage.completion_tokens);
    if (options_.prompt_tokens_details) {
      json_.key("prompt_tokens_details")
          .begin_object()
          .member("cached_tokens", usage.cached_tokens)
          .end_object();
    }
    json_.end_object();
  }

  Generation generation_;  // first, since it holds the lease that counts the rest
  std::unique_ptr<ReplyFormat> format_;
  const ReplyOptions& options_;
  const std::time_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
  std::vector<ChoiceOutput> backlog_;
  JsonWriter json_;
  Writing writing_;  // of the backlog
  // A stream's head goes out at once, so that a queued client knows that it was accepted; unless its media
  // may yet turn out to be damaged.
  bool head_waits_ = !options_.stream;
  bool begun_ = false;
  bool complete_ = false;
  std::atomic<int>& in_flight_;
};

}  // namespace

// While a client is still listening, only a shutdown cancels its request.
HttpResponse failure_of(const ChoiceOutput& output) {
  if (output.finish == FinishReason::kBadMedia) {
    return error_response(400, fmt::format("messages has media that cannot be used: {}", output.error),
                          "messages");
  }
  if (!output.blamed.empty()) return error_response(400, output.error, output.blamed);
  if (output.finish == FinishReason::kError) return error_response(500, output.error);
  return error_response(503, output.error.empty() ? kShuttingDown : output.error);
}

std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, ApiCall call,
                                             std::shared_ptr<WorkLease> lease, Waker wake,
                                             std::atomic<int>& in_flight) {
  try {
    // The reply takes the format only once the engine has taken the request.
    return std::make_unique<Reply>(frontend, call, std::move(lease), std::move(wake), in_flight);
  } catch (const RequestError& error) {
    throw RequestError(call.format->route_name_of(error.field()), "{}", error.what());
  }
}

}  // namespace tenon

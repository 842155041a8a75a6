#include "server/reply.h"

#include <algorithm>
#include <ctime>
#include <deque>

#include "frontend/generation.h"
#include "server/errors.h"

namespace tenon {
namespace {

// A large reply goes out in pieces of about this size, each written only when the last has been taken.
constexpr size_t kPieceBytes = 1 << 20;
// Writing this many tokens or log-probabilities takes about 0.2 ms, which other streams can wait for.
constexpr size_t kLittleWork = 512;

struct Usage {
  size_t prompt_tokens = 0;
  size_t completion_tokens = 0;
  size_t cached_tokens = 0;
};

size_t count_entries(const std::vector<PositionLogprobs>& positions) {
  return positions.empty() ? 0 : positions.size() * (1 + positions.front().top.size());
}

bool has_failed(const ChoiceOutput& output) {
  return output.finish == FinishReason::kAbort || output.finish == FinishReason::kError;
}

// While a client is still listening, only a shutdown aborts its request.
HttpResponse failure_of(const ChoiceOutput& output) {
  if (output.finish == FinishReason::kAbort) return error_response(503, "The server is shutting down");
  return error_response(500, output.error);
}

class Reply final : public PendingResponse {
 public:
  Reply(const Frontend& frontend, GenerationRequest request, std::unique_ptr<ReplyFormat>& format, Waker wake,
        std::atomic<int>& in_flight)
      : generation_(frontend, std::move(request),
                    format->options().stream ? Delivery::kEachStep : Delivery::kAtEnd, std::move(wake)),
        format_(std::move(format)),
        options_(format_->options()),
        choices_(generation_.request().prompts.size() * generation_.request().n),
        in_flight_(in_flight) {
    ++in_flight_;
  }
  ~Reply() override { --in_flight_; }
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;

  Ready poll() override {
    std::ranges::move(generation_.take(), std::back_inserter(backlog_));
    size_t work = 0;
    for (const ChoiceOutput& output : backlog_) {
      const ChoicePart part = part_of(output);
      work +=
          1 + output.tokens.size() + count_entries(output.logprobs) + count_entries(output.prompt_logprobs);
      if (part.first && (options_.echo || options_.return_token_ids)) work += part.prompt().ids.size();
      if (work > kLittleWork) return Ready::kMuch;
    }
    // A stream's head goes out at once, so that a queued client knows that it was accepted.
    return work > 0 || (options_.stream && !begun_) ? Ready::kLittle : Ready::kNothing;
  }

  HttpResponse read() override {
    HttpResponse piece = options_.stream ? read_events() : read_object();
    begun_ = true;
    return piece;
  }

  void cancel() override { generation_.cancel(); }

 private:
  HttpResponse read_object() {
    if (!begun_) {
      if (const auto failed = std::ranges::find_if(backlog_, has_failed); failed != backlog_.end()) {
        return failure_of(*failed);
      }
      begin_envelope();
      format_->write_reply_members(json_, part_of(backlog_.front()));
      json_.key("choices").begin_array();
    }
    for (; !backlog_.empty() && json_.size() < kPieceBytes; backlog_.pop_front())
      write_choice(backlog_.front());
    if (backlog_.empty()) {
      json_.end_array();
      write_usage(total_usage());
      json_.end_object();
    }
    return {.body = json_.take(), .complete = backlog_.empty()};
  }

  HttpResponse read_events() {
    bool failed = false;
    for (; !backlog_.empty() && json_.size() < kPieceBytes && !failed; backlog_.pop_front()) {
      failed = has_failed(backlog_.front());
      if (failed) {
        json_.framing("data: ").framing(failure_of(backlog_.front()).body).framing("\n\n");
      } else {
        write_chunks(backlog_.front());
      }
    }
    const bool finished = !failed && backlog_.empty() && generation_.finished();
    if (finished && options_.include_usage) {
      begin_envelope();
      json_.key("choices").begin_array().end_array();
      write_usage(total_usage());
      json_.end_object().framing("\n\n");
    }
    if (finished || failed) json_.framing("data: [DONE]\n\n");
    return {.body = json_.take(),
            .content_type = "text/event-stream; charset=utf-8",
            .complete = finished || failed};
  }

  void write_chunks(const ChoiceOutput& output) {
    const ChoicePart part = part_of(output);
    // The opening waits for the first token, or clients would take it for the time to that token.
    if (part.first && format_->has_opening()) {
      begin_envelope();
      if (output.index == 0) format_->write_reply_members(json_, part);
      format_->write_opening(json_.key("choices").begin_array(), output.index);
      end_chunk({.prompt_tokens = part.prompt().ids.size()});
    }
    begin_envelope();
    json_.key("choices").begin_array();
    write_choice(output);
    end_chunk(*choices_[output.index]);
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

  void write_choice(const ChoiceOutput& output) {
    const ChoicePart part = part_of(output);
    format_->write_choice(json_, part);
    std::optional<Usage>& usage = choices_[output.index];
    if (!usage) usage = Usage{part.prompt().ids.size(), 0, static_cast<size_t>(output.cached_tokens)};
    usage->completion_tokens += output.tokens.size();
  }

  // A prompt counts once, however many choices it has.
  Usage total_usage() const {
    Usage total;
    for (size_t i = 0; i < choices_.size(); ++i) {
      total.completion_tokens += choices_[i]->completion_tokens;
      if (i % generation_.request().n != 0) continue;
      total.prompt_tokens += choices_[i]->prompt_tokens;
      total.cached_tokens += choices_[i]->cached_tokens;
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

  ChoicePart part_of(const ChoiceOutput& output) const {
    return {output, generation_.request(), !choices_[output.index]};
  }

  Generation generation_;
  std::unique_ptr<ReplyFormat> format_;
  const ReplyOptions& options_;
  const std::time_t created_ = std::time(nullptr);
  std::vector<std::optional<Usage>> choices_;  // empty until a choice has begun
  std::deque<ChoiceOutput> backlog_;
  JsonWriter json_;
  bool begun_ = false;
  std::atomic<int>& in_flight_;
};

}  // namespace

std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, ApiCall call, Waker wake,
                                             std::atomic<int>& in_flight) {
  try {
    // The reply takes the format only once the engine has taken the request.
    return std::make_unique<Reply>(frontend, std::move(call.generation), call.format, std::move(wake),
                                   in_flight);
  } catch (const RequestError& error) {
    throw RequestError(call.format->route_name_of(error.field()), "{}", error.what());
  }
}

}  // namespace tenon

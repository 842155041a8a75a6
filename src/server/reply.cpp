#include "server/reply.h"

#include <algorithm>
#include <ctime>

#include "server/generation_reply.h"

namespace tenon {
namespace {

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

class Reply final : public GenerationReply {
 public:
  Reply(const Frontend& frontend, ApiCall& call, std::shared_ptr<WorkLease> lease, Waker wake,
        std::atomic<int>& in_flight)
      : GenerationReply(frontend, std::move(call.generation), call.format->options().stream,
                        call.format->held_bytes(), std::move(lease), std::move(wake), in_flight),
        format_(std::move(call.format)),
        options_(format_->options()) {
    const GenerationRequest& request = generation_.request();
    choices_.reserve(request.prompts.size() * request.n);
    for (const Prompt& prompt : request.prompts) {
      for (int i = 0; i < request.n; ++i) {
        choices_.push_back({generation_.decoder(static_cast<int>(choices_.size())), {prompt.ids.size()}});
      }
    }
  }

  std::optional<TokenCounts> tokens() const override {
    const Usage usage = total_usage();
    return TokenCounts{usage.prompt_tokens, usage.completion_tokens};
  }

 private:
  Writing write_backlog() override { return stream_ ? write_events() : write_object(); }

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

  std::unique_ptr<ReplyFormat> format_;
  const ReplyOptions& options_;
  const std::time_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
};

}  // namespace

HttpResponse failure_of(const ChoiceOutput& output) { return error_response(error_of(output)); }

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

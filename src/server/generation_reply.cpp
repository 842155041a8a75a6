#include "server/generation_reply.h"

#include <algorithm>

namespace tenon {

// While a client is still listening, only a shutdown cancels its request.
ApiError error_of(const ChoiceOutput& output) {
  if (output.finish == FinishReason::kBadMedia) {
    return {400, fmt::format("messages has media that cannot be used: {}", output.error), "messages"};
  }
  if (!output.blamed.empty()) return {400, output.error, output.blamed};
  if (output.finish == FinishReason::kError) return {500, output.error};
  return {503, output.error.empty() ? std::string(kShuttingDown) : output.error};
}

GenerationReply::GenerationReply(const Frontend& frontend, GenerationRequest request, bool stream,
                                 uint64_t held_bytes, std::shared_ptr<WorkLease> lease, Waker wake,
                                 std::atomic<int>& in_flight)
    : generation_(frontend, std::move(request), stream ? Delivery::kEachStep : Delivery::kAtEnd,
                  std::move(lease), kReplyBytes + held_bytes, std::move(wake)),
      stream_(stream),
      head_waits_(!stream || std::ranges::any_of(generation_.request().prompts,
                                                 [](const Prompt& prompt) { return !prompt.media.empty(); })),
      in_flight_(in_flight) {
  ++in_flight_;
}

bool GenerationReply::poll() {
  if (!writing_.finished()) return true;
  backlog_ = generation_.take();
  if (backlog_.empty()) return !head_waits_ && !begun_;
  writing_ = write_backlog();
  return true;
}

HttpResponse GenerationReply::read() {
  if (!std::exchange(begun_, true) && head_waits_) {
    const auto failed = std::ranges::find_if(backlog_, &ChoiceOutput::failed);
    if (failed != backlog_.end()) return error_response(explain(*failed));
  }
  // Room for a usual chunk, which saves growing the buffer five times for each token.
  constexpr size_t kChunkBytes = 512;
  json_.reserve(kChunkBytes);
  writing_.advance();
  HttpResponse piece{.body = json_.take(), .complete = complete_};
  if (stream_) piece.content_type = "text/event-stream; charset=utf-8";
  return piece;
}

}  // namespace tenon

#include "server/api_call.h"

#include <sys/random.h>

#include <array>

#include "frontend/limits.h"
#include "frontend/token_text.h"

namespace tenon {
namespace {

std::string random_id() {
  std::array<uint64_t, 2> bits{};
  if (getrandom(bits.data(), sizeof(bits), 0) != sizeof(bits)) throw Error("the system gave no random bytes");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

}  // namespace

ReplyOptions read_reply_options(const Frontend& frontend, const Field& request, std::string_view request_id) {
  const FrontendOptions& served = frontend.options();
  ReplyOptions reply{.id = read_short_string(request["request_id"]),
                     .model = served.served_model_names.front(),
                     .prompt_tokens_details = served.enable_prompt_tokens_details,
                     .tokens_as_ids = served.return_tokens_as_token_ids,
                     .prompt_logprobs = request["prompt_logprobs"].get<int>()};
  if (request_id.size() > kMaxPhraseBytes) {
    throw RequestError("", "X-Request-Id has {} bytes, and the limit is {}", request_id.size(),
                       kMaxPhraseBytes);
  }
  if (!request_id.empty()) reply.id = repair_utf8(request_id);
  if (reply.id.empty()) reply.id = random_id();
  // It only labels the request, but must still be a string.
  request["user"].get<std::string>();

  request["stream"].read(reply.stream);
  const Field stream_options = request["stream_options"];
  stream_options["include_usage"].read(reply.include_usage);
  stream_options["continuous_usage_stats"].read(reply.continuous_usage);
  if (!reply.stream && (reply.include_usage || reply.continuous_usage)) {
    stream_options.reject("applies only when stream is true");
  }
  request["echo"].read(reply.echo);
  request["return_token_ids"].read(reply.return_token_ids);
  request["return_tokens_as_token_ids"].read(reply.tokens_as_ids);
  return reply;
}

void require_some_work(const GenerationRequest& generation, const ReplyOptions& reply,
                       const Field& max_tokens) {
  if (generation.params.max_tokens == 0 && !reply.echo && !reply.prompt_logprobs) {
    max_tokens.reject("must be at least 1, unless echo or prompt_logprobs is set");
  }
}

}  // namespace tenon

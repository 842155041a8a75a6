#include "server/api_call.h"

#include "frontend/token_text.h"
#include "server/request_log.h"

namespace tenon {

std::string_view id_for_reply(const HttpRequest& request, const Field& body) {
  return request.id_is_clients || !body["request_id"] ? request.request_id : std::string_view();
}

void name_after(const HttpRequest& request, GenerationRequest& generation) {
  generation.label = label_of(request);
  generation.trace_parent = request.trace_parent;
}

ReplyOptions read_reply_options(const Frontend& frontend, const Field& request, std::string_view request_id) {
  const FrontendOptions& served = frontend.options();
  ReplyOptions reply{.id = read_short_string(request["request_id"]),
                     .model = served.served_model_names.front(),
                     .prompt_tokens_details = served.enable_prompt_tokens_details,
                     .tokens_as_ids = served.return_tokens_as_token_ids,
                     .prompt_logprobs = request["prompt_logprobs"].get<int>()};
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

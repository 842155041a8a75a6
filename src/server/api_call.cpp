#include "server/api_call.h"

#include "frontend/token_text.h"
#include "server/request_log.h"

namespace tenon {

void name_after(const HttpRequest& request, GenerationRequest& generation) {
  generation.model = request.admission->model();
  generation.label = label_of(request);
  generation.trace_parent = request.trace_parent;
}

ReplyOptions read_reply_options(const Frontend& frontend, const HttpRequest& http, const Field& request) {
  const FrontendOptions& served = frontend.options();
  ReplyOptions reply{.id = read_short_string(request["request_id"]),
                     .model = http.admission->model().name,
                     .prompt_tokens_details = served.enable_prompt_tokens_details,
                     .tokens_as_ids = served.return_tokens_as_token_ids,
                     .prompt_logprobs = request["prompt_logprobs"].get<int>()};
  // The client's X-Request-Id wins over the body's request_id, but ours does not.
  if (http.id_is_clients || !request["request_id"]) reply.id = repair_utf8(http.request_id);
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
  if (reply.stream && served.enable_force_include_usage) reply.include_usage = reply.continuous_usage = true;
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

#include "server/token_routes.h"

#include <algorithm>

#include "frontend/prompt/conversation.h"
#include "server/writing.h"
#include "text/tokenizer/detokenizer.h"

namespace tenon {
namespace {

class TokenReply final : public PendingResponse {
 public:
  TokenReply(const Frontend& frontend, TokenCall call, std::shared_ptr<WorkLease> lease)
      : lease_(std::move(lease)),
        frontend_(frontend),
        call_(std::move(call)),
        writing_(call_.wanted == TokenCall::Wanted::kText ? write_prompt() : write_tokens()) {}

  bool poll() override { return true; }

  HttpResponse read() override {
    writing_.advance();
    return {.body = json_.take(), .complete = writing_.finished()};
  }

  void cancel() override {}

 private:
  Writing write_tokens() {
    json_.begin_object().member("count", call_.ids.size());
    json_.member("max_model_len", frontend_.engine().limits().max_model_len);
    co_yield write_ids(json_.key("tokens"), call_.ids);
    json_.key("token_strs");
    if (call_.wanted == TokenCall::Wanted::kIdsAndNames) {
      json_.begin_array();
      for (const TokenId id : call_.ids) co_yield json_.value(frontend_.tokenizer()->token_name(id));
      json_.end_array();
    } else {
      json_.value(nullptr);
    }
    json_.end_object();
  }

  Writing write_prompt() {
    Detokenizer detokenizer(*frontend_.tokenizer(), {},
                            {.skip_special_tokens = false, .spaces_between_special_tokens = false});
    json_.begin_object().key("prompt").begin_string();
    for (const TokenId id : call_.ids) {
      json_.text(detokenizer.push(id));
      co_yield json_;
    }
    json_.text(detokenizer.finish()).end_string().end_object();
  }

  std::shared_ptr<WorkLease> lease_;
  const Frontend& frontend_;
  TokenCall call_;
  JsonWriter json_;
  Writing writing_;
};

}  // namespace

TokenCall read_tokenize_call(const Frontend& frontend, const Field& request, const Downloads* downloads,
                             WorkLease& lease) {
  const bool with_names = request["return_token_strs"].get<bool>().value_or(false);
  const auto wanted = with_names ? TokenCall::Wanted::kIdsAndNames : TokenCall::Wanted::kIds;
  if (request["messages"]) return {read_conversation(frontend, request, downloads, lease).ids, wanted};
  const std::string_view text = request["prompt"].text();
  const bool add_special_tokens = request["add_special_tokens"].get<bool>().value_or(true);
  return {tokenize(frontend.tokenizer_for("prompt"), text, add_special_tokens, lease, "prompt"), wanted};
}

TokenCall read_detokenize_call(const Frontend& frontend, const Field& request) {
  const Field tokens = request["tokens"];
  auto ids = tokens.as<std::vector<TokenId>>();
  const EngineLimits& limits = frontend.engine().limits();
  const int size =
      std::max({frontend.tokenizer_for("tokens").size(), limits.vocab_size, limits.input_vocab_size});
  for (const TokenId id : ids) {
    if (id < 0 || id >= size) tokens.reject("holds the id {}, and the vocabulary is 0 to {}", id, size - 1);
  }
  return {std::move(ids), TokenCall::Wanted::kText};
}

std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, TokenCall call,
                                             std::shared_ptr<WorkLease> lease) {
  lease->keep({.firm = kReplyBytes + call.ids.capacity() * sizeof(TokenId)}, "");
  return std::make_unique<TokenReply>(frontend, std::move(call), std::move(lease));
}

}  // namespace tenon

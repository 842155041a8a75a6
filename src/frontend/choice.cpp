#include "frontend/choice.h"

#include <algorithm>

#include "frontend/token_text.h"

namespace tenon {

ChoiceDecoder::ChoiceDecoder(const Frontend& frontend, const GenerationRequest& request, const Prompt& prompt,
                             const StopStrings& stops)
    : frontend_(frontend), request_(request), scanner_(stops) {
  if (frontend.tokenizer() != nullptr)
    detokenizer_.emplace(*frontend.tokenizer(), prompt.ids, request.decode);
}

void ChoiceDecoder::append(RequestUpdate&& update, ChoiceOutput& out) {
  if (count_ == 0) {
    out.prompt_logprobs = std::move(update.prompt_logprobs);
    out.cached_tokens = update.cached_tokens;
  }
  out.finish = update.finish;
  out.error = std::move(update.error);

  const std::string* stop = nullptr;
  for (size_t i = 0; i < update.tokens.size() && stop == nullptr; ++i) {
    if (i < update.logprobs.size()) out.logprobs.push_back(std::move(update.logprobs[i]));
    const bool is_stop_token = update.finish == FinishReason::kStop && i + 1 == update.tokens.size();
    stop = append_token(update.tokens[i], is_stop_token, out);
  }
  if (update.finish && stop == nullptr) stop = flush(out);

  if (stop != nullptr) {
    out.finish = FinishReason::kStop;
    out.stop_reason = *stop;
  } else if (update.finish == FinishReason::kStop) {
    out.stop_reason = reason_for(out.tokens.back());
  }
}

const std::string* ChoiceDecoder::append_token(TokenId token, bool is_stop_token, ChoiceOutput& out) {
  ++count_;
  out.tokens.push_back(token);
  const bool hidden = is_stop_token && !request_.include_stop_str_in_output;
  std::string piece;
  if (detokenizer_) piece = hidden ? detokenizer_->finish() : detokenizer_->push(token);
  const std::string* stop = scanner_.push(piece, count_ > request_.params.min_tokens, out.text);
  if (request_.params.logprobs) {
    if (detokenizer_ && is_stop_token && (hidden || piece.empty())) {
      piece += token_text(*frontend_.tokenizer(), token);
    }
    out.pieces.push_back(std::move(piece));
  }
  if (hidden) detokenizer_.reset();
  return stop;
}

const std::string* ChoiceDecoder::flush(ChoiceOutput& out) {
  const std::string rest = detokenizer_ ? detokenizer_->finish() : "";
  if (!out.pieces.empty()) out.pieces.back() += rest;
  const std::string* stop = scanner_.push(rest, count_ > request_.params.min_tokens, out.text);
  scanner_.finish(out.text);
  return stop;
}

StopReason ChoiceDecoder::reason_for(TokenId stop_token) const {
  if (!request_.ignore_eos && std::ranges::count(frontend_.defaults().eos_token_ids, stop_token) > 0)
    return {};
  return stop_token;
}

}  // namespace tenon

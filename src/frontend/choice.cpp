#include "frontend/choice.h"

#include <algorithm>

#include "frontend/token_text.h"

namespace tenon {

ChoiceDecoder::ChoiceDecoder(const Frontend& frontend, const GenerationRequest& request, const Prompt& prompt,
                             const StopStrings& stops)
    : tokenizer_(frontend.tokenizer()), request_(&request), scanner_(stops) {
  if (tokenizer_ != nullptr) detokenizer_.emplace(*tokenizer_, prompt.ids, request.decode);
}

ChoiceDecoder::Decoded ChoiceDecoder::push(TokenId token, Place place) {
  if (!detokenizer_) return {};
  const bool armed = ++count_ > request_->params.min_tokens;
  const bool hidden = place == Place::kStopToken && !request_->include_stop_str_in_output;
  Decoded out{.piece = hidden ? detokenizer_->finish() : detokenizer_->push(token)};
  if (!hidden && request_->decode.skip_special_tokens &&
      std::ranges::count(request_->marker_tokens, token) > 0) {
    out.piece += detokenizer_->finish();
    out.piece += tokenizer_->token_name(token);
  }
  out.stop = scanner_.push(out.piece, armed, out.text);
  if (place == Place::kStopToken && (hidden || out.piece.empty()))
    out.piece += token_text(*tokenizer_, token);
  if (place != Place::kInside && out.stop == nullptr) {
    const std::string rest = detokenizer_->finish();
    out.piece += rest;
    out.stop = scanner_.push(rest, armed, out.text);
    scanner_.finish(out.text);
  }
  return out;
}

}  // namespace tenon

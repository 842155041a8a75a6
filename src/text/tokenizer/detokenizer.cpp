#include "text/tokenizer/detokenizer.h"

#include <utility>

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/utf8.h"

namespace tenon {

using namespace tokenization;

namespace {

// An unfinished character has three bytes at most, so it began within this many tokens.
constexpr int kContextTokens = 4;

}  // namespace

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context, DecodeOptions options)
    : tokenizer_(&tokenizer), options_(options) {
  size_t begin = context.size();
  for (int shown = 0; begin > 0 && shown < kContextTokens;) shown += is_shown(context[--begin]) ? 1 : 0;
  for (const TokenId id : context.subspan(begin)) push(id);
  after_added_token_ = false;
}

bool Detokenizer::is_shown(TokenId id) const {
  return tokenizer_->pipeline_->name(id) && !(options_.skip_special_tokens && tokenizer_->is_special(id));
}

std::string Detokenizer::push(TokenId id) {
  const Tokenizer::Pipeline& stages = *tokenizer_->pipeline_;
  const auto* added = stages.added.find(id);
  const bool follows_added = std::exchange(after_added_token_, added != nullptr);
  const std::optional<std::string_view> name = added != nullptr ? added->name : stages.vocabulary.name(id);
  if (!name || (added != nullptr && !is_shown(id))) return {};

  // vLLM's rule: only a decoder puts spaces between added tokens, so leaving them out means bypassing it.
  const bool verbatim = !options_.skip_special_tokens && !options_.spaces_between_special_tokens;
  if (verbatim && added != nullptr && follows_added) {
    held_ += added->token.content;
  } else {
    held_ += stages.decoder.bytes(*name, !saw_token_);
  }
  saw_token_ = true;
  return release(/*everything=*/false);
}

std::string Detokenizer::finish() { return release(/*everything=*/true); }

std::string Detokenizer::release(bool everything) {
  const Decoder& decoder = tokenizer_->pipeline_->decoder;
  std::string text;
  std::string_view rest = held_;
  while (true) {
    const size_t valid = valid_prefix_size(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Sequence broken = first_sequence(rest);
    if (broken.kind == Sequence::Kind::kUnfinished && !everything) break;
    text += kReplacementCharacter;
    rest.remove_prefix(decoder.replaces_each_byte() ? 1 : broken.size);
  }
  held_.erase(0, held_.size() - rest.size());

  if (!text.empty() && !std::exchange(saw_text_, true) && text.starts_with(decoder.stripped())) {
    text.erase(0, decoder.stripped().size());
  }
  return text;
}

}  // namespace tenon

#include "frontend/prompt/media_prompt.h"

#include <algorithm>

namespace tenon {
namespace {

constexpr std::string_view kAudioMarker = "<|audio|>";  // not in Llama's vocabulary
constexpr std::string_view kOldAudioMarker = "<|reserved_special_token_0|>";
constexpr TokenId kNoToken = -1;

// The stretches of `text` before, between and after its placeholders.
template <typename Visit>
void split(std::string_view text, const std::vector<std::string>& spellings, const Visit& visit) {
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const auto found = std::ranges::find_if(
        spellings, [&](const std::string& spelling) { return text.substr(at).starts_with(spelling); });
    if (found == spellings.end()) {
      ++at;
      continue;
    }
    visit(text.substr(begin, at - begin));
    begin = at += found->size();
  }
  visit(text.substr(begin));
}

// Idefics3's text for one image, with a single placeholder for each piece.
std::string framed(const PreparedMedia& image, std::string_view placeholder) {
  constexpr std::string_view kFence = "<fake_token_around_image>";
  std::string text;
  for (int row = 1; row <= image.rows; ++row) {
    for (int column = 1; column <= image.columns; ++column)
      text += fmt::format("{}<row_{}_col_{}>{}", kFence, row, column, placeholder);
    text += row == image.rows ? "\n\n" : "\n";
  }
  return text + fmt::format("{0}<global-img>{1}{0}", kFence, placeholder);
}

class Placer {
 public:
  Placer(const Frontend& frontend, std::vector<PreparedMedia> media, WorkLease& lease, std::string_view field)
      : frontend_(frontend),
        spec_(*frontend.engine().limits().media),
        spellings_(placeholder_spellings(frontend)),
        media_(std::move(media)),
        lease_(lease),
        field_(field) {}

  Prompt from_text(std::string text, std::optional<bool> add_special_tokens) {
    if (spec_.family == MediaFamily::kUltravox)
      return from_audio_text(text, add_special_tokens.value_or(false));
    const std::string& start = frontend_.start_token();
    bool adds = add_special_tokens.value_or(start.empty() || !text.starts_with(start));
    if (spec_.family == MediaFamily::kMllama && (!media_.empty() || !add_special_tokens)) {
      insert_start_token(text);
      adds = false;
    }
    const bool frames =
        spec_.family == MediaFamily::kIdefics3 && count_placeholders(text, spellings_) == media_.size();
    // A frame's text may merge with the text around it, so they are tokenized together.
    if (frames) text = with_frames(text);
    return expand(encode(text, adds), spec_.placeholder, frames);
  }

  Prompt from_ids(std::vector<TokenId> ids) {
    if (spec_.family == MediaFamily::kUltravox) {
      for (const std::string& spelling : spellings_) {
        const auto id = frontend_.tokenizer_for(field_).token_id(spelling);
        if (id) std::ranges::replace(ids, *id, kNoToken);
      }
      return expand(ids, kNoToken, false);
    }
    const bool frames = spec_.family == MediaFamily::kIdefics3 &&
                        std::cmp_equal(std::ranges::count(ids, spec_.placeholder), media_.size());
    return expand(frames ? with_frames(ids) : ids, spec_.placeholder, frames);
  }

 private:
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) {
    return tokenize(frontend_.tokenizer_for(field_), text, add_special_tokens, lease_, field_);
  }

  Prompt from_audio_text(std::string_view text, bool add_special_tokens) {
    if (const size_t found = count_placeholders(text, spellings_); found != media_.size())
      reject_count(found);
    std::vector<TokenId> ids;
    split(text, spellings_, [&](std::string_view stretch) {
      std::ranges::copy(encode(stretch, std::exchange(add_special_tokens, false)), std::back_inserter(ids));
      ids.push_back(kNoToken);
    });
    ids.pop_back();
    return expand(ids, kNoToken, false);
  }

  void insert_start_token(std::string& text) const {
    if (text.find(frontend_.start_token()) != std::string::npos) return;
    size_t at = 0;
    while (!spellings_.empty() && std::string_view(text).substr(at).starts_with(spellings_.front()))
      at += spellings_.front().size();
    text.insert(at, frontend_.start_token());
  }

  std::string with_frames(std::string_view text) const {
    std::string result;
    auto next = media_.begin();
    split(text, spellings_, [&](std::string_view stretch) {
      result += stretch;
      if (next != media_.end()) result += framed(*next++, spellings_.front());
    });
    return result;
  }

  std::vector<TokenId> with_frames(const std::vector<TokenId>& ids) {
    const std::string_view placeholder = frontend_.tokenizer_for(field_).token_name(spec_.placeholder);
    std::vector<TokenId> result;
    auto next = media_.begin();
    for (const TokenId id : ids) {
      if (id == spec_.placeholder) {
        std::ranges::copy(encode(framed(*next++, placeholder), false), std::back_inserter(result));
      } else {
        result.push_back(id);
      }
    }
    return result;
  }

  // `ids` has a `marker` for each item, or for each piece, or already for each position.
  Prompt expand(const std::vector<TokenId>& ids, TokenId marker, bool for_each_piece) {
    size_t pieces = 0;
    size_t positions = 0;
    for (const PreparedMedia& prepared : media_) {
      pieces += prepared.item.pieces.size();
      for (const Piece piece : prepared.item.pieces) positions += spec_.tokens_of(piece);
    }
    const auto found = static_cast<size_t>(std::ranges::count(ids, marker));
    const bool expanded = found != (for_each_piece ? pieces : media_.size());
    if (expanded && found != positions) reject_count(found);

    Prompt prompt;
    lease_.add((ids.size() + positions) * sizeof(TokenId), field_);
    prompt.ids.reserve(ids.size() - found + positions);
    const TokenId filler = spec_.is_audio() ? audio_filler() : marker;
    auto rest = ids.begin();
    for (PreparedMedia& prepared : media_) {
      PlacedMedia& placed =
          prompt.media.emplace_back(std::make_shared<const MediaItem>(std::move(prepared.item)));
      for (const Piece piece : placed.item->pieces) {
        const int tokens = spec_.tokens_of(piece);
        if (expanded || for_each_piece || placed.positions.empty()) {
          const auto run = std::find(rest, ids.end(), marker);
          prompt.ids.insert(prompt.ids.end(), rest, run);
          rest = run + (expanded ? tokens : 1);
          if (std::count(run, rest, marker) != rest - run) {
            throw RequestError(std::string(field_), "{} has placeholders that are not in runs of {}", field_,
                               tokens);
          }
        }
        placed.positions.push_back(static_cast<int>(prompt.ids.size()));
        prompt.ids.insert(prompt.ids.end(), tokens, filler);
      }
    }
    prompt.ids.insert(prompt.ids.end(), rest, ids.end());
    return prompt;
  }

  // The repetition penalty counts the prompt, so an end token here would make the model slow to stop.
  TokenId audio_filler() const {
    const int size = frontend_.engine().limits().vocab_size;
    const auto serves = [&](TokenId id) {
      return id < size && std::ranges::count(frontend_.defaults().eos_token_ids, id) == 0;
    };
    const auto reserved = frontend_.tokenizer_for(field_).token_id(kOldAudioMarker);
    if (reserved && serves(*reserved)) return *reserved;
    for (TokenId id = 0; id < size; ++id) {
      if (serves(id)) return id;
    }
    return 0;
  }

  [[noreturn]] void reject_count(size_t found) const {
    const std::string name =
        spellings_.empty() ? fmt::format("id {}", spec_.placeholder) : spellings_.front();
    throw RequestError(std::string(field_),
                       "the prompt has {} of the placeholder {}, and the number of {} items is {}. Each item "
                       "needs exactly one",
                       found, name, spec_.modality(), media_.size());
  }

  const Frontend& frontend_;
  const MediaSpec& spec_;
  const std::vector<std::string> spellings_;
  std::vector<PreparedMedia> media_;
  WorkLease& lease_;
  const std::string_view field_;
};

// Llama 3.2 Vision's image token means nothing without an image. The others' are ordinary tokens too.
bool always_needs_media(const EngineLimits& limits) {
  return limits.media && limits.media->family == MediaFamily::kMllama;
}

}  // namespace

std::vector<std::string> placeholder_spellings(const Frontend& frontend) {
  const std::optional<MediaSpec>& spec = frontend.engine().limits().media;
  if (!spec || spec->family == MediaFamily::kWhisper) return {};
  if (spec->is_audio()) return {std::string(kAudioMarker), std::string(kOldAudioMarker)};
  const Tokenizer* tokenizer = frontend.tokenizer();
  if (tokenizer == nullptr || tokenizer->token_name(spec->placeholder).empty()) return {};
  return {std::string(tokenizer->token_name(spec->placeholder))};
}

size_t count_placeholders(std::string_view text, const std::vector<std::string>& spellings) {
  size_t stretches = 0;
  split(text, spellings, [&](std::string_view) { ++stretches; });
  return stretches - 1;
}

void check_media_count(const EngineLimits& limits, size_t count, std::string_view field) {
  if (std::cmp_less_equal(count, limits.max_media_items)) return;
  if (!limits.media) throw RequestError(std::string(field), "this model takes only text");
  throw RequestError(std::string(field),
                     "the number of {} items is {}, and the limit is {} (--limit-mm-per-prompt)",
                     limits.media->modality(), count, limits.max_media_items);
}

Prompt prompt_from_text(const Frontend& frontend, std::string text, std::optional<bool> add_special_tokens,
                        std::vector<PreparedMedia> media, WorkLease& lease, std::string_view field) {
  const EngineLimits& limits = frontend.engine().limits();
  check_media_count(limits, media.size(), field);
  lease.add(text.capacity(), field);
  if (!limits.media) {
    return {tokenize(frontend.tokenizer_for(field), text, add_special_tokens.value_or(false), lease, field),
            std::move(text)};
  }
  lease.add(text.size(), field);
  Prompt prompt = Placer(frontend, std::move(media), lease, field).from_text(text, add_special_tokens);
  if (prompt.media.empty()) prompt.text = std::move(text);
  return prompt;
}

Prompt prompt_from_ids(const Frontend& frontend, std::vector<TokenId> ids, std::vector<PreparedMedia> media,
                       WorkLease& lease, std::string_view field) {
  const EngineLimits& limits = frontend.engine().limits();
  check_media_count(limits, media.size(), field);
  if (media.empty() && !always_needs_media(limits)) return {std::move(ids)};
  if (std::ranges::count(ids, kNoToken) > 0) {
    throw RequestError(std::string(field), "{} has token id {}, which no vocabulary has", field, kNoToken);
  }
  return Placer(frontend, std::move(media), lease, field).from_ids(std::move(ids));
}

}  // namespace tenon

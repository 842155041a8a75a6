#include "frontend/prompt/media_prompt.h"

#include <algorithm>

namespace tenon {
namespace {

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

class Placer {
 public:
  Placer(const Frontend& frontend, std::vector<PreparedMedia> media, WorkLease& lease, std::string_view field)
      : frontend_(frontend),
        spec_(*frontend.engine().limits().media),
        rules_(frontend.media_processor().value().placeholders()),
        marker_(rules_.image_marker.value_or(spec_.placeholder)),
        spellings_(placeholder_spellings(frontend)),
        media_(std::move(media)),
        lease_(lease),
        field_(field) {}

  Prompt from_text(std::string text, std::optional<bool> add_special_tokens) {
    if (spec_.is_audio()) return from_audio_text(text, add_special_tokens.value_or(false));
    const std::string& start = frontend_.start_token();
    bool adds = add_special_tokens.value_or(start.empty() || !text.starts_with(start));
    if (rules_.start_token_follows_markers && (!media_.empty() || !add_special_tokens)) {
      insert_start_token(text);
      adds = false;
    }
    const bool frames = lacks_frames(count_placeholders(text, spellings_), [&] {
      return text.find(name_of(spec_.placeholder)) != std::string::npos;
    });
    // A frame's text may merge with the text around it, so they are tokenized together.
    if (frames) text = with_frames(text);
    return expand(encode(text, adds), spec_.placeholder, frames);
  }

  Prompt from_ids(std::vector<TokenId> ids) {
    if (spec_.is_audio()) {
      for (const std::string& spelling : spellings_) {
        if (const auto id = tokenizer().token_id(spelling)) std::ranges::replace(ids, *id, kNoToken);
      }
      return expand(ids, kNoToken, false);
    }
    const bool frames = lacks_frames(std::ranges::count(ids, marker_),
                                     [&] { return std::ranges::count(ids, spec_.placeholder) > 0; });
    return expand(frames ? with_frames(ids) : ids, spec_.placeholder, frames);
  }

 private:
  const Tokenizer& tokenizer() const { return frontend_.tokenizer_for(field_); }
  std::string_view name_of(TokenId id) const { return tokenizer().token_name(id); }

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) {
    return tokenize(tokenizer(), text, add_special_tokens, lease_, field_);
  }

  Prompt from_audio_text(std::string_view text, bool add_special_tokens) {
    if (const size_t found = count_placeholders(text, spellings_); found != media_.size())
      reject_count(found, kNoToken);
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

  template <typename Test>
  bool lacks_frames(size_t markers, const Test& has_placeholders) const {
    if (!rules_.frame || media_.empty()) return false;
    if (marker_ == spec_.placeholder) return markers == media_.size();
    // Such a marker stays in its frame, so an expanded prompt has as many.
    if (markers != media_.size()) reject_count(markers, marker_);
    return !has_placeholders();
  }

  std::string frame_of(const PreparedMedia& image) const {
    return rules_.frame(image, [this](TokenId id) { return name_of(id); });
  }

  std::string with_frames(std::string_view text) const {
    std::string result;
    auto next = media_.begin();
    split(text, spellings_, [&](std::string_view stretch) {
      result += stretch;
      if (next != media_.end()) result += frame_of(*next++);
    });
    return result;
  }

  // Empty unless the token is nothing but line breaks.
  std::string line_breaks_of(TokenId id) const {
    std::string text = tokenizer().token_bytes(id);
    return text.find_first_not_of('\n') == std::string::npos ? text : "";
  }

  std::vector<TokenId> with_frames(const std::vector<TokenId>& ids) {
    std::vector<TokenId> result;
    auto next = media_.begin();
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != marker_) {
        result.push_back(ids[i]);
        continue;
      }
      // Line breaks at a frame's ends join those beside it, as they would in a text.
      const std::string frame = frame_of(*next++);
      const std::string before =
          frame.starts_with('\n') && !result.empty() ? line_breaks_of(result.back()) : "";
      const std::string after = frame.ends_with('\n') && i + 1 < ids.size() ? line_breaks_of(ids[i + 1]) : "";
      if (!before.empty()) result.pop_back();
      if (!after.empty()) ++i;
      std::ranges::copy(encode(fmt::format("{}{}{}", before, frame, after), false),
                        std::back_inserter(result));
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
    if (expanded && found != positions) reject_count(found, marker);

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
    const auto reserved = tokenizer().token_id(rules_.audio_filler);
    if (reserved && serves(*reserved)) return *reserved;
    for (TokenId id = 0; id < size; ++id) {
      if (serves(id)) return id;
    }
    return 0;
  }

  [[noreturn]] void reject_count(size_t found, TokenId token) const {
    const std::string name = spellings_.empty()  ? fmt::format("id {}", token)
                             : token == kNoToken ? spellings_.front()
                                                 : std::string(name_of(token));
    throw RequestError(std::string(field_),
                       "the prompt has {} of the placeholder {}, and the number of {} items is {}. Each item "
                       "needs exactly one",
                       found, name, spec_.modality(), media_.size());
  }

  const Frontend& frontend_;
  const MediaSpec& spec_;
  const PlaceholderRules& rules_;
  const TokenId marker_;  // of an image
  const std::vector<std::string> spellings_;
  std::vector<PreparedMedia> media_;
  WorkLease& lease_;
  const std::string_view field_;
};

}  // namespace

std::vector<std::string> placeholder_spellings(const Frontend& frontend) {
  const std::optional<MediaSpec>& spec = frontend.engine().limits().media;
  if (!spec) return {};
  const PlaceholderRules& rules = frontend.media_processor().value().placeholders();
  if (spec->is_audio()) return rules.audio_markers;
  const Tokenizer* tokenizer = frontend.tokenizer();
  const TokenId marker = rules.image_marker.value_or(spec->placeholder);
  if (tokenizer == nullptr || tokenizer->token_name(marker).empty()) return {};
  return {std::string(tokenizer->token_name(marker))};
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
  const std::optional<MediaProcessor>& processor = frontend.media_processor();
  if (media.empty() && !(processor && processor->placeholders().marker_needs_image)) return {std::move(ids)};
  if (std::ranges::count(ids, kNoToken) > 0) {
    throw RequestError(std::string(field), "{} has token id {}, which no vocabulary has", field, kNoToken);
  }
  return Placer(frontend, std::move(media), lease, field).from_ids(std::move(ids));
}

}  // namespace tenon

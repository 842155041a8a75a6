#include "frontend/prompt/media_prompt.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <deque>
#include "frontend/prompt/placeholders.h"

namespace tenon {
namespace {

constexpr TokenId kNoToken = -1;

bool is_video(const PreparedMedia& media) { return media.item.is_video(); }

void check_media_counts(const EngineLimits& limits, const std::vector<PreparedMedia>& media,
                        std::string_view field) {
  const size_t videos = std::ranges::count_if(media, is_video);
  check_media_count(limits, "video", videos, field);
  check_media_count(limits, limits.media ? limits.media->modality() : "image", media.size() - videos, field);
}

class Placer {
 public:
  Placer(const Frontend& frontend, std::vector<PreparedMedia> media, WorkLease& lease, std::string_view field)
      : frontend_(frontend),
        spec_(*frontend.engine().limits().media),
        rules_(frontend.media_processor().value().placeholders()),
        marker_(rules_.image_marker.value_or(spec_.placeholder)),
        placeholders_(placeholders_of(frontend)),
        media_(std::move(media)),
        lease_(lease),
        field_(field) {
    if (spec_.has_any_size())
      std::ranges::for_each(media_, [&](const PreparedMedia& one) { check_length(one); });
  }

  Prompt from_text(std::string text, std::optional<bool> add_special_tokens) {
    if (spec_.is_audio()) return from_audio_text(text, add_special_tokens.value_or(false));
    const std::string& start = frontend_.start_token();
    bool adds = add_special_tokens.value_or(start.empty() || !text.starts_with(start));
    if (rules_.start_token_follows_markers && (!media_.empty() || !add_special_tokens)) {
      insert_start_token(text);
      adds = false;
    }
    if (takes_video()) {
      std::vector<bool> markers;
      split_at_placeholders(text, spellings_, [&](std::string_view, std::string_view marker) {
        if (!marker.empty()) markers.push_back(marker == placeholders_.video);
      });
      if (follow(markers) && rules_.video_frame_encloses_pieces) {
        boost::replace_all(text, placeholders_.before + placeholders_.video + placeholders_.after,
                           placeholders_.video);
      }
    }
    const bool frames = lacks_frames(count_placeholders(text, spellings_), [&] {
      return text.find(name_of(spec_.placeholder)) != std::string::npos;
    });
    // A frame's text may merge with the text around it, so they are tokenized together.
    if (frames) text = with_frames(text);
    return expand(with_one_placeholder(encode(text, adds)), spec_.placeholder, frames);
  }

  Prompt from_ids(std::vector<TokenId> ids) {
    if (spec_.is_audio()) {
      for (const std::string& spelling : spellings_) {
        if (const auto id = tokenizer().token_id(spelling)) std::ranges::replace(ids, *id, kNoToken);
      }
      return expand(ids, kNoToken, false);
    }
    if (takes_video()) {
      std::vector<bool> markers;
      for (const TokenId id : ids) {
        if (id == marker_ || id == spec_.video_placeholder) markers.push_back(id != marker_);
      }
      if (follow(markers) && rules_.video_frame_encloses_pieces) {
        boost::replace_all(ids, std::array{spec_.image_start, spec_.video_placeholder, spec_.image_end},
                           std::array{spec_.video_placeholder});
      }
      ids = with_one_placeholder(std::move(ids));
    }
    const bool frames = lacks_frames(std::ranges::count(ids, marker_),
                                     [&] { return std::ranges::count(ids, spec_.placeholder) > 0; });
    // A bare run of placeholders needs no tokenizer.
    if (!frames || (takes_video() &&
                    std::ranges::all_of(media_, &std::vector<double>::empty, &PreparedMedia::seconds))) {
      return expand(ids, spec_.placeholder, false);
    }
    return expand(with_one_placeholder(with_frames(ids)), spec_.placeholder, true);
  }

 private:
  const Tokenizer& tokenizer() const { return frontend_.tokenizer_for(field_); }
  std::string_view name_of(TokenId id) const { return tokenizer().token_name(id); }

  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) {
    return tokenize(tokenizer(), text, add_special_tokens, lease_, field_);
  }

  bool takes_video() const { return spec_.video_frames > 0; }

  size_t tokens_of(const PreparedMedia& media) const {
    size_t tokens = 0;
    for (const Piece piece : media.item.pieces) tokens += spec_.tokens_of(piece);
    return tokens;
  }

  // Before any of its ids is made, and with the remedy that is its own.
  void check_length(const PreparedMedia& media) const {
    const int most = frontend_.engine().limits().max_model_len;
    if (std::cmp_less(tokens_of(media), most)) return;
    throw RequestError(
        std::string(field_),
        "{} has {} of {} tokens, but this model's maximum context length is {} tokens. Lower {} in "
        "mm_processor_kwargs, or start with a larger --max-model-len",
        field_, is_video(media) ? "a video" : "an image", tokens_of(media), most,
        is_video(media) ? "fps, max_frames or max_pixels" : "max_pixels");
  }

  // Deals the images and the videos to `markers`, each of which says whether it is a video's. Returns whether
  // there is one for each item, and not already one for each position.
  bool follow(const std::vector<bool>& markers) {
    std::array<std::deque<PreparedMedia>, 2> waiting;
    std::array<size_t, 2> positions{};
    const bool is_expanded = markers.size() != media_.size();
    for (PreparedMedia& media : std::exchange(media_, {})) {
      const size_t kind = is_video(media) ? 1 : 0;
      positions[kind] += tokens_of(media);
      waiting[kind].push_back(std::move(media));
    }
    const auto count = [&](size_t kind) {
      return static_cast<size_t>(std::ranges::count(markers, kind == 1));
    };
    if (!is_expanded || count(0) != positions[0] || count(1) != positions[1]) {
      if (count(0) != waiting[0].size()) reject_count(count(0), marker_, "image", waiting[0].size());
      if (count(1) != waiting[1].size())
        reject_count(count(1), spec_.video_placeholder, "video", waiting[1].size());
    }
    for (auto marker = markers.begin(); marker != markers.end();) {
      std::deque<PreparedMedia>& items = waiting[*marker ? 1 : 0];
      const auto run = static_cast<ptrdiff_t>(is_expanded ? tokens_of(items.front()) : 1);
      if (std::count(marker, marker + run, *marker) != run) reject_runs(run);
      marker += run;
      media_.push_back(std::move(items.front()));
      items.pop_front();
    }
    return !is_expanded;
  }

  // Once the items are in order, an image's placeholder can stand for a video's.
  std::vector<TokenId> with_one_placeholder(std::vector<TokenId> ids) const {
    if (takes_video()) std::ranges::replace(ids, spec_.video_placeholder, spec_.placeholder);
    return ids;
  }

  Prompt from_audio_text(std::string_view text, bool add_special_tokens) {
    if (const size_t found = count_placeholders(text, spellings_); found != media_.size())
      reject_count(found, kNoToken);
    std::vector<TokenId> ids;
    split_at_placeholders(text, spellings_, [&](std::string_view stretch, std::string_view) {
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
    split_at_placeholders(text, spellings_, [&](std::string_view stretch, std::string_view) {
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
      positions += tokens_of(prepared);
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
          if (std::count(run, rest, marker) != rest - run) reject_runs(tokens);
        }
        placed.positions.push_back(static_cast<int>(prompt.ids.size()));
        prompt.ids.insert(prompt.ids.end(), tokens,
                          placed.item->is_video() ? spec_.video_placeholder : filler);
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

  [[noreturn]] void reject_runs(ptrdiff_t tokens) const {
    throw RequestError(std::string(field_), "{} has placeholders that are not in runs of {}", field_, tokens);
  }

  [[noreturn]] void reject_count(size_t found, TokenId token) const {
    reject_count(found, token, spec_.modality(), media_.size());
  }

  [[noreturn]] void reject_count(size_t found, TokenId token, std::string_view modality, size_t items) const {
    const std::string name = spellings_.empty()  ? fmt::format("id {}", token)
                             : token == kNoToken ? spellings_.front()
                                                 : std::string(name_of(token));
    throw RequestError(std::string(field_),
                       "the prompt has {} of the placeholder {}, and the number of {} items is {}. Each item "
                       "needs exactly one",
                       found, name, modality, items);
  }

  const Frontend& frontend_;
  const MediaSpec& spec_;
  const PlaceholderRules& rules_;
  const TokenId marker_;  // of an image
  const Placeholders placeholders_;
  const std::vector<std::string>& spellings_ = placeholders_.spellings;
  std::vector<PreparedMedia> media_;
  WorkLease& lease_;
  const std::string_view field_;
};

}  // namespace

void check_media_count(const EngineLimits& limits, std::string_view modality, size_t count,
                       std::string_view field) {
  if (count == 0) return;
  if (!limits.media) throw RequestError(std::string(field), "this model takes only text");
  if (!takes_modality(limits, modality)) {
    throw RequestError(std::string(field), "{} has {} input, and this model takes only {}", field, modality,
                       modalities_of(limits));
  }
  if (const int most = modality == "video" ? limits.max_videos : limits.max_media_items;
      std::cmp_greater(count, most)) {
    throw RequestError(std::string(field),
                       "the number of {} items is {}, and the limit is {} (--limit-mm-per-prompt)", modality,
                       count, most);
  }
}

bool takes_modality(const EngineLimits& limits, std::string_view modality) {
  return limits.media &&
         (modality == limits.media->modality() || (modality == "video" && limits.media->video_frames > 0));
}

std::string modalities_of(const EngineLimits& limits) {
  if (!limits.media) return "text";
  return takes_modality(limits, "video") ? "text, image and video"
                                         : fmt::format("text and {}", limits.media->modality());
}

Prompt prompt_from_text(const Frontend& frontend, std::string text, std::optional<bool> add_special_tokens,
                        std::vector<PreparedMedia> media, WorkLease& lease, std::string_view field) {
  const EngineLimits& limits = frontend.engine().limits();
  check_media_counts(limits, media, field);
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
  check_media_counts(limits, media, field);
  const std::optional<MediaProcessor>& processor = frontend.media_processor();
  if (media.empty() && !(processor && processor->placeholders().marker_needs_image)) return {std::move(ids)};
  if (std::ranges::count(ids, kNoToken) > 0) {
    throw RequestError(std::string(field), "{} has token id {}, which no vocabulary has", field, kNoToken);
  }
  return Placer(frontend, std::move(media), lease, field).from_ids(std::move(ids));
}

}  // namespace tenon

#include "frontend/speech/transcription.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "engine/check_request.h"
#include "frontend/generation_cost.h"
#include "frontend/speech/words.h"

namespace tenon {
namespace {

// Noise can make every window end a moment after it began. Once a clip has taken this many times the windows
// that would tile it, the rest do tile it, which bounds a request's time and memory.
constexpr int kOverlapFactor = 4;

float compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> packed(size);
  if (compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  return static_cast<float>(text.size()) / static_cast<float>(size);
}

// Asks which of `choices` is likeliest after the start token, and how likely.
GenerationRequest question(std::vector<TokenId> context, TokenId start, std::vector<TokenId> choices) {
  context.push_back(start);
  return {
      .prompts = {{.ids = std::move(context)}},
      .params = {.temperature = 0, .allowed_token_ids = std::move(choices), .max_tokens = 1, .logprobs = 0}};
}

}  // namespace

Transcription::Transcription(const Frontend& frontend, TranscriptionRequest request, Delivery delivery,
                             WorkLease& lease, uint64_t reader_bytes, std::function<void()> wake)
    : frontend_(frontend), request_(std::move(request)), delivery_(delivery), wake_(std::move(wake)) {
  // Other passes may come first, and a fault must show now.
  const GenerationRequest writing = request_for(Pass::kWrite);
  const Prompt& prompt = writing.prompts.front();
  check_request(
      {.prompt = prompt.ids, .params = writing.params, .priority = writing.priority, .media = prompt.media},
      frontend.engine().limits());
  lease.keep({worst_case_bytes() + reader_bytes}, "file");
  start(request_.language == nullptr ? Pass::kDetectLanguage : first_pass());
}

int Transcription::windows_free_to_overlap() const {
  return kOverlapFactor * (request_.clip->frames() / request_.clip->window_frames() + 1);
}

uint64_t Transcription::worst_case_bytes() const {
  constexpr uint64_t kGrowth = 2;  // a vector's capacity over its size
  const EngineLimits& limits = frontend_.engine().limits();
  const uint64_t windows = windows_free_to_overlap() + windows_free_to_overlap() / kOverlapFactor;
  const uint64_t tokens = (windows + 1) * limits.max_model_len;
  GenerationRequest writing = request_for(Pass::kWrite);
  writing.prompts.front().media.clear();
  const uint64_t token_bytes = sizeof(TokenId) + (request_.token_times ? sizeof(int) : 0);
  // Only a window's last segment can have fewer than two timestamps and a token between them.
  const uint64_t segments = tokens / 3 + windows + 1;
  const uint64_t aligning = request_.token_times ? alignment_bytes(limits.alignment, limits.max_model_len,
                                                                   request_.clip->sounding_keys(0))
                                                 : 0;
  return request_.clip->held_bytes() + cost_of(writing, limits, frontend_.block_size()).charge.firm +
         aligning + kGrowth * (tokens * token_bytes + segments * sizeof(TranscriptSegment));
}

// Those of the window that the model has read: all, unless a limit on their number came before the end token.
std::span<const TokenId> Transcription::tokens_read() const {
  return std::span(window_.tokens)
      .first(window_.tokens.size() - (window_.finish == FinishReason::kStop ? 0 : 1));
}

GenerationRequest Transcription::request_for(Pass pass) const {
  const WhisperSettings& whisper = *request_.whisper;
  GenerationRequest result;
  if (pass == Pass::kDetectLanguage) {
    std::vector<TokenId> ids;
    std::ranges::transform(whisper.languages, std::back_inserter(ids), &LanguageToken::id);
    result = question({}, whisper.start, std::move(ids));
  } else if (pass == Pass::kScoreSilence) {
    result = question(request_.context, whisper.start, {whisper.no_speech});
    // Now, since the encoder's output is not kept for long.
    if (request_.token_times) result.probe = Probe::kKeys;
  } else if (pass == Pass::kAlign) {
    std::vector<TokenId> ids = request_.decoder_prompt();
    ids.insert(ids.end(), tokens_read().begin(), tokens_read().end() - 1);
    result = question(std::move(ids), tokens_read().back(), {whisper.rules.end_of_text});
    result.probe = Probe::kQueries;
  } else {
    result = request_.generation;
    result.prompts = {{.ids = request_.decoder_prompt()}};
    result.params.stop_token_ids.push_back(whisper.rules.end_of_text);
    if (result.params.seed) *result.params.seed += windows_done_;
    if (request_.scores) result.params.logprobs = 0;
    result.make_constraint = [settings = request_.whisper,
                              timed = request_.writes_timestamps()]() -> Constraint {
      return [settings, timed](std::span<const TokenId> output, std::span<float> logits) {
        suppress_tokens(settings->rules, output, logits);
        if (timed) constrain_timestamps(settings->rules, output, logits);
      };
    };
  }
  result.cache_salt = request_.generation.cache_salt;
  result.priority = request_.generation.priority;
  result.label = request_.generation.label;
  result.metered = pass == Pass::kWrite;
  result.prompts.front().media = {{request_.clip->window(seek_), {0}}};
  result.model = request_.generation.model;
  return result;
}

Transcription::Pass Transcription::first_pass() const {
  return request_.scores ? Pass::kScoreSilence : Pass::kWrite;
}

void Transcription::start(Pass pass) {
  pass_ = pass;
  GenerationRequest next = request_for(pass);
  if (pass == Pass::kWrite) transcript_.prompt_tokens += next.prompts.front().ids.size();
  generation_.emplace(frontend_, std::move(next), delivery_, nullptr, 0, wake_);
}

void Transcription::advance() {
  if (is_aligned_.exchange(false) && !transcript_.finish) end_window();
  if (!generation_) return;
  // There is one choice, so there is at most one part.
  for (ChoiceOutput& output : generation_->take()) {
    if (output.failed()) return end(output.finish.value(), output.error);
    if (pass_ == Pass::kDetectLanguage) {
      request_.language =
          std::ranges::find(request_.whisper->languages, output.tokens.at(0), &LanguageToken::id)->language;
      start(first_pass());
    } else if (pass_ == Pass::kScoreSilence) {
      window_.no_speech_prob = std::exp(output.logprobs.at(0).chosen.logprob);
      window_.attention.keys = std::move(output.probed);
      start(Pass::kWrite);
    } else if (pass_ == Pass::kAlign) {
      start_aligning(std::move(output.probed));
    } else {
      take_tokens(output);
      if (!output.finish) return;
      window_.finish = *output.finish;
      request_.token_times && !tokens_read().empty() ? start(Pass::kAlign) : end_window();
    }
  }
}

void Transcription::start_aligning(std::vector<float> queries) {
  const auto first = static_cast<int>(request_.decoder_prompt().size());
  window_.attention.queries = std::move(queries);
  window_.attention.rows = Range{0, static_cast<int>(tokens_read().size())} + first;
  window_.attention.sounding = request_.clip->sounding_keys(seek_);
  aligner_ = std::jthread([this](const std::stop_token& stop) {
    window_.aligned = align_rows(frontend_.engine().limits().alignment, window_.attention, stop);
    is_aligned_ = true;
    wake_();
  });
}

void Transcription::take_tokens(const ChoiceOutput& output) {
  transcript_.completion_tokens += output.tokens.size();
  window_.tokens.insert(window_.tokens.end(), output.tokens.begin(), output.tokens.end());
  if (output.finish == FinishReason::kStop) window_.tokens.pop_back();
  for (const PositionLogprobs& position : output.logprobs) window_.logprob_sum += position.chosen.logprob;
  window_.logprob_count += output.logprobs.size();
  keep_tokens(count_settled(request_.whisper->rules, window_.tokens));
}

// Makes the transcript end with the window's first `count` tokens.
void Transcription::keep_tokens(size_t count) {
  for (size_t i = transcript_.tokens.size() - window_.first_token; i < count; ++i) {
    transcript_.tokens.push_back(window_.tokens[i]);
  }
}

void Transcription::end_window() {
  const WhisperClip& clip = *request_.clip;
  const WhisperRules& rules = request_.whisper->rules;
  WindowScores scores;
  if (request_.scores) {
    scores = {static_cast<float>(window_.logprob_sum / static_cast<double>(window_.logprob_count)),
              compression_ratio(decode_text(*frontend_.tokenizer(), rules, window_.tokens)),
              window_.no_speech_prob};
  }
  const int frames = std::clamp(clip.frames() - seek_, 1, clip.window_frames());
  const WindowSplit split =
      split_window(rules, window_.tokens, frames, ++windows_done_ <= windows_free_to_overlap());
  for (const Segment& segment : split.segments) {
    keep_tokens(segment.end_token);
    const Segment placed{seek_ + segment.start, seek_ + segment.end,
                         window_.first_token + segment.first_token, window_.first_token + segment.end_token};
    transcript_.segments.push_back({placed, seek_, scores});
  }

  // The row that reads a token attends to the next, so its time is that token's end.
  for (size_t i = 0; request_.token_times && window_.first_token + i < transcript_.tokens.size(); ++i) {
    const std::vector<int>& keys = window_.aligned;
    const int key = keys.empty() ? 0 : keys[std::min(i, keys.size() - 1)];
    transcript_.token_ends.push_back(seek_ + key * kFramesPerTimestamp);
  }
  seek_ += split.advance;
  if (seek_ >= clip.frames()) return end(window_.finish);
  window_ = {.first_token = transcript_.tokens.size()};
  start(first_pass());
}

void Transcription::end(FinishReason finish, std::string error) {
  transcript_.finish = finish;
  transcript_.error = std::move(error);
  generation_.reset();
}

void Transcription::cancel() {
  if (!transcript_.finish) end(FinishReason::kAbort);
}

}  // namespace tenon

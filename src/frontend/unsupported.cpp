#include "frontend/unsupported.h"

#include <algorithm>
#include <array>

namespace tenon {
namespace {

struct Unsupported {
  std::string_view name;
  // Values that ask for nothing, as JSON. Many clients send them unprompted. Null always passes.
  std::array<std::string_view, 2> neutral;
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    // Other ways to decode.
    {"best_of", {"1"}},
    {"use_beam_search", {"false"}},
    {"length_penalty", {"1"}},
    {"early_stopping", {"false"}},
    {"suffix", {R"("")"}},
    {"prediction"},
    {"logits_processors", {"[]"}},
    {"logprob_token_ids", {"[]"}},
    {"repetition_detection"},
    {"truncation_side", {R"("left")"}},
    // Structured output.
    {"structural_tag"},
    {"guided_decoding_backend", {R"("xgrammar")", R"("auto")"}},
    // Tools and reasoning.
    {"functions", {"[]"}},
    {"function_call", {R"("none")", R"("auto")"}},
    {"web_search_options"},
    {"documents", {"[]"}},
    {"thinking_token_budget"},
    // Media.
    {"modalities", {R"(["text"])"}},
    {"audio"},
    {"prompt_embeds"},
    // Features of other servers.
    {"chat_template"},
    {"kv_transfer_params", {"{}"}},
    {"vllm_xargs", {"{}"}},
});

}  // namespace

void refuse_unsupported_fields(const Field& request) {
  for (const auto& [name, neutral] : kUnsupported) {
    const Field field = request[name];
    const auto holds = [&](std::string_view value) { return !value.empty() && field.equals(value); };
    if (!field || std::ranges::any_of(neutral, holds)) continue;
    if (neutral[0].empty()) field.reject("is not supported: leave it out");
    field.reject("is not supported: leave it out, or set it to {}", neutral[0]);
  }
}

}  // namespace tenon

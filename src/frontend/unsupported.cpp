#include "frontend/unsupported.h"

#include <algorithm>
#include <array>
#include <span>

namespace tenon {
namespace {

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

constexpr auto kUnsupportedInPooling = std::to_array<Unsupported>({
    {"chat_template"},
    {"stream", {"false"}},
    {"padding", {R"("do_not_pad")"}},
    {"prompt_embeds"},
    {"late_chunking_params"},
    {"step_tag_id"},
    {"returned_token_ids"},
    // Cohere's.
    {"max_chunks_per_doc"},
    {"rank_fields", {R"(["text"])", "[]"}},
});

}  // namespace

void refuse_unsupported_fields(const Field& request, Task task) {
  using List = std::span<const Unsupported>;
  refuse_fields(request, task == Task::kPool ? List(kUnsupportedInPooling) : List(kUnsupported));
}

void refuse_fields(const Field& object, std::span<const Unsupported> fields) {
  for (const auto& [name, neutral] : fields) {
    const Field field = object[name];
    const auto holds = [&](std::string_view value) { return !value.empty() && field.equals(value); };
    if (!field || std::ranges::any_of(neutral, holds)) continue;
    if (neutral[0].empty()) field.reject("is not supported: leave it out");
    field.reject("is not supported: leave it out, or set it to {}", neutral[0]);
  }
}

}  // namespace tenon

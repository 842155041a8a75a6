#include "flags/speculation.h"

#include <algorithm>
#include <array>

#include <cctype>
#include "base/error.h"

namespace tenon {
namespace {

using Method = SpeculationOptions::Method;

constexpr int kLongestLookup = 1024;

// A key of vLLM's that is refused, unless it has the value that describes what Tenon does.
struct ForeignKey {
  std::string_view name;
  std::string_view harmless;
  std::string_view reason;
};

constexpr std::string_view kExact =
    "a draft token is accepted only if it is the token that the model samples";
constexpr std::string_view kChain = "draft tokens form one chain, which is made a token at a time";
constexpr auto kForeignKeys = std::to_array<ForeignKey>({
    {"draft_tensor_parallel_size", "1",
     "a draft model runs on one rank, and a head on those of the last stage"},
    {"max_model_len", "", "a draft model drafts up to its own length or --max-model-len"},
    {"enforce_eager", "", "--enforce-eager applies to the draft model too"},
    {"code_revision", "", "Tenon runs no code from a model's repository"},
    {"disable_logprobs", "false", "log-probabilities are those that a request gets without speculation"},
    {"acceptance_method", "", kExact},
    {"rejection_sample_method", "", kExact},
    {"posterior_threshold", "", kExact},
    {"posterior_alpha", "", kExact},
    {"speculative_token_tree", "", kChain},
    {"parallel_drafting", "false", kChain},
    {"disable_mqa_scorer", "false", "a sequence's draft tokens are always checked together"},
    {"disable_padded_drafter_batch", "true", "a draft model's batch is never padded"},
});

void refuse_key(const std::string& key, const FlagValue& value) {
  const auto known = std::ranges::find(kForeignKeys, key, &ForeignKey::name);
  if (known == kForeignKeys.end()) {
    throw UsageError(
        "{} is not supported: the keys are method, num_speculative_tokens, disable_by_batch_size, "
        "prompt_lookup_min, prompt_lookup_max, model, revision and quantization",
        value.source());
  }
  if (known->harmless.empty() || value.text() != known->harmless) {
    throw UsageError("{} is not supported: {}", value.source(), known->reason);
  }
}

// vLLM once had a name for each family's MTP layer, such as qwen3_next_mtp.
Method method_of(const FlagValue& value) {
  constexpr std::array kMethods{Method::kNgram, Method::kDraftModel, Method::kMtp, Method::kEagle3};
  if (value.text().ends_with("_mtp")) return Method::kMtp;
  return kMethods.at(value.choice({"ngram", "draft_model", "mtp", "eagle3"}));
}

// As in vLLM, a draft's name may tell what it is.
Method method_for(std::string model) {
  std::ranges::transform(model, model.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return model.find("eagle3") != std::string::npos ? Method::kEagle3 : Method::kDraftModel;
}

// What has been read, before the defaults that depend on other keys.
struct Given {
  SpeculationOptions options{.tokens = SpeculationOptions::kUsualTokens};
  std::optional<int> lookup_min;
  std::optional<int> lookup_max;
  bool names_ngram = false;  // as its model, which is vLLM's older way
  std::string ngram_key;     // any one that was given, and applies only to that method
  std::string model_key;
  std::string quantization_key;

  void read(const std::string& key, const FlagValue& value) {
    if (key == "method") {
      options.method = method_of(value);
    } else if (key == "num_speculative_tokens") {
      options.tokens = value.integer(1, SpeculationOptions::kMostTokens);
    } else if (key == "disable_by_batch_size") {
      options.disable_by_batch_size = value.integer(2);
    } else if (key == "prompt_lookup_min" || key == "prompt_lookup_max") {
      (key.ends_with("min") ? lookup_min : lookup_max) = value.integer(1, kLongestLookup);
      ngram_key = value.source();
    } else if (key == "model" && (value.text() == "ngram" || value.text() == "[ngram]")) {
      names_ngram = true;
    } else if (key == "model" || key == "revision") {
      (key == "model" ? options.model : options.revision) = value.nonempty_text();
      model_key = value.source();
    } else if (key == "quantization") {
      options.quantization = value.quantization();
      quantization_key = value.source();
    } else {
      refuse_key(key, value);
    }
  }
};

}  // namespace

SpeculationOptions speculation_options(const FlagValue& value) {
  Given given;
  bool is_empty = true;
  value.for_each_member([&](const std::string& key, const FlagValue& member) {
    if (member.text() == "null" || member.is_none()) return;
    is_empty = false;
    given.read(key, member);
  });
  if (is_empty) return {};

  SpeculationOptions& options = given.options;
  if (options.method == Method::kOff)
    options.method = given.names_ngram ? Method::kNgram : method_for(options.model);
  const bool is_ngram = options.method == Method::kNgram;
  if (options.names_model() && options.model.empty()) {
    throw UsageError(R"({} needs a draft "model", or the "method" ngram or mtp)", value.source());
  }
  const auto refuse_unless = [](bool applies, const std::string& key, std::string_view methods) {
    if (!applies && !key.empty()) throw UsageError("{} applies only to the {}", key, methods);
  };
  refuse_unless(is_ngram, given.ngram_key, "method ngram");
  refuse_unless(options.names_model(), given.model_key, "methods draft_model and eagle3");
  refuse_unless(!is_ngram, given.quantization_key, "methods draft_model, mtp and eagle3");
  options.lookup_max = given.lookup_max.value_or(std::max(options.lookup_max, given.lookup_min.value_or(1)));
  options.lookup_min = given.lookup_min.value_or(std::min(options.lookup_min, options.lookup_max));
  return options;
}

}  // namespace tenon

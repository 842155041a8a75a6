#include "models/architectures.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <ranges>
#include "base/edit_distance.h"

namespace tenon {
namespace {

constexpr std::array kArchitectures{
    Architecture{"BertModel", "bert", read_bert},
    Architecture{"CamembertModel", "camembert", read_roberta},
    Architecture{"GPT2LMHeadModel", "gpt2", read_gpt2},
    Architecture{"Gemma2ForCausalLM", "gemma2", read_gemma2},
    Architecture{"Gemma3ForCausalLM", "gemma3_text", read_gemma3_text},
    Architecture{"Gemma3ForConditionalGeneration", "gemma3", read_gemma3},
    Architecture{"Gemma4ForCausalLM", "gemma4_text", read_gemma4_text},
    Architecture{"Gemma4ForConditionalGeneration", "gemma4", read_gemma4},
    Architecture{"Glm4MoeForCausalLM", "glm4_moe", read_glm4_moe},
    Architecture{"GptOssForCausalLM", "gpt_oss", read_gpt_oss},
    Architecture{"GraniteForCausalLM", "granite", read_granite},
    Architecture{"GraniteMoeForCausalLM", "granitemoe", read_granite_moe},
    Architecture{"Idefics3ForConditionalGeneration", "idefics3", read_idefics3},
    Architecture{"LlamaForCausalLM", "llama", read_llama},
    Architecture{"LlavaForConditionalGeneration", "llava", read_llava},
    Architecture{"MistralForCausalLM", "mistral", read_mistral},
    Architecture{"MixtralForCausalLM", "mixtral", read_mixtral},
    Architecture{"MllamaForConditionalGeneration", "mllama", read_mllama},
    Architecture{"ModernBertModel", "modernbert", read_modernbert},
    Architecture{"Phi3ForCausalLM", "phi3", read_phi3},
    Architecture{"Phi3SmallForCausalLM", "phi3small", read_phi3_small},
    Architecture{"Qwen2ForCausalLM", "qwen2", read_qwen2},
    Architecture{"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl", read_qwen2_5_vl},
    Architecture{"Qwen3ForCausalLM", "qwen3", read_qwen3},
    Architecture{"Qwen3MoeForCausalLM", "qwen3_moe", read_qwen3_moe},
    Architecture{"Qwen3NextForCausalLM", "qwen3_next", read_qwen3_next},
    Architecture{"Qwen3_5ForCausalLM", "qwen3_5_text", read_qwen3_5_text},
    Architecture{"Qwen3_5ForConditionalGeneration", "qwen3_5", read_qwen3_5},
    Architecture{"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", read_qwen3_5_moe_text},
    Architecture{"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", read_qwen3_5_moe},
    Architecture{"Qwen3VLForConditionalGeneration", "qwen3_vl", read_qwen3_vl},
    Architecture{"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", read_qwen3_vl_moe},
    Architecture{"RobertaModel", "roberta", read_roberta},
    Architecture{"UltravoxModel", "ultravox", read_ultravox},
    Architecture{"WhisperForConditionalGeneration", "whisper", read_whisper},
    Architecture{"XLMRobertaModel", "xlm-roberta", read_roberta},
};

// Whether `name` is the architecture's, or that of its bare layers or of a head that pools.
bool is_name_of(const Architecture& known, std::string_view name) {
  constexpr std::array<std::string_view, 3> kOwnEndings{"ForCausalLM", "LMHeadModel", "Model"};
  constexpr std::array<std::string_view, 4> kOtherEndings{"Model", "ForMaskedLM", "ForSequenceClassification",
                                                          "ForTokenClassification"};
  if (name == known.name) return true;
  const auto* own =
      std::ranges::find_if(kOwnEndings, [&](auto ending) { return known.name.ends_with(ending); });
  if (own == kOwnEndings.end()) return false;
  const std::string_view family = known.name.substr(0, known.name.size() - own->size());
  if (!name.starts_with(family)) return false;
  name.remove_prefix(family.size());
  // A family with towers calls its language model Text.
  if (known.model_type.ends_with("_text") && name.starts_with("Text"))
    return std::ranges::count(kOtherEndings, name.substr(4)) > 0;
  return !known.model_type.ends_with("_text") && std::ranges::count(kOtherEndings, name) > 0;
}

// A name begins with its family, and many end alike, so one of the same family is nearer than any other.
std::string_view nearest_to(std::string_view name, std::string_view Architecture::* spelling) {
  constexpr size_t kLongestName = 100;
  constexpr size_t kFamilyLetters = 3;
  const auto distance_to = [&](const Architecture& known) {
    return std::pair(!(known.*spelling).starts_with(name.substr(0, kFamilyLetters)),
                     edit_distance(name.substr(0, kLongestName), known.*spelling));
  };
  return std::ranges::min_element(kArchitectures, {}, distance_to)->name;
}

}  // namespace

const Architecture& architecture_of(const Config& config) {
  std::vector<std::string> names = config.texts("architectures");
  const bool by_type = names.empty();
  if (by_type) names.push_back(config.text("model_type"));
  const auto spelling = by_type ? &Architecture::model_type : &Architecture::name;
  for (const Architecture& known : kArchitectures) {
    const auto is_its_name = [&](const std::string& name) {
      return by_type ? name == known.model_type : is_name_of(known, name);
    };
    if (std::ranges::any_of(names, is_its_name)) return known;
  }
  config.reject(
      by_type ? "model_type" : "architectures",
      fmt::format(
          "Tenon does not run it. The nearest that it runs is {}, and the supported architectures are {}",
          nearest_to(names.front(), spelling),
          fmt::join(kArchitectures | std::views::transform(&Architecture::name), ", ")));
}

std::string architecture_name(const Config& config) {
  const Architecture& known = architecture_of(config);
  for (const std::string& name : config.texts("architectures")) {
    if (is_name_of(known, name)) return name;
  }
  return std::string(known.name);
}

const Architecture& architecture_of_type(std::string_view model_type) {
  return *std::ranges::find(kArchitectures, model_type, &Architecture::model_type);
}

}  // namespace tenon

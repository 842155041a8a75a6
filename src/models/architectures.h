#pragma once

#include <string_view>
#include "models/model.h"

namespace tenon {

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  Model (*read)(const Config&);
};

// Throws ModelError, with the nearest one that is supported.
const Architecture& architecture_of(const Config& config);
// As config.json has it: the architecture's own name, or its family's with another of transformers' heads.
std::string architecture_name(const Config& config);
// There must be one.
const Architecture& architecture_of_type(std::string_view model_type);

Model read_bert(const Config& config);
Model read_gemma2(const Config& config);
Model read_gemma3(const Config& config);
Model read_gemma3_text(const Config& config);
Model read_gemma4(const Config& config);
Model read_gemma4_text(const Config& config);
Model read_glm4_moe(const Config& config);
Model read_gpt2(const Config& config);
Model read_gpt_oss(const Config& config);
Model read_granite(const Config& config);
Model read_granite_moe(const Config& config);
Model read_idefics3(const Config& config);
Model read_llama(const Config& config);
Model read_llava(const Config& config);
Model read_mistral(const Config& config);
Model read_mixtral(const Config& config);
Model read_mllama(const Config& config);
Model read_modernbert(const Config& config);
Model read_phi3(const Config& config);
Model read_phi3_small(const Config& config);
Model read_qwen2(const Config& config);
Model read_qwen2_5_vl(const Config& config);
Model read_qwen3(const Config& config);
Model read_qwen3_moe(const Config& config);
Model read_qwen3_next(const Config& config);
Model read_qwen3_5_text(const Config& config);
Model read_qwen3_5_moe_text(const Config& config);
Model read_qwen3_5(const Config& config);
Model read_qwen3_5_moe(const Config& config);
Model read_qwen3_vl(const Config& config);
Model read_qwen3_vl_moe(const Config& config);
Model read_roberta(const Config& config);
Model read_ultravox(const Config& config);
Model read_whisper(const Config& config);

}  // namespace tenon

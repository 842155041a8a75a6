#pragma once

#include <vector>
#include "checkpoint/config.h"
#include "models/model.h"

namespace tenon {

// What transformers assumes for the tokens of a vision-language model. The end of an image, and a video, have
// the next ids.
struct QwenVisionTokens {
  TokenId image_start = 151652;
  TokenId image = 151655;
};

// The blocks of Qwen3-VL's tower after which a token gets a further vector.
std::vector<int> read_deepstack_blocks(const Config& config);

// Each gives a text model of `width` the tower in vision_config, whose weights are under `visual`.
void add_qwen2_5_tower(const Config& config, int width, Model& model);
void add_qwen3_tower(const Config& config, int width, std::vector<int> deepstack_blocks,
                     QwenVisionTokens tokens, Model& model);

}  // namespace tenon

#include "nn/encoder.h"

#include "nn/mlp.h"
#include "nn/norm.h"
#include "nn/rows.h"

namespace tenon {

Tensor encoder_inputs(const Scope& scope, int width, Rows rows) {
  const Tensor inputs = scope.builder().tensor(rows, width);
  scope.builder().record(op::LoadInputs{inputs.id});
  return inputs;
}

Tensor encoder_layer(const Scope& layer, const EncoderLayerConfig& config, Tensor x) {
  const auto add_branch = [&](const char* gate, const Projection& branch) {
    return config.gated ? add_gated(x, layer / gate, project(branch, x.width)) : x + branch;
  };
  Tensor h = layer_norm(layer / config.attention_norm, x, config.norm_epsilon);
  x = add_branch("gate_attn", encoder_attention(layer / "self_attn", h, config.attention));
  h = layer_norm(layer / config.mlp_norm, x, config.norm_epsilon);
  const Scope mlp = layer / config.mlp;
  return add_branch("gate_ffn", plain_mlp(mlp / "fc1", mlp / "fc2", h, config.mlp_width, config.activation,
                                          {.bias = true}));
}

Tensor encoder_layers(const Scope& scope, int count, const EncoderLayerConfig& config, Tensor x) {
  for (int index = 0; index < count; ++index) x = encoder_layer(scope / index, config, x);
  return x;
}

}  // namespace tenon

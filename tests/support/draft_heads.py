"""EAGLE-3 and MTP heads in torch, made of transformers' layers, and the files in which they are published.

Row i of a head pairs the model's state at position i with token i + 1, and predicts token i + 2.
"""

import copy
import json

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

from support import decoders

QWEN_NAMES = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "layer": "layers.0"}
GLM_NAMES = {"fc": "eh_proj", "layer": "", "norm": "shared_head.norm"}


def angles(rotary, x):
    return rotary(x, torch.arange(x.shape[1])[None])


class Head(nn.Module):
    @torch.no_grad()
    def randomize(self, config):
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point():
                tensor.normal_(*decoders.mean_and_deviation(config, name, tensor))
        return self

    @torch.no_grad()
    def draft(self, model, known, drafted):
        """The logits for the token after `known` and `drafted`. The model has read only the former."""
        tokens = torch.tensor([[*known, *drafted]])
        hidden = self.read(
            model.model(tokens[:, : len(known) - 1], output_hidden_states=True, use_cache=False)
        )
        for end in range(len(known), tokens.shape[1] + 1):
            own, logits = self(model, hidden, tokens[:, 1:end])
            hidden = torch.cat([hidden, own[:, -1:]], 1)
        return logits[0, -1]


class Mtp(Head):
    def __init__(self, model):
        super().__init__()
        config, last = model.config, model.model.layers[-1]
        assert hasattr(last, "self_attn")
        self.layer = type(last)(config, config.num_hidden_layers - 1)
        self.enorm, self.hnorm, self.norm = (
            type(model.model.norm)(config.hidden_size, config.rms_norm_eps) for _ in range(3)
        )
        self.fc = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)

    def read(self, outputs):
        return outputs.last_hidden_state

    def forward(self, model, hidden, tokens):
        x = self.fc(torch.cat([self.enorm(model.model.embed_tokens(tokens)), self.hnorm(hidden)], -1))
        x = self.norm(self.layer(x, position_embeddings=angles(model.model.rotary_emb, x)))
        return x, model.lm_head(x)

    def write(self, folder, config):
        """Into the model's own file."""
        is_glm = config.model_type == "glm4_moe"
        scope, names = (
            (f"model.layers.{config.num_hidden_layers}", GLM_NAMES) if is_glm else ("mtp", QWEN_NAMES)
        )
        tensors = load_file(folder / "model.safetensors")
        for name, tensor in self.state_dict().items():
            first, rest = name.split(".", 1)
            tensors[".".join(filter(None, [scope, names.get(first, first), rest]))] = tensor
        save_file(tensors, folder / "model.safetensors")
        return {"method": "mtp"}


class Eagle3(Head):
    """`tokens` are the model's that it has logits for. `keys` go into its config.json."""

    def __init__(self, model, speculators=False, layer_type="llama", tokens=None, embedding=False, **keys):
        super().__init__()
        layers, self.vocabulary = model.config.num_hidden_layers, model.config.vocab_size
        width = keys.pop("hidden_size", model.config.hidden_size)
        self.speculators, self.keys = (
            speculators,
            keys | {"draft_vocab_size": len(tokens or range(self.vocabulary))},
        )
        self.taps = keys.get("eagle_aux_hidden_state_layer_ids", [2, layers // 2, layers - 3])
        shape = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 64}
        self.config = transformers.AutoConfig.for_model(
            layer_type,
            vocab_size=self.vocabulary,
            hidden_size=width,
            num_hidden_layers=1,
            rope_theta=500.0,
            **shape,
        )
        parts = transformers.AutoModel.from_config(self.config)
        self.rotary, self.norm, self.midlayer = parts.rotary_emb, parts.norm, parts.layers[0]
        self.embed_tokens = parts.embed_tokens if embedding else None
        self.midlayer.hidden_norm = copy.deepcopy(self.norm)
        for name in ["q_proj", "k_proj", "v_proj"]:
            outputs = getattr(self.midlayer.self_attn, name).out_features
            setattr(self.midlayer.self_attn, name, nn.Linear(2 * width, outputs, bias=False))
        tapped = model.config.hidden_size
        norm = type(self.norm)
        self.fc_norm = nn.ModuleList(norm(tapped) for _ in self.taps) if keys.get("fc_norm") else None
        self.input_norm = norm(len(self.taps) * tapped) if keys.get("norm_before_fc") else None
        self.fc = nn.Linear(len(self.taps) * tapped, width, bias=False)
        self.lm_head = nn.Linear(width, self.keys["draft_vocab_size"], bias=False)
        self.tokens = torch.tensor(tokens or range(self.vocabulary))

    def read(self, outputs):
        taps = [outputs.hidden_states[tap] for tap in self.taps]
        if self.fc_norm:
            taps = [norm(tap) for norm, tap in zip(self.fc_norm, taps, strict=True)]
        return self.fc((self.input_norm or nn.Identity())(torch.cat(taps, -1)))

    def forward(self, model, hidden, tokens):
        layer = self.midlayer
        normalized = layer.hidden_norm(hidden)
        both = torch.cat(
            [layer.input_layernorm((self.embed_tokens or model.model.embed_tokens)(tokens)), normalized], -1
        )
        x = normalized if self.keys.get("norm_before_residual", self.speculators) else hidden
        x = x + layer.self_attn(both, position_embeddings=angles(self.rotary, x), attention_mask=None)[0]
        x = x + layer.mlp(layer.post_attention_layernorm(x))
        logits = torch.full((*tokens.shape, self.vocabulary), -torch.inf)
        logits[..., self.tokens] = self.lm_head(self.norm(x))
        return self.norm(x) if self.keys.get("norm_output") else x, logits

    def write(self, folder, config):
        """Into a folder of its own, inside the model's."""
        folder /= "head"
        folder.mkdir(exist_ok=True)
        layer = self.config.to_dict()
        tensors = dict(self.state_dict())
        tensors["d2t"] = self.tokens - torch.arange(len(self.tokens))
        tensors["t2d"] = torch.isin(torch.arange(self.vocabulary), self.tokens)
        if self.speculators:
            keys = {"speculators_model_type": "eagle3", "transformer_layer_config": layer}
            keys |= {"architectures": ["Eagle3Speculator"], "target_hidden_size": config.hidden_size}
            tensors = {name.replace("midlayer", "layers.0"): tensor for name, tensor in tensors.items()}
        else:
            keys = layer | {"architectures": ["LlamaForCausalLM"]}
        (folder / "config.json").write_text(json.dumps(keys | self.keys))
        save_file(tensors, folder / "model.safetensors")
        return {"method": "eagle3", "model": str(folder)}


def write(folder, model, head, **keys):
    """Gives the flags that serve both."""
    decoders.write(folder, model)
    return ["--speculative-config", json.dumps(head.write(folder, model.config) | keys)]

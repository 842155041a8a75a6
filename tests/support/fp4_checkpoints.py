"""Packers, as quantized_checkpoints.py has them, and configurations for MXFP4 and NVFP4."""

import zlib

import torch
from safetensors.torch import load_file

from support.quantized_checkpoints import compressed_config, edit_config, save

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
LARGEST_E4M3 = 448
GPT_OSS_CONFIG = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": [
        *("model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head")
    ],
}


def _round(groups, scales):
    """Bytes that hold two values each, the earlier in the low half, and the weights that they stand for."""
    scaled = (groups / scales[..., None]).flatten(-2)
    sizes, negative = (scaled.abs()[..., None] - E2M1).abs().argmin(-1), scaled < 0
    codes = (sizes + 8 * negative).to(torch.uint8)
    values = torch.where(negative, -E2M1[sizes], E2M1[sizes]).reshape(groups.shape) * scales[..., None]
    return codes[..., 0::2] | codes[..., 1::2] << 4, values.flatten(-2)


def mxfp4(_, matrix):
    groups = matrix.unflatten(-1, (-1, 32))
    exponents = (groups.abs().amax(-1) / E2M1[-1]).log2().round()
    packed, values = _round(groups, exponents.exp2())
    return {"weight_packed": packed, "weight_scale": (exponents + 127).to(torch.uint8)}, values


def nvfp4(compressed=False):
    """As ModelOpt writes it, or compressed-tensors. Global scales differ by up to 8 times."""

    def pack(name, matrix):
        groups = matrix.unflatten(-1, (-1, 16))
        whole = matrix.abs().max() / (E2M1[-1] * LARGEST_E4M3) * (1 + zlib.crc32(name.encode()) % 8)
        scales = (groups.abs().amax(-1) / E2M1[-1] / whole).to(torch.float8_e4m3fn)
        reciprocal = 1 / whole[None]
        packed, values = _round(groups, scales.float() * (1 / reciprocal if compressed else whole))
        if compressed:
            parts = {"weight_packed": packed, "weight_global_scale": reciprocal}
            return parts | {"weight_scale": scales, "input_global_scale": torch.ones(1)}, values
        parts = {"weight": packed, "weight_scale_2": whole}
        return parts | {"weight_scale": scales, "input_scale": torch.ones(())}, values

    return pack


def compressed_fp4_config(kind, ignore):
    strategy, group = {"nvfp4": ("tensor_group", 16), "mxfp4": ("group", 32)}[kind]
    weights = {"num_bits": 4, "type": "float", "symmetric": True, "strategy": strategy, "group_size": group}
    return compressed_config(f"{kind}-pack-quantized", ignore, **weights)


def modelopt_config(algorithm, ignore):
    numbers = {"dynamic": False, "num_bits": 4, "type": "float", "group_size": 16}
    return {
        "quant_method": "modelopt",
        "quant_algo": algorithm,
        "config_groups": {
            "group_0": {"input_activations": numbers, "weights": numbers, "targets": ["Linear"]}
        },
        "ignore": ignore,
    }


def modelopt_file(config):
    """hf_quant_config.json, with the settings of a quantization_config."""
    settings = {key: config[key] for key in ("quant_algo", "quantized_layers") if key in config}
    settings |= {"kv_cache_quant_algo": "FP8", "group_size": 16, "exclude_modules": config.get("ignore", [])}
    return {"producer": {"name": "modelopt", "version": "0.44.0"}, "quantization": settings}


def quantize_gpt_oss(source, folder, twin):
    """Writes gpt-oss as it is published, and a plain twin that transformers has dequantized. Returns both."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors = load_file(source / "model.safetensors")
    packed, plain = dict(tensors), dict(tensors)
    for name in (name for name, tensor in tensors.items() if tensor.dim() == 3):
        parts, _ = mxfp4(name, packed.pop(name).mT)
        blocks, scales = parts["weight_packed"].unflatten(-1, (-1, 16)), parts["weight_scale"]
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    edit_config(save(source, folder, packed), quantization_config=GPT_OSS_CONFIG)
    return folder, save(source, twin, plain)

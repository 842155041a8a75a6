"""Quantized copies of a checkpoint, packed by test code.

A packer takes a layer's name and its matrix, [outputs, inputs]. It returns the layer's tensors, by the last
part of their names, and the float32 matrix that they stand for.
"""

import json
import re
import shutil
import zlib
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file

BLOCKS = r"model\.layers\.\d+\.\w+\.\w+$"
# Integer products round their inputs. A misplaced code, scale or zero moves log-probabilities by about 1.
INTEGER_MEAN_GAP = 0.05
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "GEMM"}
FP8 = {"quant_method": "fp8", "activation_scheme": "static"}


@dataclass
class Grid:
    """Unsigned codes [outputs, inputs], zeros and scales [outputs, groups], and each input's group."""

    codes: torch.Tensor
    zeros: torch.Tensor
    scales: torch.Tensor
    group_of: torch.Tensor

    @property
    def values(self):
        return (self.codes - self.zeros[:, self.group_of]) * self.scales[:, self.group_of].float()


def round_to_grid(name, matrix, bits, group, symmetric, shuffled=False, scale_type=torch.float16):
    """Layers that read the same input get the same activation order, as they do from calibration."""
    inputs = matrix.shape[1]
    group_of = torch.arange(inputs) // (inputs if group == -1 else group)
    if shuffled:
        seed = zlib.crc32(re.sub(r"\b([qkv]|gate|up)_proj|\bw[13]$", "", name).encode())
        group_of = group_of[torch.randperm(inputs, generator=torch.Generator().manual_seed(seed))]
    groups = [matrix[:, group_of == index] for index in range(group_of.max() + 1)]
    least, most = (torch.stack([f(g, 1) for g in groups], 1) for f in (torch.amin, torch.amax))
    top = 2**bits - 1
    scales = ((2 * torch.maximum(-least, most) if symmetric else most - least) / top).to(scale_type)
    zeros = torch.full_like(least, 2 ** (bits - 1)) if symmetric else (-least / scales).round().clamp(1, top)
    codes = (matrix / scales[:, group_of] + zeros[:, group_of]).round().clamp(0, top)
    return Grid(codes.long(), zeros.long(), scales, group_of)


def pack_rows(codes, bits, order=None):
    """Each run of a row in one word, from the low bits up."""
    count = 32 // bits
    runs = torch.nn.functional.pad(codes, (0, -codes.shape[1] % count)).unflatten(1, (-1, count))
    return (runs[..., order or slice(None)] << bits * torch.arange(count)).sum(-1).to(torch.int32)


def awq(group):
    def pack(name, matrix):
        grid = round_to_grid(name, matrix, 4, group, symmetric=False)
        qweight, qzeros = (pack_rows(x.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for x in (grid.codes, grid.zeros))
        return {"qweight": qweight, "qzeros": qzeros, "scales": grid.scales.T}, grid.values

    return pack


def gptq(bits, group, sym, desc_act=False, zero_offset=1):
    def pack(name, matrix):
        grid = round_to_grid(name, matrix, bits, group, sym, desc_act)
        return {
            "qweight": pack_rows(grid.codes, bits).T,
            "qzeros": pack_rows(grid.zeros.T - zero_offset, bits),
            "scales": grid.scales.T,
            "g_idx": grid.group_of.int(),
        }, grid.values

    return pack


def compressed_integers(bits, group, symmetric, packed=True, actorder=False):
    def pack(name, matrix):
        grid = round_to_grid(name, matrix, bits, group, symmetric, actorder, torch.bfloat16)
        tensors = {"weight_scale": grid.scales}
        if packed:
            tensors |= {
                "weight_packed": pack_rows(grid.codes, bits),
                "weight_shape": torch.tensor(matrix.shape),
            }
            zeros = pack_rows(grid.zeros.T, bits).T
        else:
            tensors |= {"weight": (grid.codes - 128).to(torch.int8), "input_scale": torch.ones(1)}
            zeros = (grid.zeros - 128).to(torch.int8)
        tensors |= {} if symmetric else {"weight_zero_point": zeros}
        return tensors | ({"weight_g_idx": grid.group_of.int()} if actorder else {}), grid.values

    return pack


def fp8(block=(None, None), scale_name="weight_scale", scale_shape=None):
    """A side of the block that is None is the matrix's."""

    def pack(_, matrix):
        rows, columns = (side or whole for side, whole in zip(block, matrix.shape, strict=True))
        scales = torch.nn.functional.max_pool2d(matrix.abs()[None], (rows, columns), ceil_mode=True)[0] / 448
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        spread = spread[: matrix.shape[0], : matrix.shape[1]]
        codes = (matrix / spread).to(torch.float8_e4m3fn)
        scales = scales if scale_shape is None else scales.reshape(scale_shape)
        return {"weight": codes, scale_name: scales, "input_scale": torch.ones(())}, codes.float() * spread

    return pack


def compressed_config(form, ignore=("lm_head",), targets=("Linear",), **weights):
    scheme = {"targets": list(targets), "weights": weights, "input_activations": None}
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": scheme},
        "ignore": list(ignore),
    }


def gptq_config(bits, group, sym, desc_act=False, **more):
    return {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": group,
        "sym": sym,
        "desc_act": desc_act,
    } | more


def packed_config(bits, group, symmetric, **more):
    strategy = "channel" if group == -1 else "group"
    return compressed_config(
        "pack-quantized", num_bits=bits, group_size=group, strategy=strategy, symmetric=symmetric, **more
    )


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save(source, folder, tensors):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items() if tensor is not None}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def quantize(source, folder, config, packers):
    """Each matrix goes to the first of `packers` whose pattern is found in its layer's name.

    Returns the quantized matrices, as float32 [outputs, inputs].
    """
    tensors = load_file(source / "model.safetensors")
    matrices = {}
    for name, tensor in list(tensors.items()):
        layer = name.removesuffix(".weight")
        pack = next((pack for pattern, pack in packers.items() if re.search(pattern, layer)), None)
        if pack and tensor.dim() == 2:
            del tensors[name]
            parts, matrices[name] = pack(layer, tensor.T if name.startswith("transformer.h.") else tensor)
            tensors |= {f"{layer}.{part}": value for part, value in parts.items()}
    edit_config(save(source, folder, tensors), quantization_config=config)
    return matrices

"""Packers, as quantized_checkpoints.py has them, that call the formats' own packages."""

import importlib
import sys
import types

import pytest
import torch

from support.paths import BUILD
from support.quantized_checkpoints import round_to_grid

PACKAGES = BUILD / "packers"


def _require(package):
    if not (PACKAGES / package).is_dir():
        pytest.skip(f"{package} is not in {PACKAGES}; `make test-slow` installs it where it has a wheel")


def _import_alone(name):
    """Skips the __init__.py files on the way, which import every model for an older transformers."""
    parts = name.split(".")
    _require(parts[0])
    for depth in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(PACKAGES.joinpath(*parts[:depth]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


def _linear(matrix):
    layer = torch.nn.Linear(matrix.shape[1], matrix.shape[0], bias=False)
    layer.weight.data = matrix.clone()
    return layer


def autoawq(group):
    def pack(name, matrix):
        # The real module needs accelerate, only to choose a device.
        sys.modules.setdefault("awq.utils.utils", types.SimpleNamespace(get_best_device=lambda: "cpu"))
        gemm = _import_alone("awq.modules.linear.gemm")
        grid = round_to_grid(name, matrix, 4, group, symmetric=False)
        layer = gemm.WQLinear_GEMM.from_linear(
            _linear(grid.values), 4, group, scales=grid.scales.T.float(), zeros=grid.zeros.T
        )
        values = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group)
        return layer.state_dict(), values.T

    return pack


def auto_gptq(bits, group, sym, desc_act):
    def pack(name, matrix):
        module = _import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda")
        grid = round_to_grid(name, matrix, bits, group, sym, desc_act)
        outputs, inputs = matrix.shape
        layer = module.QuantLinear(bits, group, inputs, outputs, bias=False)
        layer.pack(_linear(grid.values), grid.scales.float(), grid.zeros.float(), grid.group_of.int())
        return layer.state_dict(), layer(torch.eye(inputs)).T

    return pack


def compress(source, folder, preset, **changes):
    """Has compressed-tensors write a whole checkpoint, config.json included, and returns its matrices."""
    _require("compressed_tensors")
    if str(PACKAGES) not in sys.path:
        sys.path.append(str(PACKAGES))
    from compressed_tensors import quantization
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    from support import oracle

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = args = scheme.weights.model_copy(update=changes)
    model = oracle.load(source).requires_grad_(False)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    layers = {name: layer for name, layer in model.named_modules() if hasattr(layer, "weight_scale")}
    for layer in layers.values():
        outputs, inputs = layer.weight.shape
        block = {"tensor": (outputs, inputs), "channel": (1, inputs), "block": args.block_structure}.get(
            args.strategy, (1, args.group_size)
        )
        most, minus_least = (
            torch.nn.functional.max_pool2d(sign * layer.weight[None], block, ceil_mode=True)[0]
            for sign in (1, -1)
        )
        if (whole := getattr(layer, "weight_global_scale", None)) is not None:
            whole.data = generate_gparam(layer.weight.min(), layer.weight.max())
        scales, zeros = calculate_qparams(-minus_least, most, args, whole)
        layer.weight_scale.data = scales.reshape(layer.weight_scale.shape)
        layer.weight_zero_point.data = zeros.reshape(layer.weight_scale.shape)
        if hasattr(layer, "input_scale"):
            layer.input_scale.data.fill_(1)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": layer.weight.data for name, layer in layers.items()}

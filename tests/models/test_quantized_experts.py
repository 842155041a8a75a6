"""Quantized checkpoints with experts, against transformers on the weights that they stand for."""

import json
import statistics

import pytest
import torch
from safetensors.torch import load_file
from support import decoders, fp4_checkpoints, oracle, own_packers
from support.codes_probe import assert_unpacks
from support.command import failure_of, tenon
from support.fp4_checkpoints import compressed_fp4_config, modelopt_config, modelopt_file, mxfp4, nvfp4
from support.plans import plan
from support.quantized_checkpoints import (
    AWQ,
    FP8,
    INTEGER_MEAN_GAP,
    awq,
    compressed_integers,
    edit_config,
    fp8,
    gptq,
    gptq_config,
    packed_config,
    quantize,
    save,
)
from support.scores import TOLERANCE, random_prompt, score

# Groups of 64 leave an expert's second matrix a short one.
SHAPE = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 32}
WIDTH = 96
PROMPT = random_prompt(60)
FLAGS = ["--dtype", "float32", "--max-model-len", 128]
PROJECTIONS, EXPERTS = r"(_proj|\.w\d)$", r"experts\.\d"
ROUTERS = [f"model.layers.{layer}.mlp.gate" for layer in range(2)]
LEFT_ALONE = ["lm_head", r"re:.*\.gate$"]
MIXED_LAYERS = {
    "model.layers.0.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16},
    **{
        f"model.layers.1.mlp.experts.{expert}.{name}_proj": {"quant_algo": "W4A16_NVFP4", "group_size": 16}
        for expert in range(7)
        for name in ("gate", "up", "down")
    },
    **{f"model.layers.1.self_attn.{name}_proj": {"quant_algo": "FP8"} for name in "qkvo"},
}

# The family, its quantization_config and its packers. GPTQ's files do not say that routers are left alone.
CASES = {
    "awq": ("mixtral", AWQ | {"modules_to_not_convert": ["gate"]}, {PROJECTIONS: awq(32)}),
    "gptq": ("qwen3-moe", gptq_config(4, 64, True), {PROJECTIONS: gptq(4, 64, True)}),
    "gptq-order": ("mixtral", gptq_config(4, 32, False, True), {PROJECTIONS: gptq(4, 32, False, True)}),
    "w4a16": (
        "qwen3-moe",
        packed_config(4, 32, True, ignore=LEFT_ALONE),
        {PROJECTIONS: compressed_integers(4, 32, True)},
    ),
    "w8a16-experts-alone": (
        "mixtral",
        packed_config(8, -1, False, ignore=[*LEFT_ALONE, "re:.*self_attn"]),
        {EXPERTS: compressed_integers(8, -1, False)},
    ),
    "fp8-tensor": ("mixtral", FP8, {PROJECTIONS: fp8(scale_shape=[])}),
    "fp8-block": (
        "qwen3-moe",
        FP8 | {"weight_block_size": [64, 64], "modules_to_not_convert": ["lm_head", *ROUTERS]},
        {PROJECTIONS: fp8((64, 64), "weight_scale_inv")},
    ),
    "modelopt-nvfp4": (
        "qwen3-moe",
        modelopt_config("NVFP4", ["lm_head", *ROUTERS, "model.layers.1.self_attn*"]),
        {r"1\.self_attn": None, PROJECTIONS: nvfp4()},
    ),
    "modelopt-mixed": (
        "qwen3-moe",
        {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED_LAYERS},
        {EXPERTS: nvfp4(), r"1\.self_attn.*_proj": fp8(scale_shape=[])},
    ),
    "compressed-nvfp4": (
        "mixtral",
        compressed_fp4_config("nvfp4", LEFT_ALONE),
        {PROJECTIONS: nvfp4(compressed=True)},
    ),
    "compressed-mxfp4": ("qwen3-moe", compressed_fp4_config("mxfp4", LEFT_ALONE), {PROJECTIONS: mxfp4}),
}


def write_source(folder, family):
    widths = {"moe_intermediate_size" if family == "qwen3-moe" else "intermediate_size": WIDTH}
    return decoders.write(folder, decoders.route_by_token(decoders.random_model(family, **SHAPE | widths)))


def write_case(folder, case):
    """The quantized checkpoint, and the matrices that it stands for."""
    family, config, packers = CASES[case]
    return folder / "packed", quantize(
        write_source(folder / "source", family), folder / "packed", config, packers
    )


def write_twin(folder, matrices):
    source = folder / "source"
    return save(source, folder / "twin", load_file(source / "model.safetensors") | matrices)


def assert_agrees(packed, twin, only_fp8=False):
    scores = score(packed, PROMPT, *FLAGS)
    expected = oracle.logprobs(oracle.load(twin), scores.ids).numpy()
    gaps = [abs(expected[at] - value) for at, value in (scores.prefill | scores.decode).items()]
    print(f"mean difference {statistics.mean(gaps):.2g}, largest {max(gaps):.2g}")
    assert max(gaps) < TOLERANCE if only_fp8 else statistics.mean(gaps) < INTEGER_MEAN_GAP
    # With a token in each step, the whole prompt goes through the kernels that decode.
    assert score(packed, PROMPT, *FLAGS, "-tp", 5, "--max-num-batched-tokens", 1) == scores


@pytest.mark.parametrize("case", CASES)
def test_format(case, tmp_path):
    packed, matrices = write_case(tmp_path, case)
    assert_unpacks(packed, matrices)
    assert_agrees(packed, write_twin(tmp_path, matrices), only_fp8=case.startswith("fp8"))


RECURRENT = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_value_heads": 8}
BLOCKS, GATES = r"_proj(_qkv|_z|_qkvz)?$", r"in_proj_(a|b|ba)$"


@pytest.mark.parametrize(
    ("family", "config", "packers"),
    [
        ("qwen3.5-moe", gptq_config(4, 32, True), {BLOCKS: gptq(4, 32, True)}),
        ("qwen3-next", gptq_config(4, 32, False, True), {f"{BLOCKS}|{GATES}": gptq(4, 32, False, True)}),
        ("qwen3.5-moe", AWQ, {f"{BLOCKS}|{GATES}": awq(32)}),
        ("qwen3-next", modelopt_config("NVFP4", ["lm_head"]), {f"{BLOCKS}|{GATES}": nvfp4()}),
        (
            "qwen3.5-moe",
            FP8 | {"weight_block_size": [64, 64]},
            {f"{BLOCKS}|{GATES}": fp8((64, 64), "weight_scale_inv")},
        ),
    ],
    ids=["gptq-plain-gates", "gptq-order", "awq", "nvfp4", "fp8"],
)
def test_recurrent_layers_whose_gates_may_be_quantized_or_not(family, config, packers, tmp_path):
    """Every token takes all three experts, so that no rounding changes its choice."""
    widths = dict.fromkeys(
        ["intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size"], WIDTH
    )
    shape = SHAPE | RECURRENT | widths | {"num_experts": 3, "full_attention_interval": 2}
    source = decoders.write(tmp_path / "source", decoders.random_model(family, **shape))
    matrices = quantize(source, tmp_path / "packed", config, packers)
    assert_agrees(
        tmp_path / "packed", write_twin(tmp_path, matrices), only_fp8=config["quant_method"] == "fp8"
    )


def test_mxfp4_as_gpt_oss_is_published(tmp_path):
    source = write_source(tmp_path / "source", "gpt-oss")
    assert_agrees(*fp4_checkpoints.quantize_gpt_oss(source, tmp_path / "packed", tmp_path / "twin"))


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["NVFP4A16", "MXFP4A16"])
def test_four_bit_floats_written_by_compressed_tensors(preset, tmp_path):
    """On a dense model, since that package does not pack experts that transformers holds in 3-D."""
    dense = {"intermediate_size": WIDTH, "attention_multiplier": 0.1}
    source = decoders.write(tmp_path / "source", decoders.random_model("granite", **SHAPE | dense))
    matrices = own_packers.compress(source, tmp_path / "packed", preset)
    assert_agrees(tmp_path / "packed", write_twin(tmp_path, matrices))


@pytest.mark.parametrize("case", ["modelopt-nvfp4", "modelopt-mixed"])
def test_modelopt_settings_in_their_own_file(case, tmp_path):
    packed, _ = write_case(tmp_path, case)
    expected = score(packed, PROMPT, *FLAGS)
    (packed / "config.json").write_text((tmp_path / "source/config.json").read_text())
    (packed / "hf_quant_config.json").write_text(json.dumps(modelopt_file(CASES[case][1])))
    # The scales of an FP8 cache, which these checkpoints often come with, change nothing in another type.
    names = [f"model.layers.0.self_attn.{kind}_proj.{kind}_scale" for kind in "kv"]
    scales = {name: torch.tensor(0.5) for name in names}
    with_scales = save(packed, tmp_path / "scales", load_file(packed / "model.safetensors") | scales)
    assert score(with_scales, PROMPT, *FLAGS) == expected


@pytest.mark.parametrize("device", [[], ["--gpu", "h100"]], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    ("family", "config"),
    [
        *(CASES[case][:2] for case in ("modelopt-nvfp4", "compressed-nvfp4", "compressed-mxfp4")),
        ("gpt-oss", fp4_checkpoints.GPT_OSS_CONFIG),
    ],
    ids=["modelopt-nvfp4", "compressed-nvfp4", "compressed-mxfp4", "gpt-oss"],
)
def test_four_bit_floats_stay_four_bits(tmp_path, family, config, device):
    hidden, width, layers, more = 2880, 704, 2, 8

    def weights_bytes(experts):
        sizes = {"hidden_size": hidden, "intermediate_size": width, "moe_intermediate_size": width}
        decoders.config_of(family, **SHAPE | sizes).save_pretrained(tmp_path)
        edit_config(tmp_path, quantization_config=config, num_local_experts=experts, num_experts=experts)
        return plan(tmp_path, *device, "--max-model-len", 64)["ranks"][0]["weights_bytes"]

    bits = 8 * (weights_bytes(8 + more) - weights_bytes(8)) / (layers * more * 3 * hidden * width)
    assert 4.25 <= bits < 5


@pytest.mark.parametrize(
    ("case", "part", "damage", "words"),
    [
        ("modelopt-nvfp4", "weight_scale_2", lambda _: None, "lack"),
        ("modelopt-nvfp4", "weight_scale", lambda t: t[:, :4], "has shape [96, 4]"),
        ("modelopt-nvfp4", "weight", lambda t: t.repeat(1, 2), "has shape [96, 128]"),
        ("compressed-mxfp4", "weight_scale", torch.Tensor.float, "has type F32"),
        ("w4a16", "weight_packed", lambda _: None, "lack"),
    ],
)
def test_bad_tensors(case, part, damage, words, tmp_path):
    packed, _ = write_case(tmp_path, case)
    tensors, name = load_file(packed / "model.safetensors"), f"model.layers.1.mlp.experts.4.up_proj.{part}"
    bad = save(packed, tmp_path / "bad", tensors | {name: damage(tensors[name])})
    message = failure_of(tenon("serve", bad, "--port", 0, "--skip-tokenizer-init", timeout=30))
    assert name in message and words in message

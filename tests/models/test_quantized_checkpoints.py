"""AWQ, GPTQ, compressed-tensors and FP8 checkpoints: exact weights, and the model against transformers."""

import json
import random
import shutil
import statistics
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from support import oracle, own_packers, phi3_checkpoints
from support.codes_probe import assert_unpacks, run_probe
from support.command import failure_of, output_of, tenon
from support.quantized_checkpoints import (
    AWQ,
    BLOCKS,
    FP8,
    INTEGER_MEAN_GAP,
    awq,
    compressed_config,
    compressed_integers,
    edit_config,
    fp8,
    gptq,
    gptq_config,
    packed_config,
    quantize,
    save,
)
from support.server import serve
from transformers import FineGrainedFP8Config, GPT2Config, LlamaConfig, Qwen2Config

VOCABULARY = 224
# Groups of 64 leave the down projection a short one.
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
PROMPT = random.Random(0).choices(range(VOCABULARY), k=40)
QUERIES = "model.layers.0.self_attn.q_proj"


MIXED = compressed_config("mixed-precision", ignore=[r"re:.*\.1\.mlp\.down_proj$"]) | {
    "config_groups": {
        name: config["config_groups"]["group_0"] | {"format": config["format"]}
        for name, config in {
            "rest": packed_config(8, -1, True, targets=["Linear", "Embedding"]),
            "mlp": packed_config(4, 32, True, targets=[r"re:.*mlp\."]),
            "one": compressed_config(
                "float-quantized", targets=["model.layers.0.mlp.down_proj"], type="float"
            ),
        }.items()
    }
}
CASES = {
    "awq": (AWQ, {BLOCKS: awq(32)}),
    "awq-some-layers": (
        AWQ | {"group_size": -1, "modules_to_not_convert": ["o_proj", "layers.1.mlp"]},
        {r"o_proj|layers\.1\.mlp": None, BLOCKS: awq(-1)},
    ),
    "gptq-4": (gptq_config(4, 32, True), {BLOCKS: gptq(4, 32, True)}),
    "gptq-4-order": (gptq_config(4, 64, False, True), {BLOCKS: gptq(4, 64, False, True)}),
    "gptq-8-channel": (gptq_config(8, -1, False, True), {BLOCKS: gptq(8, -1, False)}),
    "gptq-v2-head": (
        gptq_config(4, 32, False, True, checkpoint_format="gptq_v2", lm_head=True),
        {f"{BLOCKS}|lm_head": gptq(4, 32, False, True, zero_offset=0)},
    ),
    "gptq-dynamic": (
        gptq_config(4, 32, True, dynamic={r"-:.*\.0\.mlp": {}, r"+:.*mlp": {"bits": 8, "group_size": 64}}),
        {r"\.0\.mlp": None, "mlp": gptq(8, 64, True), BLOCKS: gptq(4, 32, True)},
    ),
    "gptq-listed": (
        gptq_config(4, 32, True, modules_in_block_to_quantize=[["self_attn.o_proj"], ["mlp.down_proj"]]),
        {"o_proj|down_proj": gptq(4, 32, True)},
    ),
    "w4a16": (packed_config(4, 32, True, actorder="weight"), {BLOCKS: compressed_integers(4, 32, True)}),
    "w4a16-zeros-order": (
        packed_config(4, 32, False, actorder="group"),
        {BLOCKS: compressed_integers(4, 32, False, actorder=True)},
    ),
    "w8a16-zeros": (packed_config(8, -1, False), {BLOCKS: compressed_integers(8, -1, False)}),
    "w8a8-zeros": (
        compressed_config("int-quantized", strategy="channel", symmetric=False),
        {BLOCKS: compressed_integers(8, -1, False, packed=False)},
    ),
    "mixed": (
        MIXED,
        {
            r"1\.mlp\.down": None,
            r"0\.mlp\.down": fp8(scale_shape=[1]),
            "mlp": compressed_integers(4, 32, True),
            "": compressed_integers(8, -1, True),
        },
    ),
    "fp8-tensor": (FP8, {BLOCKS: fp8(scale_shape=[])}),
    "fp8-channel": (
        FP8 | {"ignored_layers": ["model.layers.1.self_attn", "mlp.gate"]},
        {r"1\.self_attn": None, BLOCKS: fp8((1, None))},
    ),
    "fp8-block": (
        FP8 | {"weight_block_size": [48, 64], "modules_to_not_convert": [r".*\.down_proj"]},
        {"down_proj": None, BLOCKS: fp8((48, 64), "weight_scale_inv")},
    ),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return oracle.write_random_model(tmp_path_factory.mktemp("source"), Qwen2Config(**SHAPE))


def score(folder, *flags):
    with serve(folder, "--dtype", "float32", *flags, "--skip-tokenizer-init") as server:
        reply = server.complete(PROMPT, max_tokens=3, temperature=0, prompt_logprobs=5, return_token_ids=True)
    assert "no use for" not in server.log
    return reply["choices"][0]


def assert_loads(source, folder, matrices, only_fp8=False):
    assert_unpacks(folder, matrices)
    model = oracle.load(source)
    for name, matrix in matrices.items():
        model.get_parameter(name).data = matrix.T if name.startswith("transformer.h.") else matrix
    choice = score(folder)
    gaps = oracle.differences(oracle.logprobs(model, PROMPT), PROMPT, choice["prompt_logprobs"])
    print(f"mean difference {statistics.mean(gaps):.2g}, largest {max(gaps):.2g}")
    assert max(gaps) < 1e-3 if only_fp8 else statistics.mean(gaps) < INTEGER_MEAN_GAP
    assert score(folder, "--tensor-parallel-size", 3) == choice


@pytest.mark.parametrize("case", CASES)
def test_format(case, source, tmp_path):
    assert_loads(source, tmp_path, quantize(source, tmp_path, *CASES[case]), case.startswith("fp8"))


def test_the_files_of_autogptq(source, tmp_path):
    settings, packers = CASES["gptq-4"]
    quantize(source, tmp_path, settings, packers)
    expected = score(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-32g.safetensors")
    shutil.copy(source / "config.json", tmp_path)
    own = {name: value for name, value in settings.items() if name != "quant_method"}
    (tmp_path / "quantize_config.json").write_text(json.dumps(own))
    assert score(tmp_path) == expected


def test_the_memory_for_transposing_is_in_the_plan(source, tmp_path):
    def host_bytes(folder):
        flags = ["--threads", 8, "--host-pool-bytes", "8MiB", "--json"]
        return json.loads(output_of(tenon("plan", folder, *flags)))["host_bytes"]

    quantize(source, tmp_path, *CASES["awq"])
    assert host_bytes(tmp_path) - host_bytes(source) == (8 * 21 - 9) << 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "packer"),
    [
        (AWQ, own_packers.autoawq(32)),
        *(
            (gptq_config(*settings), own_packers.auto_gptq(*settings))
            for settings in [
                (4, 32, True, False),
                (4, 32, False, True),
                (8, 32, False, True),
                (8, -1, True, False),
            ]
        ),
    ],
)
def test_packed_by_autoawq_and_auto_gptq(config, packer, source, tmp_path):
    assert_loads(source, tmp_path, quantize(source, tmp_path, config, {BLOCKS: packer}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("W4A16", {"group_size": 32}),
        ("W4A16_ASYM", {"group_size": 32}),
        ("W8A16", {"group_size": 32, "strategy": "group"}),
        ("W8A8", {}),
        ("FP8", {}),
        ("FP8_DYNAMIC", {}),
        ("FP8_BLOCK", {"block_structure": [64, 64]}),
    ],
)
def test_written_by_compressed_tensors(preset, changes, source, tmp_path):
    matrices = own_packers.compress(source, tmp_path, preset, **changes)
    assert_loads(source, tmp_path, matrices, preset.startswith("FP8"))


@pytest.mark.slow
def test_fp8_blocks_packed_by_transformers(source, tmp_path):
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(32, 32))

    def pack(_, matrix):
        parts = Fp8Quantize(SimpleNamespace(quantization_config=config)).convert({"x.weight": matrix})
        codes, scales = parts["x.weight"], parts["x.weight_scale_inv"]
        return {"weight": codes, "weight_scale_inv": scales}, codes.float() * scales.kron(torch.ones(32, 32))

    assert_loads(
        source, tmp_path, quantize(source, tmp_path, config.to_dict(), {BLOCKS: pack}), only_fp8=True
    )


@pytest.mark.parametrize("case", ["awq", "gptq-4-order"])
def test_matrices_wider_than_one_read(case, tmp_path):
    config = LlamaConfig(**SHAPE | {"intermediate_size": 8320, "num_hidden_layers": 1})
    wide = oracle.write_random_model(tmp_path / "wide", config)
    assert_loads(wide, tmp_path / "packed", quantize(wide, tmp_path / "packed", *CASES[case]))


def test_gpt2_whose_layers_are_transposed(tmp_path):
    config = GPT2Config(vocab_size=VOCABULARY, n_embd=96, n_layer=1, n_head=3, bos_token_id=0, eos_token_id=0)
    plain = oracle.write_random_model(tmp_path / "plain", config)
    packers = {r"\.c_": gptq(4, 32, False, True)}
    matrices = quantize(plain, tmp_path / "packed", gptq_config(4, 32, False, True), packers)
    assert_loads(plain, tmp_path / "packed", matrices)


@pytest.mark.parametrize("case", ["awq", "gptq-4-order", "w8a16-zeros", "fp8-tensor"])
def test_layers_that_interleave_their_channels(case, tmp_path):
    config = phi3_checkpoints.SMALL | {"num_hidden_layers": 1}
    plain = phi3_checkpoints.save(tmp_path / "plain", config, phi3_checkpoints.phi3_small_weights(config))
    assert_unpacks(tmp_path / "packed", quantize(plain, tmp_path / "packed", *CASES[case]))


LLAVA_CASES = {
    "the towers are left alone": (
        gptq_config(4, 32, False),
        {f"language_model.{BLOCKS}": gptq(4, 32, False)},
    ),
    "names as transformers holds them": (
        packed_config(
            4, -1, False, ignore=["lm_head", r"re:model\.vision_tower", r"re:model\.language_model.*mlp"]
        ),
        {r"language_model.*self_attn|projector": compressed_integers(4, -1, False)},
    ),
}


@pytest.mark.parametrize("case", LLAVA_CASES)
def test_llava(case, media_checkpoint, tmp_path):
    assert_unpacks(tmp_path, quantize(media_checkpoint("llava"), tmp_path, *LLAVA_CASES[case]))


def test_a_configuration_inside_text_config(media_checkpoint, tmp_path):
    matrices = quantize(media_checkpoint("llava"), tmp_path, None, {r"language_model.*self_attn": fp8()})
    inner = FP8 | {"ignored_layers": [f"model.layers.{index}.mlp" for index in range(3)]}
    text = json.loads((tmp_path / "config.json").read_text())["text_config"]
    edit_config(tmp_path, text_config=text | {"quantization_config": inner})
    assert_unpacks(tmp_path, matrices)


def test_ultravox_with_a_quantized_language_model_of_its_own(tmp_path):
    from support.media_checkpoints import write_ultravox

    ultravox = write_ultravox(tmp_path / "ultravox", text_model_id=tmp_path / "packed")
    quantize(tmp_path / "llama", tmp_path / "packed", *CASES["gptq-v2-head"])
    assert score(ultravox) == score(tmp_path / "packed")


@pytest.mark.parametrize("case", ["awq", "gptq-v2-head", "mixed", "fp8-block"])
def test_dummy_weights_and_the_plan_need_only_the_configuration(case, tmp_path):
    Qwen2Config(**SHAPE, quantization_config=CASES[case][0]).save_pretrained(tmp_path)
    assert score(tmp_path, "--load-format", "dummy") == score(tmp_path, "--load-format", "dummy", "-tp", 3)
    plan = json.loads(tenon("plan", tmp_path, "--json").stdout)
    assert plan["quantization"] == CASES[case][0]["quant_method"]


@pytest.mark.parametrize("part", ["qweight", "scales", "qzeros", "g_idx"])
def test_a_job_tells_checkpoints_apart(part, source, tmp_path):
    one, other = tmp_path / "one", tmp_path / "other"
    quantize(source, one, *CASES["gptq-4-order"])
    tensors = load_file(one / "model.safetensors")
    name = f"model.layers.1.mlp.down_proj.{part}"
    save(one, other, tensors | {name: tensors[name].roll(1, -1)})
    assert run_probe("compare", one, one) == b""
    assert b"the weights of model.layers.1.mlp.down_proj." in run_probe("compare", one, other)


def refusal(folder):
    result = tenon("serve", folder, "--port", 0, "--skip-tokenizer-init", timeout=30)
    return failure_of(result)


def with_first(value):
    return lambda tensor: torch.cat([tensor.new_full([1], value), tensor[1:]])


@pytest.mark.parametrize(
    ("case", "part", "damage", "message"),
    [
        ("awq", "qzeros", lambda _: None, f"lack {QUERIES}.qzeros"),
        ("awq", "qweight", lambda t: t.T, "qweight has shape [16, 128], but config.json calls for [128, 16]"),
        ("awq", "qweight", torch.Tensor.float, "qweight has type F32, but config.json calls for I32"),
        ("awq", "scales", torch.Tensor.double, "scales has type F64"),
        ("awq", "scales", lambda t: t[:1], "scales has shape [1, 128], but config.json calls for [4, 128]"),
        ("gptq-4", "qzeros", torch.zeros_like, "qzeros holds the zero point 0, but config.json says"),
        ("gptq-4", "g_idx", lambda t: t.flip(0), "g_idx has an activation order, but config.json says"),
        ("gptq-4-order", "g_idx", lambda _: None, f"lack {QUERIES}.g_idx"),
        ("gptq-4-order", "g_idx", with_first(2), "g_idx puts input 0 in group 2, and the layer has 2 groups"),
        ("gptq-4-order", "g_idx", with_first(-1), "g_idx puts input 0 in group -1"),
        ("gptq-4-order", "g_idx", torch.zeros_like, "uneven groups: group 0 has more than 64 inputs"),
        ("gptq-4-order", "g_idx", lambda t: 1 - t, "k_proj have different activation orders"),
        ("w4a16-zeros-order", "weight_zero_point", lambda t: t[1:], "weight_zero_point has shape [15, 4]"),
        ("w4a16", "weight_zero_point", lambda _: torch.ones(4).int(), "says that the layer is symmetric"),
        (
            "fp8-tensor",
            "weight",
            torch.Tensor.bfloat16,
            "has type BF16, but config.json says that the layer is",
        ),
        ("fp8-tensor", "weight", lambda t: t.to(torch.float8_e5m2), "weight has type F8_E5M2"),
        ("fp8-block", "weight_scale_inv", lambda t: t[:1, :1], "config.json calls for [3, 2]"),
    ],
)
def test_bad_tensors(case, part, damage, message, source, tmp_path):
    quantize(source, tmp_path / "good", *CASES[case])
    tensors = load_file(tmp_path / "good" / "model.safetensors")
    name = f"{QUERIES}.{part}"
    assert message in refusal(
        save(tmp_path / "good", tmp_path / "bad", tensors | {name: damage(tensors.get(name))})
    )


@pytest.mark.parametrize(
    ("case", "part"), [("awq", "qweight"), ("w4a16", "weight_packed"), ("fp8-tensor", "weight")]
)
def test_a_quantized_layer_that_the_configuration_omits(case, part, source, tmp_path):
    quantize(source, tmp_path, None, CASES[case][1])
    assert f"{QUERIES}.{part} is quantized" in refusal(tmp_path)


W4A16 = packed_config(4, 32, True)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "quant_method is missing"),
        ({"quant_method": "quark"}, 'quant_method is "quark", but Tenon reads only awq, gptq'),
        ({"quant_method": "modelopt"}, "quant_algo is missing"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, 'quant_algo is "W4A8_AWQ"'),
        (AWQ | {"version": "gemv"}, 'version is "gemv"'),
        (AWQ | {"bits": 8}, "bits is 8"),
        (AWQ | {"group_size": 16}, "group_size is 16, but it must be -1 or a multiple of 32"),
        (AWQ | {"modules_to_not_convert": ["k_proj"]}, "k_proj.weight differently"),
        (gptq_config(3, 32, True), "bits is 3"),
        (gptq_config(4, 0, True), "group_size is 0"),
        (gptq_config(4, 32, True, checkpoint_format="marlin"), 'checkpoint_format is "marlin"'),
        (gptq_config(4, 32, True, is_marlin_format=True), "Marlin's layout"),
        (gptq_config(4, 32, True, dynamic={"+:.*": {"bits": 2}}), "bits is 2"),
        (gptq_config(4, 32, True, dynamic={"-:(": {}}), "( is not a regular expression"),
        (gptq_config(4, 32, True, modules_in_block_to_quantize=[[1]]), "it must list names of layers"),
        (FP8 | {"fmt": "e5m2"}, 'fmt is "e5m2"'),
        (FP8 | {"weight_block_size": [128]}, "weight_block_size is [128]"),
        (W4A16 | {"format": "nvfp4-pack-quantized"}, "nvfp4-pack-quantized has groups of 16"),
        (W4A16 | {"format": "marlin-24"}, 'format is "marlin-24"'),
        (W4A16 | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config.format"),
        (W4A16 | {"transform_config": {"config_groups": {"u": {}}}}, "does not support transforms"),
        (W4A16 | {"ignore": [r"re:(.*)*(.*)*\1\d{9}"]}, "takes too long"),
        (compressed_config("int-quantized", num_bits=4), "num_bits is 4"),
        (compressed_config("float-quantized", type="float", strategy="tensor_group"), "tensor_group"),
    ],
)
def test_unsupported_configurations(config, message, tmp_path):
    config = SHAPE | {"model_type": "qwen2", "quantization_config": config}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert message in failure_of(tenon("plan", tmp_path), status=2)

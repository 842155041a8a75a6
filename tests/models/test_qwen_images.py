"""Qwen's vision-language models against transformers, through HTTP."""

import dataclasses
import functools
import json

import pytest
import torch
from safetensors.torch import load_file
from support import media_oracle as oracle
from support import quantized_checkpoints as quantized
from support import qwen_vl
from support.command import tenon
from support.media_checkpoints import copy_with, respell
from support.pictures import picture
from support.server import serve

# The first is scaled down to the most tokens, and the last up to one.
WIDE, TALL, TINY = picture(0, 130, 37), picture(1, 17, 71), picture(2, 3, 2)
OPENING = "Before any picture there are enough words to fill some blocks of the cache.\n"
TURNS = {
    "wide": [WIDE, "What is it?"],
    "tall": [OPENING, TALL],
    "tiny": [TINY, OPENING],
    "several": ["Is ", WIDE, OPENING, TALL, TINY, "?"],
    "no image": [OPENING * 6],
}
QUICK = ["qwen2.5-vl", "qwen3-vl"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda family: qwen_vl.write(family, tmp_path_factory.mktemp(family)))


def answers_from(folder, *flags, turns=None):
    with serve(folder, *oracle.FLAGS, *flags) as server:
        answers = [oracle.ask(server, turn) for turn in turns or TURNS.values()]
    assert "no use for" not in server.log
    return answers


@pytest.fixture(scope="module")
def alone(folder_of):
    return functools.cache(lambda family: answers_from(folder_of(family)))


@pytest.mark.parametrize("family", qwen_vl.FAMILIES)
def test_agrees_with_transformers(folder_of, alone, family):
    reference = oracle.VisionReference(folder_of(family))
    for turn, answer in zip(TURNS.values(), alone(family), strict=True):
        oracle.assert_agrees(reference, turn, answer)


@pytest.mark.parametrize("family", [f if f in QUICK else slow(f) for f in qwen_vl.FAMILIES])
@pytest.mark.parametrize(
    "flags",
    [
        "-tp 3 -pp 3 --max-num-batched-tokens 24 --mm-encoder-cache-pieces 1",
        "-tp 2 --mm-encoder-tp-mode data -sc.method ngram -sc.num_speculative_tokens 3",
        slow("-pp 2 --mm-encoder-devices cpu,cpu --block-size 32"),
    ],
)
def test_same_bits_in_one_batch_under_other_flags(folder_of, alone, family, flags):
    with serve(folder_of(family), *oracle.FLAGS, *flags.split()) as server:
        assert oracle.ask_in_one_batch(server, list(TURNS.values())) == alone(family)


@pytest.mark.parametrize("family", ["qwen3-vl", "qwen3.5"])
def test_same_bits_from_the_prefix_cache(folder_of, alone, family):
    with serve(folder_of(family), *oracle.FLAGS) as server:
        for turn, expected in zip(TURNS.values(), alone(family), strict=True):
            answers = [oracle.ask(server, turn, score_prompt=False) for _ in range(2)]
            assert answers == [dataclasses.replace(expected, prompt_scores=[])] * 2
            assert answers[1].cached_tokens > 0


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3.5"])
def test_same_bits_after_preemption_and_drafts(folder_of, family):
    serve_with = functools.partial(serve, folder_of(family), *oracle.FLAGS)
    oracle.assert_same_after_preemption_and_drafts(serve_with, [picture(0, 20, 12)])


def test_text_has_the_same_bits_without_the_tower(folder_of, alone):
    limits = json.dumps({"image": 0, "video": 0})
    with serve(folder_of("qwen3-vl"), *oracle.FLAGS, "--limit-mm-per-prompt", limits) as server:
        assert not server.get("/plan").get("media")
        assert oracle.ask(server, TURNS["no image"]) == alone("qwen3-vl")[-1]


def test_small_images_take_a_small_share_of_the_cache(folder_of):
    images = [picture(seed, 8, 12) for seed in range(9)]
    with serve(folder_of("qwen3-vl"), *oracle.FLAGS, "--mm-encoder-cache-pieces", 1) as server:
        assert server.get("/plan")["media"]["max_piece_tokens"] < 2 * qwen_vl.MOST_TOKENS
        for turn in (images, images[::-1]):
            oracle.ask(server, turn)
        assert server.get("/load")["encoded_pieces"] == len(images)


def test_qwen2_5_as_published_and_with_the_newer_names(folder_of, alone, tmp_path):
    """The published configuration is flat, and has the older keys for rope."""
    names = {"visual.": "model.visual.", "model.": "model.language_model.", "": ""}
    copy_with(folder_of("qwen2.5-vl"), tmp_path, respell(names))
    config = json.loads((tmp_path / "config.json").read_text())
    config = config.pop("text_config") | config
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope["rope_theta"]
    config["rope_scaling"] = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert answers_from(tmp_path, turns=[TURNS["wide"]]) == alone("qwen2.5-vl")[:1]


def test_rope_flags_reach_the_language_model(folder_of, tmp_path):
    yarn = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 64}
    source = folder_of("qwen3-vl")
    rope = json.loads((source / "config.json").read_text())["text_config"]["rope_parameters"] | yarn
    reference = oracle.VisionReference(copy_with(source, tmp_path, text_config={"rope_parameters": rope}))
    (answer,) = answers_from(source, "--rope-scaling", json.dumps(yarn), turns=[TURNS["tall"]])
    oracle.assert_agrees(reference, TURNS["tall"], answer)


def test_stacked_experts_with_their_inputs_first(folder_of, alone, tmp_path):
    source = folder_of("qwen3-vl-moe")
    tensors = load_file(source / "model.safetensors")
    stacks = {name: value.transpose(1, 2) for name, value in tensors.items() if ".experts." in name}
    quantized.save(source, tmp_path, tensors | stacks)
    assert answers_from(tmp_path, "-tp", 2, turns=[TURNS["wide"]]) == alone("qwen3-vl-moe")[:1]


def test_fp8_stacks_with_their_inputs_first(tmp_path):
    """As in Qwen's FP8 checkpoints, their scales are transposed too."""
    source = qwen_vl.write("qwen3-vl-moe", tmp_path / "source", {"moe_intermediate_size": 64})
    tensors = load_file(source / "model.safetensors")
    packed, plain = dict(tensors), dict(tensors)
    for name in filter(lambda name: ".experts." in name, tensors):
        parts, values = zip(*(quantized.fp8((32, 32))(name, expert) for expert in tensors[name]), strict=True)
        plain[name] = torch.stack(values)
        for suffix, part in [("", "weight"), ("_scale_inv", "weight_scale")]:
            packed[name + suffix] = torch.stack([expert[part].T for expert in parts])
    settings = {"weight_block_size": [32, 32], "ignored_layers": ["lm_head", "model.visual", "self_attn"]}
    folder = quantized.save(source, tmp_path / "packed", packed)
    quantized.edit_config(folder, quantization_config={"quant_method": "fp8"} | settings)
    (answer,) = answers_from(folder, "-tp", 2, turns=[TURNS["tall"]])
    reference = oracle.VisionReference(quantized.save(source, tmp_path / "plain", plain))
    oracle.assert_agrees(reference, TURNS["tall"], answer)


@pytest.mark.parametrize(
    ("family", "config", "packer"),
    [
        ("qwen2.5-vl", {"quant_method": "awq", "bits": 4, "group_size": 32}, quantized.awq(32)),
        (
            "qwen3-vl",
            {"quant_method": "fp8", "ignored_layers": ["lm_head", "model.visual"]},
            quantized.fp8(scale_shape=()),
        ),
    ],
    ids=["awq", "fp8"],
)
def test_quantized_checkpoints_leave_the_tower_as_it_is(tmp_path, family, config, packer):
    shape = {"hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 3}
    source = qwen_vl.write(family, tmp_path / "source", shape, {"out_hidden_size": 96})
    matrices = quantized.quantize(source, tmp_path / "packed", config, {r"\.layers\.": packer})
    plain = quantized.save(source, tmp_path / "plain", load_file(source / "model.safetensors") | matrices)
    (answer,) = answers_from(tmp_path / "packed", turns=[TURNS["tall"]])
    expected = oracle.VisionReference(plain).logprobs(TURNS["tall"], answer.ids)
    gaps = [
        abs(score - expected[position, token].item())
        for position, listed in enumerate(answer.prompt_scores)
        for token, score in listed.items()
    ]
    # Products with integer weights round their inputs to 8 bits.
    assert sum(gaps) / len(gaps) < (0.05 if config["quant_method"] == "awq" else oracle.TOLERANCE)


@pytest.mark.parametrize(
    ("family", "part", "key", "value"),
    [
        ("qwen3-vl", "vision_config", "deepstack_visual_indexes", [1, 1]),
        ("qwen3-vl", "vision_config", "num_position_embeddings", 50),
        ("qwen3-vl", "vision_config", "out_hidden_size", 61),
        ("qwen3-vl", "vision_config", "num_heads", 2),
        ("qwen2.5-vl", "vision_config", "window_size", 3),
        ("qwen2.5-vl", "text_config", "rope_parameters", {"mrope_section": [1, 1, 1]}),
    ],
)
def test_a_wrong_configuration_names_its_key(folder_of, family, part, key, value):
    result = tenon("plan", folder_of(family), "--hf-overrides", json.dumps({part: {key: value}}))
    assert result.returncode != 0 and f"config.json: {part}.{key}" in result.stderr

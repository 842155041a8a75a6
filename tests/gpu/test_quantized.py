"""Quantized weights and 8-bit caches, against the same values in 16 bits and against transformers."""

import dataclasses
import functools
import statistics

import pytest
import torch
from safetensors.torch import load_file
from support import fp4_checkpoints, gpu_cards, media_oracle, oracle
from support.gpu_subjects import TextReference, assert_within
from support.quantized_checkpoints import (
    BLOCKS,
    awq,
    compressed_config,
    compressed_integers,
    fp8,
    gptq,
    quantize,
    save,
)
from transformers import AutoTokenizer

SAMPLING = {"temperature": 0.9, "seed": 5}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}
CHECKPOINTS = {
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True}, awq(32)),
    "gptq": (GPTQ, gptq(4, 32, False)),
    "w8a8": (
        compressed_config("int-quantized", strategy="channel", symmetric=True),
        compressed_integers(8, -1, True, packed=False),
    ),
    "fp8": ({"quant_method": "fp8", "weight_block_size": [48, 64]}, fp8((48, 64), "weight_scale_inv")),
}
FP8_CHECKPOINTS = {
    "tensor": ({"quant_method": "fp8"}, fp8(scale_shape=())),
    "channel": (
        compressed_config("float-quantized", strategy="channel", type="float", num_bits=8),
        fp8((1, None)),
    ),
    "block": ({"quant_method": "fp8", "weight_block_size": [128, 128]}, fp8((128, 128), "weight_scale_inv")),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


class Cpu:
    """Serves with a bank's program, and without its cards."""

    def __init__(self, bank):
        self.serve = lambda *arguments: bank.cards.serve(*arguments, "--device", "cpu")


def answers_of(subject, bank, *flags, **ranks):
    with subject.serve(bank, *flags, **ranks) as server:
        return media_oracle.ask_in_one_batch(server, subject.turns, **SAMPLING)


def quantized_and_twin(subject, folder, config, packer):
    """The twin has the values of the codes, rounded to 16 bits."""
    matrices = quantize(subject.folder, folder / "codes", config, {BLOCKS: packer})
    rounded = {name: matrix.to(getattr(torch, subject.dtype)) for name, matrix in matrices.items()}
    twin = save(subject.folder, folder / "twin", load_file(subject.folder / "model.safetensors") | rounded)
    tokenizer = AutoTokenizer.from_pretrained(twin)

    def reference(dtype):
        return TextReference(tokenizer, functools.partial(oracle.logprobs, oracle.load(twin, dtype)))

    return [dataclasses.replace(subject, folder=at, reference=reference) for at in (folder / "codes", twin)]


@pytest.mark.parametrize("method", ["awq", slow("gptq"), slow("w8a8"), slow("fp8")])
def test_a_checkpoint_gives_the_bits_of_its_values(bank, subject_of, tmp_path, method):
    codes, twin = quantized_and_twin(subject_of("aligned"), tmp_path, *CHECKPOINTS[method])
    answers = answers_of(codes, bank, "--no-device-fp8", tp=3)
    codes.assert_agrees(answers)
    assert answers == answers_of(twin, bank)


def test_gpt_oss_in_mxfp4_gives_the_bits_of_its_values(bank, subject_of, tmp_path):
    subject = subject_of("gpt-oss-aligned")
    folders = fp4_checkpoints.quantize_gpt_oss(subject.folder, tmp_path / "codes", tmp_path / "twin")
    codes, twin = (dataclasses.replace(subject, folder=at, turns=subject.turns[1:]) for at in folders)
    assert answers_of(codes, bank, tp=2) == answers_of(twin, bank)


def round_inputs_to_fp8(model):
    """As a card does: each row of a product's inputs gets a scale of its own."""

    def rounded(_, inputs):
        scales = inputs[0].abs().amax(-1, keepdim=True).float() / 448
        return ((inputs[0] / scales).to(torch.float8_e4m3fn).float() * scales).to(inputs[0].dtype)

    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(rounded)
    return model


@pytest.mark.parametrize(
    ("capability", "scales"),
    [
        (90, "block"),
        (89, "channel"),
        slow(90, "tensor"),
        slow(90, "channel"),
        slow(89, "block"),
        slow(120, "tensor"),
    ],
)
def test_fp8_inputs_are_as_close_as_torchs_and_keep_their_bits(
    bank, subject_of, tmp_path, capability, scales
):
    if bank.cards.is_emulated:
        bank = gpu_cards.Bank(gpu_cards.emulated(90).where(TENON_EMULATED_CAPABILITY=capability))
    if not bank.has_fp8:
        pytest.skip("the card has no FP8 tensor cores")
    codes, twin = quantized_and_twin(subject_of("aligned"), tmp_path, *FP8_CHECKPOINTS[scales])
    answers = answers_of(codes, bank)
    logprobs = functools.partial(
        oracle.logprobs, round_inputs_to_fp8(oracle.load(twin.folder, torch.float32))
    )
    yardstick = TextReference(AutoTokenizer.from_pretrained(twin.folder), logprobs)
    assert_within(*codes.errors(codes.turns, answers, yardstick))
    assert answers != answers_of(codes, bank, "--no-device-fp8")
    assert answers == answers_of(
        codes, bank, "--max-num-batched-tokens", 20, gpu_cards.TUNING_FLAG, 3600, tp=2
    )


def test_activation_order(bank, subject_of, tmp_path):
    config, packer = GPTQ | {"desc_act": True}, gptq(4, 32, False, desc_act=True)
    codes, _ = quantized_and_twin(subject_of("aligned"), tmp_path, config, packer)
    answers = answers_of(codes, bank)
    codes.assert_agrees(answers)
    assert answers_of(codes, bank, "--max-num-batched-tokens", 50, tp=2, pp=2) == answers


def prompt_gap(answers, others):
    pairs = (zip(a.prompt_scores, b.prompt_scores, strict=True) for a, b in zip(answers, others, strict=True))
    return statistics.mean(abs(x[t] - y[t]) for pair in pairs for x, y in pair for t in x.keys() & y.keys())


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("qwen2", "-q int4 --kv-cache-dtype int8"),
        # Two cache groups with one window, which share their blocks with a third.
        ("gemma2", "-q int4 --kv-cache-dtype int8"),
        slow("gemma4", "-q int4 --kv-cache-dtype fp8"),
        slow("mixtral", "-q int4"),
        slow("gpt2", "-q fp8 --kv-cache-dtype fp8"),
        slow("phi3-small", "-q int8 --kv-cache-dtype fp8"),
        slow("mllama", "-q int4 --kv-cache-dtype fp8"),
        slow("ultravox", "-q int4"),
    ],
)
def test_quantizing_at_load_follows_the_cpu_and_keeps_its_bits(bank, subject_of, family, flags):
    subject, flags = subject_of(family), [*flags.split(), "--no-device-fp8"]
    answers = answers_of(subject, bank, *flags)
    assert answers_of(subject, bank, *flags, "--max-num-batched-tokens", 50, tp=3) == answers
    # The two quantize alike, so they are nearer to each other than to the model that is not quantized.
    on_cpu, plain = (answers_of(subject, Cpu(bank), *more) for more in (flags, []))
    assert 0 < prompt_gap(answers, on_cpu) < prompt_gap(plain, on_cpu)

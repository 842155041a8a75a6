"""Compares Tenon's image and sound encoders with PyTorch's, turn and turn about."""

import argparse
import functools
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.programs import Command, progress, run_for_figures

Encode = Callable[[], object]
from_config: Callable[..., Any] = transformers.AutoModel.from_config


def clip_config() -> Any:
    """LLaVA-1.5's sizes, which are transformers' defaults."""
    return transformers.LlavaConfig(text_config={"num_hidden_layers": 1, "vocab_size": 32064})


def clip(attention: str, dtype: torch.dtype) -> Encode:
    """The 23 layers that LLaVA uses, and its projector: the work that Tenon does."""
    config = clip_config()
    config.vision_config.num_hidden_layers -= 1
    tower = from_config(config.vision_config, attn_implementation=attention, dtype=dtype)
    projector = transformers.models.llava.modeling_llava.LlavaMultiModalProjector(config).to(dtype)
    pixels = torch.randn(1, 3, 336, 336, dtype=dtype)
    tower.eval()
    return lambda: projector(tower(pixels).last_hidden_state[:, 1:])


def whisper_config() -> Any:
    sizes = {"layers": 12, "attention_heads": 12, "ffn_dim": 3072}
    halves = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in sizes.items()}
    return transformers.WhisperConfig.from_dict({"d_model": 768, **halves, "decoder_layers": 1})


def whisper(attention: str, dtype: torch.dtype) -> Encode:
    model = from_config(whisper_config(), attn_implementation=attention, dtype=dtype)
    encoder = model.encoder.eval()
    mel = torch.randn(1, 80, 3000, dtype=dtype)
    return lambda: encoder(mel)


QWEN_SIDE = 16  # in tokens, each of 2 by 2 patches


def qwen3_config() -> Any:
    """The tower of Qwen3-VL-8B. Qwen3.6's is the same without deepstack."""
    text = {"num_hidden_layers": 1, "intermediate_size": 64}
    return transformers.Qwen3VLConfig(text_config=text, vision_config={"out_hidden_size": 4096})


def qwen2_5_config() -> Any:
    """The tower of Qwen2.5-VL-7B."""
    text = {"num_hidden_layers": 1, "intermediate_size": 64, "hidden_size": 3584, "num_attention_heads": 28}
    return transformers.Qwen2_5_VLConfig(
        text_config=text | {"num_key_value_heads": 4}, vision_config={"hidden_size": 1280}
    )


def qwen(config: Callable[[], Any], attention: str, dtype: torch.dtype) -> Encode:
    vision = config().vision_config
    tower = from_config(vision, attn_implementation=attention, dtype=dtype).eval()
    side = 2 * QWEN_SIDE
    patches = torch.randn(side**2, 3 * 2 * vision.patch_size**2, dtype=dtype)
    return lambda: tower(patches, torch.tensor([[1, side, side]]))


@dataclass
class Workload:
    title: str
    config: Callable[[], Any]
    peer: Callable[[str, torch.dtype], Encode]


WORKLOADS = [
    Workload("CLIP-L, one image of 336 pixels", clip_config, clip),
    Workload("Whisper-small, 30 s", whisper_config, whisper),
    Workload("Qwen3-VL, one image of 512 pixels", qwen3_config, functools.partial(qwen, qwen3_config)),
    Workload("Qwen2.5-VL, one image of 448 pixels", qwen2_5_config, functools.partial(qwen, qwen2_5_config)),
]


def seconds_of(encode: Encode, repeats: int) -> float:
    with torch.inference_mode():
        start = time.perf_counter()
        for _ in range(repeats):
            encode()
    return (time.perf_counter() - start) / repeats


def peer_types() -> list[str]:
    """Where the processor has no bfloat16 arithmetic, PyTorch emulates it several times slower."""
    native = "bf16" in Path("/proc/cpuinfo").read_text()
    return ["float32", "bfloat16"] if native else ["float32"]


def fastest_peer(workload: Workload, types: list[str]) -> tuple[str, Encode]:
    """PyTorch at the best of its attention kernels and types."""
    best: tuple[float, str, Encode] | None = None
    for dtype, attention in itertools.product(types, ("sdpa", "eager")):
        encode = workload.peer(attention, getattr(torch, dtype))
        seconds = min(seconds_of(encode, 1) for _ in range(2))
        progress(f"{workload.title}: PyTorch with {attention} in {dtype} takes {seconds:.2f} s")
        if not best or seconds < best[0]:
            best = (seconds, f"{attention}, {dtype}", encode)
    assert best
    return best[1:]


def compare(workload: Workload, args: argparse.Namespace) -> str:
    settings, encode = fastest_peer(workload, [args.dtype] if args.same_type else peer_types())

    pairs = []
    with tempfile.TemporaryDirectory() as folder:
        workload.config().save_pretrained(folder)
        command: Command = [
            args.build / "tenon_encoder",
            folder,
            "--threads",
            args.threads,
            "--side",
            QWEN_SIDE,
        ]
        for repeat in range(args.repeats):
            (ours,) = run_for_figures([*command, "--dtype", args.dtype, "--repeats", 2], ["seconds"])
            pairs.append((ours, seconds_of(encode, 2)))
            progress(f"{repeat + 1}/{args.repeats}: {pairs[-1]}")
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratios = [peer / own for own, peer in pairs]
    return (
        f"| {workload.title} | {ours:.2f} s | {theirs:.2f} s ({settings}) | {statistics.median(ratios):.2f} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.encoders", description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--dtype", default="float32", help="of Tenon's weights")
    parser.add_argument("--same-type", action="store_true", help="hold PyTorch to --dtype too")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="the beginning of the titles to run")
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    rows = [compare(workload, args) for workload in WORKLOADS if workload.title.startswith(args.only)]
    print(
        "| Encoder | Tenon | PyTorch | Ratio | Spread |\n| --- | ---: | ---: | ---: | ---: |", *rows, sep="\n"
    )


if __name__ == "__main__":
    main()

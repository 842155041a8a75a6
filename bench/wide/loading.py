"""From starting a server to its first token."""

import contextlib
import functools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf

from bench import cache, http_load, large_model, peer_build
from bench.peer import Peer, Settings
from bench.programs import Command, Server, run
from bench.tenon import Tenon
from bench.wide import contest, models, servers
from bench.wide.contest import Row, Setup
from bench.wide.results import Result
from bench.workloads import PLAIN, Model

LENGTH = 4096
GROUP = 32  # as in Q4_0
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False}
# llama.cpp's parts of tensors' names, and transformers'.
NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "blk": "layers",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}

Serving = Callable[[], contextlib.AbstractContextManager[Server]]


def layer_name(peer_name: str) -> str:
    return ".".join(["model", *(NAMES.get(part, part) for part in peer_name.split(".")[:-1])])


def _tensors(model: Model, is_quantized: bool) -> Iterator[tuple[str, Any]]:
    import torch

    torch.manual_seed(0)
    for peer_name, size in large_model.tensor_sizes(model.shape):
        layer = layer_name(peer_name)
        if len(size) == 1:
            yield f"{layer}.weight", torch.ones(size, dtype=torch.bfloat16)
        elif is_quantized and layer.endswith("proj"):
            outputs, inputs = size
            groups = inputs // GROUP
            yield (
                f"{layer}.qweight",
                torch.randint(-(2**31), 2**31, (inputs // 8, outputs), dtype=torch.int32),
            )
            yield f"{layer}.qzeros", torch.full((groups, outputs // 8), 0x77777777, dtype=torch.int32)
            yield f"{layer}.scales", torch.full((groups, outputs), 0.2 * inputs**-0.5, dtype=torch.float16)
        else:
            values = large_model.random_bytes(size, gguf.GGMLQuantizationType.BF16)
            yield f"{layer}.weight", torch.from_numpy(values).view(torch.bfloat16)


def checkpoint(model: Model, is_quantized: bool) -> Model:
    """The shape with its weights in a file: in bfloat16, or as GPTQ leaves them."""
    folder = model.folder.with_suffix(".gptq" if is_quantized else ".bf16")
    if not folder.exists():
        from safetensors.torch import save_file

        with cache.making(folder) as partial:
            config = shutil.copytree(model.folder, partial) / "config.json"
            if is_quantized:
                config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": GPTQ}))
            save_file(dict(_tensors(model, is_quantized)), partial / "model.safetensors")
    return Model(model.name, folder)


def _prepare(file: Path) -> None:
    """Drops it from the page cache."""
    with file.open("rb") as opened:
        os.fsync(opened)
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    contest.ready_memory(2 * file.stat().st_size + 2**29)


def _launch(serving: Serving, model: Model, seed: int) -> float:
    prompts = http_load.make_prompts(1, 16, model.shape.vocabulary, seed)
    start = time.perf_counter()
    with serving() as server:
        http_load.complete(server, prompts, generate=1)
        return time.perf_counter() - start


def _cold_then_warm(serving: Serving, model: Model, file: Path) -> contest.Side:
    def launch_twice(seed: int) -> list[float]:
        _prepare(file)
        return [_launch(serving, model, seed) for _ in range(2)]

    return contextlib.nullcontext(launch_twice)


def _peer_serving(setup: Setup, model: Model, settings: Settings, *flags: str) -> Serving:
    return lambda: Peer(model, setup.threads).serving(settings, 1, LENGTH, "--no-warmup", *flags)


def _tenon_serving(setup: Setup, model: Model, weight_type: str) -> Serving:
    return lambda: Tenon(setup.build, model, weight_type, setup.threads).serving(
        "--max-model-len", str(LENGTH)
    )


def from_files(setup: Setup, *, weight_type: str) -> list[Result]:
    model, weights = models.shaped(setup, "Llama-3.2-1B shape"), servers.peer_type(weight_type)
    saved, file = checkpoint(model, weight_type != PLAIN), peer_build.convert(model, weights)
    ours = _cold_then_warm(_tenon_serving(setup, saved, PLAIN), model, saved.folder / "model.safetensors")
    # Without repacking, llama.cpp starts sooner and then runs slower. That is open to a user too.
    choices = [Settings(weights=weights, load_mode=mode, repack=False) for mode in ("mmap", "none")]
    theirs = {str(each): _cold_then_warm(_peer_serving(setup, model, each), model, file) for each in choices}
    title = f"{model.name}, {PLAIN if weight_type == PLAIN else 'GPTQ against Q4_0'}: first token"
    figures = {f"{title} from disk": "s", f"{title} from the page cache": "s"}
    return contest.compare(setup, figures, "Command line", ours, "llama.cpp", theirs)


def quantizing(setup: Setup) -> list[Result]:
    """Tenon quantizes at every start, and llama.cpp once, into a file."""
    model = models.shaped(setup, "Llama-3.2-1B shape")
    saved, source = checkpoint(model, is_quantized=False), peer_build.convert(model, servers.peer_type(PLAIN))
    settings = Settings(weights="Q4_0", repack=False)

    def ours(seed: int) -> list[float]:
        _prepare(saved.folder / "model.safetensors")
        return [_launch(_tenon_serving(setup, saved, "int4"), model, seed)]

    def theirs(seed: int) -> list[float]:
        _prepare(source)
        with tempfile.NamedTemporaryFile(dir=source.parent) as file:
            command: Command = [
                peer_build.build() / "llama-quantize",
                source,
                file.name,
                "Q4_0",
                setup.threads,
            ]
            serving = _peer_serving(setup, model, settings, "--model", file.name)
            return [contest.seconds_of(lambda: run(command)) + _launch(serving, model, seed)]

    peer_build.convert(model, settings.weights)
    figures = {f"{model.name}, quantizing to int4: first token from disk": "s"}
    sides = {f"llama-quantize, then {settings}": contextlib.nullcontext(theirs)}
    return contest.compare(setup, figures, "Command line", contextlib.nullcontext(ours), "llama.cpp", sides)


ROWS: dict[str, Row] = {
    "load": functools.partial(from_files, weight_type=PLAIN),
    "load-gptq": functools.partial(from_files, weight_type="int4"),
    "quantize": quantizing,
}

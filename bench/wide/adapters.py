"""LoRA adapters on every linear layer, chosen by each request."""

import functools
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import cache, http_load, large_model, peer_build
from bench.programs import Server
from bench.wide import loading, servers
from bench.wide.contest import Row, Setup
from bench.wide.results import Result
from bench.workloads import PLAIN, Model

RANK = 16
PROMPT = 64


def make_adapter(model: Model, seed: int) -> Path:
    """A folder as peft saves one, with llama.cpp's form of it in adapter.gguf."""
    folder = cache.ROOT / "adapters" / f"{cache.identity_of(model.folder)}-{seed}"
    if folder.exists():
        return folder
    rng, tensors = np.random.default_rng(seed), {}
    for peer_name, size in large_model.tensor_sizes(model.shape):
        if (layer := loading.layer_name(peer_name)).endswith("proj"):
            for part, sides in (("A", (RANK, size[1])), ("B", (size[0], RANK))):
                tensors[f"base_model.model.{layer}.lora_{part}.weight"] = rng.normal(0, 0.01, sides).astype(
                    "f4"
                )
    targets = sorted({name.split(".")[-3] for name in tensors})
    with cache.making(folder) as partial:
        partial.mkdir()
        save_file(tensors, partial / "adapter_model.safetensors")
        config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": targets}
        (partial / "adapter_config.json").write_text(json.dumps(config))
        weights = servers.peer_type(PLAIN)
        peer_build.run_converter("lora", partial, weights, partial / "adapter.gguf", "--base", model.folder)
    return folder


def adapted(setup: Setup, *, streams: int, adapters: int, generate: int) -> list[Result]:
    model, generate = setup.model, setup.size(generate, 4)
    folders = [make_adapter(model, seed) for seed in range(adapters)]

    def load(server: Server, seed: int) -> list[float]:
        fields = {"max_tokens": generate, "temperature": 0, "ignore_eos": True}
        # Tenon takes the adapter from `model`, and llama.cpp from `lora`.
        bodies = [
            fields
            | {"prompt": prompt, "model": f"a{i % adapters}", "lora": [{"id": i % adapters, "scale": 1}]}
            for i, prompt in enumerate(http_load.make_prompts(streams, PROMPT, model.shape.vocabulary, seed))
        ]
        seconds, replies = servers.post_all(server, servers.COMPLETIONS, bodies, streams)
        return [seconds / servers.generated_tokens(replies, generate)]

    modules = [f"a{index}={folder}" for index, folder in enumerate(folders)]
    files = ",".join(str(folder / "adapter.gguf") for folder in folders)
    title = f"{adapters} LoRA adapter{'s' if adapters > 1 else ''}, {servers.streams_title(streams)}"
    return servers.compare(
        setup,
        {title: "tok/s"},
        model,
        load,
        length=255,
        streams=streams,
        tenon_flags=["--enable-lora", "--max-loras", str(adapters), "--lora-modules", *modules],
        peer_flags=["--lora", files, "--lora-init-without-apply"],
    )


ROWS: dict[str, Row] = {
    "adapter": functools.partial(adapted, streams=1, adapters=1, generate=96),
    "adapters-16": functools.partial(adapted, streams=16, adapters=4, generate=24),
}

"""A large model, and a long context."""

import functools

from bench import http_load
from bench.programs import Server
from bench.wide import models, servers
from bench.wide.contest import Row, Setup
from bench.wide.results import Result
from bench.workloads import PLAIN


def one_stream(setup: Setup, *, shape: str, weight_type: str, prompt: int, generate: int) -> list[Result]:
    model, prompt = models.shaped(setup, shape), setup.size(prompt, 32)

    def load(server: Server, seed: int) -> list[float]:
        (ids,) = http_load.make_prompts(1, prompt, model.shape.vocabulary, seed)
        _, first, each = servers.time_stream(server, servers.COMPLETIONS, generate, prompt=ids)
        return [first / prompt, each]

    title = f"{shape}, {weight_type}"
    figures = {f"{title}: a prompt of {prompt:,} tokens": "tok/s", f"{title}: decoding after it": "tok/s"}
    return servers.compare(setup, figures, model, load, length=prompt + generate, weight_type=weight_type)


ROWS: dict[str, Row] = {
    "large": functools.partial(
        one_stream, shape="Llama-3.1-8B shape", weight_type="int4", prompt=128, generate=16
    ),
    "long": functools.partial(
        one_stream, shape="4 narrow layers", weight_type=PLAIN, prompt=32000, generate=128
    ),
}

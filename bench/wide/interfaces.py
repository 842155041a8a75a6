"""Text through `LLM`, the async engine and `tenon run-batch`."""

import asyncio
import contextlib
import functools
import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench import cache, http_load, text, worker
from bench.peer import Peer, Settings
from bench.programs import BenchError, Command, run
from bench.wide import contest, openvino_genai, servers
from bench.wide.contest import Row, Run, Setup
from bench.wide.results import Result
from bench.workloads import PLAIN, Model

STREAMS = 16

# From prompts and the tokens wanted after each, to the seconds taken and the tokens made.
Generate = Callable[[list[str], int], tuple[float, int]]


def import_tenon(setup: Setup) -> Any:
    sys.path.insert(0, str(setup.build / "python"))
    return importlib.import_module("tenon")


def engine_arguments(setup: Setup, model: Model) -> dict[str, Any]:
    arguments = {
        "model": model.folder,
        "threads": setup.threads,
        "device": "cpu",
        "speculative_config": "None",
    }
    return arguments | {"disable_log_stats": True, "load_format": "dummy" if model.random else "auto"}


def _three_works(setup: Setup, generate: Generate) -> Run:
    def timed(prompts: list[str], tokens: int) -> float:
        seconds, made = generate(prompts, tokens)
        if made != len(prompts) * tokens:
            raise BenchError(f"{len(prompts)} replies of {tokens} tokens came to {made}")
        return seconds / made

    def work(seed: int) -> list[float]:
        words = setup.size(750, 20)
        return [
            timed(text.passages(1, words, words, 3 * seed), 1),
            timed(text.passages(1, 12, 12, 3 * seed + 1), setup.size(96, 4)),
            timed(text.passages(setup.size(32, 2), 8, 120, 3 * seed + 2), setup.size(32, 4)),
        ]

    for count in (1, 8):
        timed(text.passages(count, 8, 120, -count), 4)
    return work


@contextlib.contextmanager
def _tenon_llm(setup: Setup, model: Model, weight_type: str) -> Iterator[Run]:
    tenon = import_tenon(setup)
    llm = tenon.LLM(
        **engine_arguments(setup, model), quantization=None if weight_type == PLAIN else weight_type
    )

    def generate(prompts: list[str], tokens: int) -> tuple[float, int]:
        start = time.perf_counter()
        params = tenon.SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
        replies = llm.generate(prompts, params, use_tqdm=False)
        return time.perf_counter() - start, sum(len(reply.outputs[0].token_ids) for reply in replies)

    yield _three_works(setup, generate)


@contextlib.contextmanager
def _openvino(setup: Setup, folder: Path, settings: dict[str, str]) -> Iterator[Run]:
    words = [str(folder), json.dumps(settings | {"INFERENCE_NUM_THREADS": setup.threads})]
    packages = cache.install(openvino_genai.REQUIREMENTS)
    with worker.started(openvino_genai.__name__, *words, packages=packages) as ask:
        yield _three_works(setup, lambda prompts, tokens: ask({"prompts": prompts, "generate": tokens}))


def offline(setup: Setup, *, weight_type: str) -> list[Result]:
    model = setup.model
    folder = openvino_genai.export(model, weight_type)
    # Its cache would be 8-bit by default. PA is paged attention, with continuous batching.
    cache_type = servers.peer_type(PLAIN)
    theirs: dict[str, contest.Side] = {
        f"{cache_type} KV, attention by {backend}": _openvino(
            setup, folder, {"KV_CACHE_PRECISION": cache_type, "ATTENTION_BACKEND": backend}
        )
        for backend in ("PA", "SDPA")
    }
    works = {"a prompt of 750 words": "ms", "1 stream": "tok/s", "32 prompts of 8 to 120 words": "tok/s"}
    figures = {f"{weight_type}: {work}": unit for work, unit in works.items()}
    return contest.compare(
        setup, figures, "`LLM`", _tenon_llm(setup, model, weight_type), "OpenVINO GenAI", theirs
    )


def asynchronous(setup: Setup) -> list[Result]:
    model, generate, tenon = setup.model, setup.size(48, 4), import_tenon(setup)
    params = tenon.SamplingParams(temperature=0, max_tokens=generate, ignore_eos=True)
    engine = tenon.AsyncLLMEngine.from_engine_args(tenon.AsyncEngineArgs(**engine_arguments(setup, model)))

    def prompts(seed: int) -> list[list[int]]:
        return http_load.make_prompts(STREAMS, 32, model.shape.vocabulary, seed)

    async def stream(index: int, ids: list[int]) -> int:
        replies = [reply async for reply in engine.generate({"prompt_token_ids": ids}, params, str(index))]
        return len(replies[-1].outputs[0].token_ids)

    async def stream_all(batch: list[list[int]]) -> list[float]:
        start = time.perf_counter()
        counts = await asyncio.gather(*(stream(index, ids) for index, ids in enumerate(batch)))
        return [(time.perf_counter() - start) / sum(counts)]

    asyncio.run(stream_all(prompts(-1)[:1]))
    ours = contextlib.nullcontext(lambda seed: asyncio.run(stream_all(prompts(seed))))
    theirs = servers.peer_sides(
        setup,
        model,
        PLAIN,
        STREAMS,
        255,
        lambda server, seed: [http_load.complete(server, prompts(seed), generate) / (STREAMS * generate)],
    )
    figures = {f"{STREAMS} streams, read token by token": "tok/s"}
    return contest.compare(setup, figures, "Async engine", ours, "llama.cpp", theirs)


def batch_file(setup: Setup) -> list[Result]:
    """Starting the engine is timed too. llama.cpp has no such command, so a script calls its server."""
    model, count, generate = setup.model, setup.size(32, 2), setup.size(32, 4)

    def bodies(seed: int) -> list[dict[str, Any]]:
        fields = {"max_tokens": generate, "temperature": 0, "ignore_eos": True}
        passages = text.passages(count, 8, 80, seed)
        return [fields | {"messages": [{"role": "user", "content": f"Explain: {each}"}]} for each in passages]

    def ours(seed: int) -> list[float]:
        lines = [
            json.dumps({"custom_id": str(index), "method": "POST", "url": servers.CHAT, "body": body})
            for index, body in enumerate(bodies(seed))
        ]
        with tempfile.TemporaryDirectory() as folder:
            requests, results = Path(folder, "requests.jsonl"), Path(folder, "results.jsonl")
            requests.write_text("\n".join(lines))
            command: Command = [
                *(setup.build / "tenon", "run-batch", "-i", requests, "-o", results, "--model", model.folder),
                *("--threads", setup.threads, "--speculative-config", "None"),
            ]
            seconds = contest.seconds_of(lambda: run(command))
            replies = [json.loads(line)["response"]["body"] for line in results.read_text().splitlines()]
        servers.generated_tokens(replies, generate)
        return [seconds]

    def theirs(settings: Settings, seed: int) -> list[float]:
        requests, serving = bodies(seed), Peer(model, setup.threads).serving(settings, count, 255)
        start = time.perf_counter()
        with serving as server:
            servers.generated_tokens(servers.post_all(server, servers.CHAT, requests, count)[1], generate)
            return [time.perf_counter() - start]

    sides = {
        str(settings): contextlib.nullcontext(functools.partial(theirs, settings))
        for settings in servers.peer_settings(PLAIN, count)
    }
    figures = {f"A file of {count} chats, with start-up": "s"}
    return contest.compare(
        setup, figures, "`tenon run-batch`", contextlib.nullcontext(ours), "llama.cpp", sides
    )


ROWS: dict[str, Row] = {
    "llm": functools.partial(offline, weight_type=PLAIN),
    "llm-int4": functools.partial(offline, weight_type="int4"),
    "async": asynchronous,
    "run-batch": batch_file,
}

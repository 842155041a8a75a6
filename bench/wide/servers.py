"""Rows in which `tenon serve` and llama-server get the same requests."""

import contextlib
import dataclasses
import functools
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.peer import Peer, Settings
from bench.programs import BenchError, Server, post_json, posting
from bench.tenon import Tenon
from bench.wide import contest
from bench.wide.contest import Run, Setup
from bench.wide.results import Result
from bench.workloads import PEER_TYPES, PLAIN, Model

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"

Load = Callable[[Server, int], Sequence[float]]  # a `Run` on a server


def peer_type(weight_type: str) -> str:
    """llama.cpp multiplies bf16 at twice the rate of f16 where the processor has the instruction."""
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return "bf16" if weight_type == PLAIN and has_bf16 else PEER_TYPES[weight_type][0]


def peer_settings(weight_type: str, streams: int) -> list[Settings]:
    """Those among which `make bench` has found its winners."""
    usual = Settings(weights=peer_type(weight_type), load_mode="none")
    others = [dataclasses.replace(usual, flash_attention="off")]
    return [usual, *others, *([dataclasses.replace(usual, unified_kv=True)] if streams > 1 else [])]


def post_all(server: Server, path: str, bodies: Sequence[Any], streams: int) -> tuple[float, list[Any]]:
    """The seconds until the last reply, and the replies."""
    with ThreadPoolExecutor(streams) as pool:
        start = time.perf_counter()
        replies = list(pool.map(lambda body: post_json(server, path, **body), bodies))
        return time.perf_counter() - start, replies


def generated_tokens(replies: Sequence[Any], each: int | None = None) -> int:
    counts = [reply["usage"]["completion_tokens"] for reply in replies]
    if each is not None and set(counts) != {each}:
        raise BenchError(f"each reply should have {each} tokens, and they have {counts}")
    return sum(counts)


def time_stream(server: Server, path: str, generate: int, **fields: Any) -> tuple[int, float, float]:
    """The tokens of the prompt, the seconds to the first token, and the seconds for each of the others."""
    fields |= {"max_tokens": generate, "temperature": 0, "ignore_eos": True}
    start = time.perf_counter()
    with posting(server, path, stream=True, stream_options={"include_usage": True}, **fields) as stream:
        lines = [(time.perf_counter(), line) for line in stream if line.startswith(b"data: {")]
    events = [(tick, json.loads(line.removeprefix(b"data:"))) for tick, line in lines]
    generated_tokens([events[-1][1]], generate)
    # A chat may send its role before any token.
    first = next(
        tick
        for tick, event in events
        if any(choice.get("text") or choice.get("delta", {}).get("content") for choice in event["choices"])
    )
    return events[-1][1]["usage"]["prompt_tokens"], first - start, (events[-1][0] - first) / (generate - 1)


@contextlib.contextmanager
def loaded(serving: contextlib.AbstractContextManager[Server], load: Load) -> Iterator[Run]:
    with serving as server:
        post_json(server, COMPLETIONS, prompt="This is a prompt to warm the engine up with.", max_tokens=2)
        yield functools.partial(load, server)


def peer_sides(
    setup: Setup,
    model: Model,
    weight_type: str,
    streams: int,
    length: int,
    load: Load,
    flags: Sequence[str] = (),
) -> dict[str, contest.Side]:
    peer = Peer(model, setup.threads)
    return {
        str(settings): loaded(peer.serving(settings, streams, length, *flags), load)
        for settings in peer_settings(weight_type, streams)
    }


def compare(
    setup: Setup,
    figures: Mapping[str, str],
    model: Model,
    load: Load,
    *,
    length: int,
    streams: int = 1,
    weight_type: str = PLAIN,
    tenon_flags: Sequence[str] = (),
    peer_flags: Sequence[str] = (),
) -> list[Result]:
    """`length` is the most tokens in a stream."""
    tenon = Tenon(setup.build, model, weight_type, setup.threads)
    ours = loaded(tenon.serving("--max-model-len", str(length), *tenon_flags), load)
    theirs = peer_sides(setup, model, weight_type, streams, length, load, peer_flags)
    return contest.compare(setup, figures, "HTTP", ours, "llama.cpp", theirs)


def streams_title(streams: int) -> str:
    return "1 stream" if streams == 1 else f"{streams} streams"

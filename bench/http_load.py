"""A fixed number of streamed completions, all at once, against a server on loopback."""

import asyncio
import http.client
import io
import json
import random
import socket
import time
from typing import cast

from bench.programs import LOOPBACK, RUN_TIMEOUT_S, BenchError, Server
from bench.workloads import Workload

# The driver shares its cores with the server, so it is woken for this many bytes rather than for each token.
WAKE_BYTES = 16384


def make_prompts(count: int, length: int, vocabulary: int, seed: int) -> list[list[int]]:
    """Random prompts whose first tokens all differ, so that no prefix cache can help."""
    rng = random.Random(seed)
    ordinary = range(vocabulary // 8, vocabulary * 7 // 8)  # Special tokens sit at the ends.
    return [[first, *rng.choices(ordinary, k=length - 1)] for first in rng.sample(ordinary, count)]


def _request(server: Server, prompt: list[int], generate: int) -> bytes:
    body = json.dumps(
        {
            "model": server.model,
            "prompt": prompt,
            "max_tokens": generate,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    )
    return (
        f"POST /v1/completions HTTP/1.1\r\nHost: {LOOPBACK}:{server.port}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def _exchange(port: int, request: bytes) -> bytes:
    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    try:
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, WAKE_BYTES)
        writer.write(request)
        return await reader.read()
    finally:
        writer.close()


async def _exchange_all(port: int, requests: list[bytes], timeout_s: float) -> tuple[list[bytes], float]:
    async with asyncio.timeout(timeout_s):
        start = time.perf_counter()
        replies = await asyncio.gather(*(_exchange(port, request) for request in requests))
        return replies, time.perf_counter() - start


class _Recording:
    """Lets http.client parse bytes that were received earlier."""

    def __init__(self, received: bytes) -> None:
        self._received = received

    def makefile(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self._received)


def _check_reply(received: bytes, prompt: int, generate: int) -> None:
    response = http.client.HTTPResponse(cast(socket.socket, _Recording(received)))
    response.begin()
    body = response.read()
    events = [line.removeprefix(b"data:").strip() for line in body.splitlines() if line.startswith(b"data:")]
    if response.status != 200 or len(events) < 2 or events[-1] != b"[DONE]":
        raise BenchError(f"a stream with status {response.status} did not finish: {body[-300:]!r}")
    usage = json.loads(events[-2]).get("usage") or {}
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if counts != (prompt, generate):
        raise BenchError(
            f"a stream should have {prompt} tokens in and {generate} out, but ends {events[-2]!r}"
        )
    if cached := (usage.get("prompt_tokens_details") or {}).get("cached_tokens"):
        raise BenchError(f"{cached} prompt tokens came from a cache")


def complete(
    server: Server, prompts: list[list[int]], generate: int, timeout_s: float = RUN_TIMEOUT_S
) -> float:
    """Seconds from the first request to the end of the last reply. Checking them is not timed."""
    requests = [_request(server, prompt, generate) for prompt in prompts]
    try:
        replies, seconds = asyncio.run(_exchange_all(server.port, requests, timeout_s))
        for prompt, reply in zip(prompts, replies, strict=True):
            _check_reply(reply, len(prompt), generate)
    except TimeoutError as error:
        raise BenchError(f"the replies did not end within {timeout_s} s") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise BenchError(f"a reply was broken: {error!r}") from error
    return seconds


def tokens_per_second(server: Server, work: Workload, vocabulary: int) -> float:
    warm_up, *prompts = make_prompts(work.streams + 1, work.prompt, vocabulary, seed=0)
    complete(server, [warm_up], generate=4)
    return work.counted_tokens / complete(server, prompts, work.generate)

"""Holds many connections to a server of its own for a fixed time, and checks every reply.

    python -m bench.soak [--seconds 600] [--connections 1000]

A third of the requests are abandoned and a tenth are bad. Every other reply must have the bits that its
request got alone. Afterwards every block must be free, and peak memory must be inside the plan.
"""

import argparse
import asyncio
import collections
import contextlib
import random
import re
import resource
import socket
import struct
import sys
import tempfile
import time
from pathlib import Path

from bench import soak_traffic
from bench.full_size import server_peak_bytes
from bench.programs import LOOPBACK, BenchError, Server, get_json, progress, serving
from bench.soak_traffic import Case

ROOT = Path(__file__).resolve().parents[1]
GOOD_CASES = 500
REPLY_TIMEOUT_S = 300
# The cache is too small for a full batch, so requests are preempted as well.
FLAGS = ("--load-format", "dummy", "--threads", "1", "--num-gpu-blocks-override", "64")
HELD = (
    "server_load",
    "running",
    "waiting",
    "blocks_used",
    "media_held",
    "host_pool_used",
    "host_pool_waiting",
)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600, help="how long new requests are made")
    parser.add_argument("--connections", type=int, default=1000, help="how many are open at once")
    parser.add_argument("--pause", type=float, default=5, help="a client's mean seconds between requests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder that holds tenon")
    return parser.parse_args()


class Client:
    """One connection, which is opened again whenever it has ended."""

    def __init__(self, port: int) -> None:
        self.port = port

    async def connect(self) -> None:
        self.reader, self.writer = await asyncio.open_connection(LOOPBACK, self.port)

    async def reconnect(self) -> None:
        self.writer.transport.abort()
        await self.connect()

    async def ask(self, case: Case, request_id: str, stream: bool) -> str:
        """What a good request got. A bad one has only to get its status."""
        self.writer.write(case.on_the_wire(request_id, stream))
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        body = await self._read_body(head)
        # A request that is not HTTP has no headers to echo.
        echoed = f"X-Request-Id: {request_id}\r\n" in head or " " in case.path
        if not head.startswith(f"HTTP/1.1 {case.status} ") or not echoed:
            raise BenchError(f"{request_id} ({case.kind}) should get {case.status}: {head}{body[:300]!r}")
        if "Connection: close" in head:
            await self.reconnect()
        return soak_traffic.content_of(case, request_id, stream, body) if case.status == 200 else ""

    async def _read_body(self, head: str) -> bytes:
        if length := re.search(r"Content-Length: (\d+)", head):
            return await self.reader.readexactly(int(length[1]))
        chunks = []
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            chunks.append((await self.reader.readexactly(size + 2))[:-2])
        await self.reader.readexactly(2)
        return b"".join(chunks)

    async def abandon(self, request: bytes, rng: random.Random) -> None:
        """Leaves in the middle of the request, while it waits, or once its reply has begun."""
        when = rng.randrange(3)
        self.writer.write(request[: rng.randrange(1, len(request))] if when == 0 else request)
        await (self.reader.readuntil(b"\r\n\r\n") if when == 2 else asyncio.sleep(rng.expovariate(50)))
        if rng.random() < 0.5:  # With a reset.
            linger = struct.pack("ii", 1, 0)
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        await self.reconnect()


class Soak:
    def __init__(self, port: int, arguments: argparse.Namespace) -> None:
        self.port, self.arguments = port, arguments
        rng = random.Random(arguments.seed)
        self.good = [soak_traffic.good_case(rng) for _ in range(GOOD_CASES)]
        self.bad = soak_traffic.bad_cases(rng)
        self.expected: list[str] = []
        self.counts: collections.Counter[str] = collections.Counter()

    async def run(self) -> None:
        alone = Client(self.port)
        await alone.connect()
        async with asyncio.timeout(REPLY_TIMEOUT_S):
            self.expected = [await alone.ask(case, "alone", stream=False) for case in self.good]
        alone.writer.close()
        if len(set(self.expected)) != len(self.good):
            raise BenchError("two requests have the same reply, so a crossed one could go unseen")
        progress(f"Soaking for {self.arguments.seconds:.0f} s")
        start = time.monotonic()
        await asyncio.gather(*(self._visit(number, start) for number in range(self.arguments.connections)))

    async def _visit(self, number: int, start: float) -> None:
        rng = random.Random(f"{self.arguments.seed} {number}")
        client, turn = Client(self.port), 0
        await client.connect()
        while (elapsed := time.monotonic() - start) < self.arguments.seconds:
            request_id, turn = f"soak-{number}-{turn}", turn + 1
            try:
                async with asyncio.timeout(REPLY_TIMEOUT_S):
                    self.counts[await self._take_turn(client, request_id, rng)] += 1
            except (OSError, EOFError, ValueError, KeyError) as error:
                raise BenchError(f"the reply to {request_id} was lost or broken: {error!r}") from error
            # Half of all pauses end on the same beat, so that the server meets bursts as well as a flow.
            period = 2 * self.arguments.pause
            elapsed = time.monotonic() - start
            pause = period - elapsed % period if rng.random() < 0.5 else rng.uniform(0, period)
            await asyncio.sleep(min(pause, self.arguments.seconds - elapsed))
        client.writer.close()

    async def _take_turn(self, client: Client, request_id: str, rng: random.Random) -> str:
        index, stream, luck = rng.randrange(len(self.good)), rng.random() < 0.5, rng.random()
        case = self.good[index]
        if luck < 1 / 3:
            await client.abandon(case.on_the_wire(request_id, stream), rng)
            return "abandoned"
        if luck > 0.9:
            await client.ask(rng.choice(self.bad), request_id, stream)
            return "bad"
        if (content := await client.ask(case, request_id, stream)) != self.expected[index]:
            raise BenchError(f"{request_id} ({case.kind}) got {content}, and alone {self.expected[index]}")
        return case.kind


def check_at_rest(server: Server) -> dict[str, int]:
    deadline = time.monotonic() + 30
    while any((load := get_json(server.port, "/load"))[name] for name in HELD):
        if time.monotonic() > deadline:
            raise BenchError(f"all clients have gone, but /load is {load}")
        time.sleep(0.1)
    # The log also has the statuses that no client stayed to see.
    with server.log.open(errors="replace") as log:
        for line in log:
            if re.search(r"status=5|^\S+ \S+ error ", line):
                raise BenchError(f"the server logged: {line}")
    plan = get_json(server.port, "/plan")
    planned, peak = (
        plan["host_bytes"] + sum(rank["total_bytes"] for rank in plan["ranks"]),
        server_peak_bytes(),
    )
    if peak > planned:
        raise BenchError(f"the peak of {peak:,} bytes is above the plan's {planned:,}")
    return {"Preemptions": load["preemptions"], "Planned MiB": planned >> 20, "Peak MiB": peak >> 20}


def main(arguments: argparse.Namespace, folder: Path) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    soak_traffic.write_model(folder)
    with serving(
        [arguments.build / "tenon", "serve", folder, *FLAGS, "--media-pool-bytes", "16MiB"]
    ) as server:
        soak = Soak(server.port, arguments)
        asyncio.run(soak.run())
        figures = check_at_rest(server)
    print(f"{arguments.connections:,} connections for {arguments.seconds:.0f} s: every check passed.\n")
    print("| What | Count |\n| --- | ---: |")
    for name, count in ({f"Requests, {k}": n for k, n in sorted(soak.counts.items())} | figures).items():
        print(f"| {name} | {count:,} |")


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as scratch:
            main(read_arguments(), Path(scratch))
    except BenchError as failure:
        sys.exit(f"soak: {failure}")

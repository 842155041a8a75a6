"""Stand-ins for the extension's Startup, Session and Job, whose real ones are in the worker."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent import futures
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from tenon import _core
from tenon._ray import function_command
from tenon._ray.shape import Demands
from tenon._ray.worker import LOAD, PROGRESS, UNANSWERED, WOKEN
from tenon.errors import EngineError

_PROGRAM = Path(__file__).parents[1] / "bin" / "tenon"
_SECONDS_TO_STOP = 10


def _environment() -> dict[str, str]:
    """A program that has joined a cluster itself means that one."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return dict(os.environ)
    return {**os.environ, "RAY_ADDRESS": ray.get_runtime_context().gcs_address}


class RaySession:
    """Two threads do all the reading and writing, so that Ctrl-C never leaves half a message."""

    def __init__(self, arguments: Sequence[str], demands: Demands) -> None:
        self._arguments, self._timeout_seconds = arguments, demands.timeout_seconds
        self._process = os.getpid()
        self._numbers = itertools.count(LOAD + 1)
        self._loaded: futures.Future[None] = futures.Future()
        self._calls: dict[int, futures.Future[Any]] = {LOAD: self._loaded}
        self._wakers: dict[int, tuple[_core.Inbox, int]] = {}
        self._progress = (0, 0)
        self._ended: str | None = None  # why
        self._outbox: queue.SimpleQueue[tuple[int, str, Sequence[Any]] | None] = queue.SimpleQueue()
        self._outbox.put((LOAD, "load", arguments))

        self._socket, theirs = socket.socketpair()
        with theirs:
            for end in (self._socket, theirs):
                end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
            details = [str(_PROGRAM), str(theirs.fileno()), json.dumps(dataclasses.asdict(demands))]
            self._launcher = subprocess.Popen(
                [*function_command("tenon.ray_launcher", "launch_engine"), *details],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                start_new_session=True,  # Ctrl-C ends a call, not the engine.
            )
        for work in (self._read, self._write):
            worker = Connection(self._socket.dup().detach())
            threading.Thread(target=work, args=[worker], name="tenon-ray", daemon=True).start()

    # As a Startup.

    def wait(self, seconds: float) -> bool:
        return bool(futures.wait([self._loaded], seconds).done)

    def progress(self) -> tuple[int, int]:
        return self._progress

    def abandon(self) -> None:
        self._launcher.terminate()
        self._await_launcher(_SECONDS_TO_STOP)
        self.close()

    def session(self) -> RaySession:
        if self._loaded.exception():
            self.abandon()
        self._loaded.result()
        return self

    # As a Session.

    def facts(self) -> dict[str, int]:
        return dict(self.call("facts"))

    def default_sampling(self) -> str:
        return str(self.call("default_sampling"))

    def load_adapter(self, key: str, path: str) -> None:
        self.call("load_adapter", key, path)

    def unload_adapter(self, key: str) -> None:
        self.tell("unload_adapter", key)

    def sleep(self, level: int, mode: str) -> None:
        self.call("sleep", level, mode)

    def wake_up(self, tags: Sequence[str]) -> bool:
        return bool(self.call("wake_up", tags))

    def reload_weights(self, folder: str) -> None:
        self.call("reload_weights", folder)

    def reset_prefix_cache(self) -> None:
        self.call("reset_prefix_cache")

    def metrics(self) -> str:
        return str(self.call("metrics"))

    def end_tokens(self) -> list[int]:
        return list(self.call("end_tokens"))

    def healthy(self) -> bool:
        try:
            return bool(self.call("healthy"))
        except EngineError:
            return False

    def close(self) -> None:
        """Returns once the nodes have been given back."""
        if os.getpid() != self._process:
            return
        self._ended = self._ended or "the engine has been shut down"
        with contextlib.suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)
        self._await_launcher(self._timeout_seconds + _SECONDS_TO_STOP)

    def text_model(self) -> _core.TextModel:
        return _core.TextModel.from_folder(self.call("tokenizer_folder"), self._arguments)

    # For jobs.

    def call(self, name: str, *arguments: Any) -> Any:
        if os.getpid() != self._process:
            raise EngineError("this engine was loaded before a fork. Create it in the process that uses it")
        number = next(self._numbers)
        answer = self._calls[number] = futures.Future()
        # Only now, so that either this call sees the end or the reader sees this call.
        if self._ended:
            self._calls.pop(number, None)
            raise EngineError(self._ended)
        self._outbox.put((number, name, arguments))
        return answer.result()

    def tell(self, name: str, key: Any) -> None:
        """It never blocks, so a destructor may use it."""
        if name == "drop":
            self._wakers.pop(key, None)
        if not self._ended:
            self._outbox.put((UNANSWERED, name, [key]))

    def new_key(self, inbox: _core.Inbox, ticket: int) -> int:
        key = next(self._numbers)
        self._wakers[key] = inbox, ticket
        return key

    def _await_launcher(self, seconds: float) -> None:
        try:
            self._launcher.wait(seconds)
        except subprocess.TimeoutExpired:
            self._launcher.kill()  # The keepers and Ray then clean up.
            self._launcher.wait()

    def _write(self, worker: Connection) -> None:
        with contextlib.suppress(OSError), worker:
            while (message := self._outbox.get()) is not None:
                worker.send(message)
                del message  # It may hold media.

    def _read(self, worker: Connection) -> None:
        try:
            with contextlib.suppress(EOFError, OSError), worker:
                while True:
                    self._deliver(*worker.recv())
        finally:
            self._ended = self._ended or "the engine's job on Ray has ended; standard error says why"
            self._outbox.put(None)
            for number in list(self._calls):
                self._deliver(number, None, EngineError(self._ended))
            self._deliver(WOKEN, list(self._wakers), None)

    def _deliver(self, number: int, value: Any, error: Exception | None) -> None:
        if number == PROGRESS:
            self._progress = value
        elif number == WOKEN:
            for inbox, ticket in filter(None, map(self._wakers.get, value)):
                inbox.post(ticket)
        elif answer := self._calls.pop(number, None):
            if error is None:
                answer.set_result(value)
            else:
                answer.set_exception(error)


class RayJob:
    def __init__(
        self,
        session: RaySession,
        inbox: _core.Inbox,
        ticket: int,
        body: str,
        media: Sequence[_core.Media],
        streams: bool,
    ) -> None:
        self._session, self._key = session, session.new_key(inbox, ticket)
        session.call("open", self._key, body, media, streams)

    def __del__(self) -> None:
        self._session.tell("drop", self._key)

    def check(self) -> None:
        self._session.call("check", self._key)

    def start(self) -> bool:
        return bool(self._session.call("start", self._key))

    def prompt(self) -> tuple[list[int], str | None]:
        ids, text = self._session.call("prompt", self._key)
        return ids, text

    def take(self) -> list[_core.Part]:
        """Objects with the fields of a Part."""
        return cast("list[_core.Part]", self._session.call("take", self._key))

    def close(self) -> None:
        self._session.tell("close", self._key)

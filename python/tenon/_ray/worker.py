"""The first process of an LLM's job. It holds the engine, and answers the user's process on standard input.

A call is (number, name, arguments), and an answer (number, value, error). The socket is one of a private
pair, so both ends trust its pickles.
"""

from __future__ import annotations

import contextlib
import functools
import select
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

from tenon import _core
from tenon.errors import TenonError

# Numbers with a meaning of their own.
LOAD = 0
PROGRESS = -1  # of loading
WOKEN = -2  # the keys of jobs that are worth asking again
UNANSWERED = -3

_POLL_SECONDS = 0.05
_SLOW_CALLS = {"check", "start", "load_adapter", "sleep", "wake_up", "reload_weights"}
# A job has a method named close, too.
_SESSION_CALLS = {name for name in dir(_core.Session) if not name.startswith("_")} - {"close"}
_PART_FIELDS = [name for name in dir(_core.Part) if not name.startswith("_")]


class _Worker:
    def __init__(self, user: Connection, session: _core.Session) -> None:
        self._user, self._session = user, session
        self._sending = threading.Lock()
        self._inbox = _core.Inbox()
        self._jobs: dict[int, _core.Job] = {}

    def serve(self) -> None:
        """Until the user's process closes the socket."""
        with ThreadPoolExecutor() as pool, contextlib.closing(self._session):
            while True:
                ready = select.select([self._user.fileno(), self._inbox.fileno()], [], [])[0]
                if self._inbox.fileno() in ready:
                    self._send(WOKEN, self._inbox.drain(), None)
                if self._user.fileno() in ready:
                    number, name, arguments = self._user.recv()
                    call = functools.partial(self._answer, number, self._bind(name, *arguments))
                    # Tokenizing and decoding media must not hold up other streams. The rest keeps its order.
                    if name in _SLOW_CALLS:
                        pool.submit(call)
                    else:
                        call()
                    del arguments, call  # They may hold media.

    def _bind(self, name: str, *arguments: Any) -> Callable[[], Any]:
        if name in _SESSION_CALLS:
            return functools.partial(getattr(self._session, name), *arguments)
        if name == "tokenizer_folder":
            return lambda: _core.TextModel(self._session).folder()
        key = arguments[0]
        if name == "open":
            return lambda: self._jobs.update({key: _core.Job(self._session, self._inbox, *arguments)})
        job = self._jobs.pop(key, None) if name == "drop" else self._jobs.get(key)
        if job is None:  # It failed to open.
            return lambda: None
        if name == "take":
            return lambda: [_plain(part) for part in job.take()]
        return functools.partial(getattr(job, "close" if name == "drop" else name))

    def _answer(self, number: int, call: Callable[[], Any]) -> None:
        value, failure = None, None
        try:
            value = call()
        except Exception as error:
            failure = error
        if number != UNANSWERED:
            self._send(number, value, failure)

    def _send(self, number: int, value: Any, error: Exception | None) -> None:
        with self._sending:
            self._user.send((number, value, error))


def _plain(part: _core.Part) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(part, name) for name in _PART_FIELDS})


def _load(user: Connection, arguments: list[str]) -> _core.Session:
    startup = _core.Startup.load(arguments)
    while not startup.wait(_POLL_SECONDS):
        user.send((PROGRESS, startup.progress(), None))
    user.send((PROGRESS, startup.progress(), None))
    return startup.session()


def main() -> None:
    """The flags come by the socket, since they may hold a token. The launcher adds its own as arguments."""
    user = Connection(sys.stdin.fileno())
    arguments = [*user.recv()[2], *sys.argv[1:]]
    try:
        member = _core.Member(arguments)
        session = _load(user, arguments)
    except TenonError as error:
        user.send((LOAD, None, error))
        user.poll(None)  # The user's process ends the job. Leaving first would have mpirun report a crash.
        return
    with contextlib.suppress(EOFError, ConnectionError):
        user.send((LOAD, None, None))
        _Worker(user, session).serve()
    session.close()
    member.leave()

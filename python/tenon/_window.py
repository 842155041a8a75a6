"""Runs any number of jobs through the engine, a window of them at a time."""

from __future__ import annotations

import abc
import contextlib
import select
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar, Union

from tenon import _core
from tenon._sessions import Job, Session
from tenon.errors import EngineError, RequestError

# Sequences beyond those that can run keep the scheduler fed while this thread is away.
_WINDOW_PER_SEAT = 2
_LEAST_WINDOW = 256
# A signal may land on one of the engine's threads, and Python acts on it only when this one wakes.
POLL_MILLISECONDS = 100

UseTqdm = Union[bool, Callable[..., Any]]
_Output = TypeVar("_Output")
_Output_co = TypeVar("_Output_co", covariant=True)


class Collector(Protocol[_Output_co]):
    """Makes a job's output of its parts."""

    @property
    def finished(self) -> bool: ...
    def begin(self, job: Job) -> None: ...
    def add(self, parts: Sequence[_core.Part]) -> object: ...
    def whole(self) -> _Output_co: ...


def sequences_in_window(session: Session) -> int:
    facts = session.facts()
    if facts["is_sleeping"]:  # The call would wait for ever.
        raise EngineError("the engine is asleep: call wake_up() first")
    return max(_WINDOW_PER_SEAT * facts["max_num_seqs"], _LEAST_WINDOW)


def progress_bar(use_tqdm: UseTqdm, total: int) -> Any:
    from tqdm.auto import tqdm

    return (use_tqdm if callable(use_tqdm) else tqdm)(
        total=total, desc="Processed prompts", dynamic_ncols=True
    )


class Window(abc.ABC, Generic[_Output]):
    """At most `size` jobs are open at once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._inbox = _core.Inbox()
        self._unsent: deque[int] = deque()
        self._open: dict[int, tuple[Job, Collector[_Output]]] = {}
        self._waiting: int | None = None  # The open job that has not reached the engine.

    @abc.abstractmethod
    def _prepare(self, index: int) -> tuple[Job, Collector[_Output]]:
        """It is called when there is room for the job, so that media is copied only then."""

    @abc.abstractmethod
    def _blame(self, index: int, message: str) -> str:
        """Has a job's error say where in the batch the fault is."""

    @abc.abstractmethod
    def _progress(self) -> contextlib.AbstractContextManager[Callable[[_Output], None]]: ...

    def run(self, order: Sequence[int]) -> list[_Output]:
        """Submits in `order`, and returns by index. Whatever is raised, no work is left behind."""
        self._unsent.extend(order)
        outputs: dict[int, _Output] = {}
        poll = select.poll()
        poll.register(self._inbox.fileno(), select.POLLIN)
        try:
            self._feed()
            # A bad prompt at the end must not cost the hours that those before it took.
            for index in self._unsent:
                with self._blaming(index):
                    self._prepare(index)[0].check()
            with self._progress() as note:
                while self._open:
                    poll.poll(POLL_MILLISECONDS)
                    for index in self._inbox.drain():
                        if index in self._open and (output := self._advance(index)):
                            outputs[index] = output
                            note(output)
                    self._feed()
        finally:
            for job, _ in self._open.values():
                job.close()
        return [outputs[index] for index in range(len(order))]

    def _feed(self) -> None:
        while self._unsent and self._waiting is None and len(self._open) < self._size:
            index = self._waiting = self._unsent.popleft()
            with self._blaming(index):
                self._open[index] = self._prepare(index)
                self._start(index)

    def _start(self, index: int) -> None:
        job, collector = self._open[index]
        if job.start():
            collector.begin(job)
            self._waiting = None

    def _advance(self, index: int) -> _Output | None:
        job, collector = self._open[index]
        with self._blaming(index):
            if index == self._waiting:
                self._start(index)
                return None
            collector.add(job.take())
        if not collector.finished:
            return None
        job.close()
        del self._open[index]
        return collector.whole()

    @contextlib.contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            error.args = (self._blame(index, str(error)),)
            raise

"""Pools any number of prompts. Those that are alike share a job, which spreads its cost over them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from tenon import _core
from tenon._json import to_json
from tenon._requests import read_prompt
from tenon._sessions import Job, Session, open_job
from tenon._window import UseTqdm, Window, progress_bar, sequences_in_window
from tenon.errors import RequestError
from tenon.outputs import PoolingOutput, PoolingRequestOutput
from tenon.pooling_params import PoolingParams

_TEXTS_IN_JOB = 128
# Its ids must fit the host pool.
_CHARACTERS_IN_JOB = 1 << 18
# The jobs in a window advance together, so more of them would only make the progress bar jump.
_LEAST_JOBS = 4
_SECONDS_WITHOUT_BAR = 0.1
_PLACE_IN_JOB = re.compile(r"^(input|data_1|data_2)\[(\d+)\]")

_Output = TypeVar("_Output", bound=PoolingRequestOutput[Any])
# From a request's id, and its result.
MakeOutput = Callable[[str, _core.Part], _Output]


@dataclass
class Chunk:
    """The prompts from `first` on, as one request."""

    first: int
    fields: dict[str, Any]
    media: Sequence[_core.Media] = field(default_factory=list)

    def open(self, session: Session, inbox: _core.Inbox, ticket: int) -> Job:
        return open_job(session, inbox, ticket, to_json(self.fields), self.media, streams=False)


def fields_of(params: PoolingParams | None, task: str | None) -> dict[str, Any]:
    if params is None:
        return {"pooling": True, "pooling_task": task}
    if not isinstance(params, PoolingParams):
        raise RequestError(
            f"pooling_params must be PoolingParams, not {type(params).__name__}", "pooling_params"
        )
    if task is not None and params.task not in (None, task):
        raise RequestError(
            f"pooling_params has the task {params.task!r}, and this call is for {task!r}", "pooling_params"
        )
    return params.request_fields() | {"pooling": True, "pooling_task": task or params.task}


def chunk_of(first: int, prompts: Sequence[Any], fields: dict[str, Any]) -> Chunk:
    """Only a prompt that is alone may be a dictionary."""
    if not isinstance(prompts[0], Mapping):
        return Chunk(first, fields | {"input": prompts})
    own, media = read_prompt(prompts[0])
    own = {name: value for name, value in own.items() if value is not None}
    plain = own.get("prompt_token_ids", own.get("prompt"))
    return Chunk(first, fields | own | ({} if media else {"input": [plain]}), media)


def runs_of(sizes: Sequence[int], joins: Callable[[int], bool]) -> list[slice]:
    """Cuts a batch into jobs. `joins(i)` says whether prompt i may share a job with the one before it."""
    runs, first, total = [], 0, 0
    for index, size in enumerate(sizes):
        total += size
        if index > first and (
            index - first == _TEXTS_IN_JOB or total > _CHARACTERS_IN_JOB or not joins(index)
        ):
            runs.append(slice(first, index))
            first, total = index, size
    return [*runs, slice(first, len(sizes))] if sizes else []


def floats_of(part: _core.Part) -> list[float]:
    return cast("list[float]", memoryview(part.pooled).cast("f").tolist())


@functools.cache
def _torch() -> Any:
    return importlib.import_module("torch") if importlib.util.find_spec("torch") else None


def tensor_output(
    request_id: str, part: _core.Part | None, per_token: bool
) -> PoolingRequestOutput[PoolingOutput]:
    """With no part, it is that of a request that was aborted."""
    torch = _torch()
    if part is None:
        return PoolingRequestOutput(
            request_id, PoolingOutput(torch.empty(0) if torch else memoryview(b"").cast("f")), []
        )
    data, tokens = bytearray(part.pooled), part.tokens
    count = len(data) // 4
    shape = [len(tokens), count // len(tokens)] if per_token else [count]
    tensor = (
        torch.frombuffer(data, dtype=torch.float32).view(shape)
        if torch
        else memoryview(data).cast("f", shape)
    )
    return PoolingRequestOutput(request_id, PoolingOutput(tensor), tokens, part.cached_tokens)


class _Results(Generic[_Output]):
    def __init__(self, ids: Sequence[str], first: int, make: MakeOutput[_Output]) -> None:
        self._ids, self._first, self._make = ids, first, make
        self._outputs: list[_Output] = []

    @property
    def finished(self) -> bool:
        return bool(self._outputs)

    def begin(self, job: Job) -> None:
        """The ids of the prompts come with their results."""

    def add(self, parts: Sequence[_core.Part]) -> None:
        self._outputs += [self._make(self._ids[index], part) for index, part in enumerate(parts, self._first)]

    def whole(self) -> list[_Output]:
        return self._outputs


class PoolingBatch(Window[list[_Output]]):
    """`make_chunk` builds the request for one of `runs`."""

    def __init__(
        self,
        session: Session,
        ids: Sequence[str],
        runs: Sequence[slice],
        make_chunk: Callable[[slice], Chunk],
        make_output: MakeOutput[_Output],
        use_tqdm: UseTqdm,
    ) -> None:
        super().__init__(max(sequences_in_window(session) * len(runs) // max(len(ids), 1), _LEAST_JOBS))
        self._session, self._ids, self._runs, self._use_tqdm = session, ids, runs, use_tqdm
        self._make_chunk, self._make_output = make_chunk, make_output

    def outputs(self) -> list[_Output]:
        return [output for outputs in self.run(range(len(self._runs))) for output in outputs]

    def _prepare(self, index: int) -> tuple[Job, _Results[_Output]]:
        chunk = self._make_chunk(self._runs[index])
        return chunk.open(self._session, self._inbox, index), _Results(
            self._ids, chunk.first, self._make_output
        )

    def _blame(self, index: int, message: str) -> str:
        run = self._runs[index]
        if place := _PLACE_IN_JOB.match(message):
            name = "prompts" if place[1] == "input" else place[1]
            return f"{name}[{run.start + int(place[2])}]{message[place.end() :]}"
        is_alone_in_job = run.stop - run.start == 1 and len(self._ids) > 1
        return f"{message} (at index {run.start} of the batch)" if is_alone_in_job else message

    @contextlib.contextmanager
    def _progress(self) -> Iterator[Callable[[list[_Output]], None]]:
        """A bar costs more than a short query does, so it appears only once a call has taken a while."""
        began, done = time.monotonic(), 0
        bar = progress_bar(self._use_tqdm, len(self._ids)) if callable(self._use_tqdm) else None

        def note(outputs: list[_Output]) -> None:
            nonlocal bar, done
            done += len(outputs)
            if bar is not None:
                bar.update(len(outputs))
            elif self._use_tqdm and done < len(self._ids) and time.monotonic() - began > _SECONDS_WITHOUT_BAR:
                bar = progress_bar(self._use_tqdm, len(self._ids))
                if not bar.disable:  # TQDM_DISABLE
                    bar.start_t -= time.monotonic() - began
                bar.update(done)

        try:
            yield note
        finally:
            if bar is not None:
                bar.close()

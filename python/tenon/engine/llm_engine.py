"""The engine that a program drives step by step."""

from __future__ import annotations

import itertools
import os
import select
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tenon import _core
from tenon._arguments import tokenizing_options
from tenon._engine import Engine
from tenon._requests import Transcript, fields_of_stream, prompt_request
from tenon._sessions import Job, open_job
from tenon._window import POLL_MILLISECONDS
from tenon.engine.arg_utils import EngineArgs
from tenon.errors import RequestError, UsageError
from tenon.inputs import PromptType
from tenon.lora.request import LoRARequest
from tenon.outputs import RequestOutput
from tenon.sampling_params import SamplingParams


@dataclass
class _Open:
    request_id: str
    job: Job
    transcript: Transcript
    adapter: object  # It stays loaded while this is held.
    started: bool = False


class LLMEngine(Engine):
    """The model runs by itself, and step() collects what it has made. One thread at a time adds and steps."""

    def __init__(self, model: str | os.PathLike[str], flags: Mapping[str, Any]) -> None:
        super().__init__(model, flags)
        self._inbox = _core.Inbox()
        self._next_ticket = itertools.count()
        self._tickets: dict[str, int] = {}
        self._open: dict[int, _Open] = {}
        self._woken: list[int] = []
        self._outputs: list[RequestOutput] = []  # Kept here, so that one request's error loses no other's.

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs, usage_context: object = None) -> LLMEngine:
        flags = dict(vars(engine_args))
        return cls(flags.pop("model"), flags)

    def add_request(
        self,
        request_id: str,
        prompt: PromptType,
        params: SamplingParams,
        arrival_time: float | None = None,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
    ) -> str:
        """Requests of one priority are served in the order of these calls, whatever their `arrival_time`."""
        if request_id in self._tickets:
            raise RequestError(f"request_id {request_id!r} is already running", "request_id")
        (choice,) = self.adapters.choose(lora_request, 1)
        fields = fields_of_stream(request_id, trace_headers, priority) | tokenizing_options(
            tokenization_kwargs
        )
        request = prompt_request(prompt, params, model=choice.model, **fields)
        request.lora_request = lora_request
        ticket = next(self._next_ticket)
        job = open_job(self.session, self._inbox, ticket, request.body, request.media, streams=True)
        opened = _Open(request_id, job, Transcript(request_id, request), adapter=choice)
        self._start(opened)
        self._tickets[request_id], self._open[ticket] = ticket, opened
        return request_id

    def abort_request(self, request_ids: str | Iterable[str]) -> None:
        """They have no more outputs. An id that is not running is ignored."""
        for request_id in [request_ids] if isinstance(request_ids, str) else list(request_ids):
            if request_id in self._tickets:
                self._open.pop(self._tickets.pop(request_id)).job.close()

    def get_num_unfinished_requests(self) -> int:
        return len(self._open) + sum(output.finished for output in self._outputs)

    def has_unfinished_requests(self) -> bool:
        return self.get_num_unfinished_requests() > 0

    def step(self) -> list[RequestOutput]:
        """Waits for an output, unless no request is open or the engine sleeps. It may hold several tokens."""
        poll = select.poll()
        poll.register(self._inbox.fileno(), select.POLLIN)
        while True:
            self._woken += self._inbox.drain()
            while self._woken:
                if opened := self._open.get(self._woken.pop(0)):
                    self._advance(opened)
            if self._outputs or not self._open or (not poll.poll(POLL_MILLISECONDS) and self.is_sleeping()):
                outputs, self._outputs = self._outputs, []
                return outputs

    def _check_can_wait(self) -> None:
        # A request pauses when nobody reads it, and this thread is its reader.
        if self._open and not self.is_sleeping():
            raise UsageError("step() until the open requests have finished, or abort them, before this call")

    def _start(self, opened: _Open) -> None:
        if opened.job.start():
            opened.transcript.begin(opened.job)
            opened.started = True

    def _advance(self, opened: _Open) -> None:
        try:
            if not opened.started:
                self._start(opened)
            parts = opened.job.take() if opened.started else []
        except Exception:
            self.abort_request([opened.request_id])
            raise
        if parts and (output := opened.transcript.to_show(opened.transcript.add(parts))):
            self._outputs.append(output)
        if opened.transcript.finished:
            self.abort_request([opened.request_id])

"""Streaming inference for asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenon import _core
from tenon._arguments import pooled_tokenizing_options
from tenon._engine import Engine
from tenon._pooling import chunk_of, fields_of, tensor_output
from tenon._requests import Transcript, fields_of_stream, prompt_request
from tenon._sessions import Job, open_job
from tenon._startup import ModelConfig
from tenon.engine.arg_utils import AsyncEngineArgs, EngineArgs
from tenon.errors import EngineError, RequestError
from tenon.inputs import PromptType
from tenon.lora.request import LoRARequest
from tenon.outputs import PoolingOutput, PoolingRequestOutput, RequestOutput
from tenon.pooling_params import PoolingParams
from tenon.sampling_params import SamplingParams
from tenon.tokenizer import Tokenizer

__all__ = ["AsyncEngineArgs", "AsyncLLMEngine"]


@dataclass
class _Stream:
    ticket: int
    inbox: _core.Inbox
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    job: Job | None = None
    aborted: bool = False

    async def wait(self) -> None:
        await self.woken.wait()
        self.woken.clear()

    async def start(self, job: Job) -> None:
        self.job = job
        while not self.aborted and not await asyncio.to_thread(job.start):
            await self.wait()


class _Mailbox:
    """Wakes the streams of one event loop, through one descriptor."""

    def __init__(self) -> None:
        self.inbox = _core.Inbox()
        self.streams: dict[int, _Stream] = {}

    def deliver(self) -> None:
        for ticket in self.inbox.drain():
            if stream := self.streams.get(ticket):
                stream.woken.set()


class AsyncLLMEngine:
    """The engine for asyncio. `tenon.v1.engine.async_llm.AsyncLLM` is the same class.

    It needs no background task, so it can be made before an event loop runs and used from several.
    """

    def __init__(self, engine_args: EngineArgs) -> None:
        flags = dict(vars(engine_args))
        self._engine = Engine(flags.pop("model"), flags)
        self._tickets = itertools.count()
        self._streams: dict[str, _Stream] = {}
        self._mailboxes: dict[asyncio.AbstractEventLoop, _Mailbox] = {}

    @classmethod
    def from_engine_args(
        cls, engine_args: EngineArgs, start_engine_loop: bool = True, usage_context: object = None
    ) -> AsyncLLMEngine:
        """The last two arguments steer parts of vLLM that Tenon does not have."""
        return cls(engine_args)

    async def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yields until an output is `finished`. Closing or cancelling it aborts the request."""
        fields = fields_of_stream(request_id, trace_headers, priority)
        with self._open(request_id) as stream:
            # Reading an adapter, converting media and tokenizing are slow enough to hold up other streams.
            if lora_request is not None:
                adapter = await asyncio.to_thread(self._engine.adapters.get, lora_request)
                fields["model"] = adapter.key
            request = await asyncio.to_thread(prompt_request, prompt, sampling_params, **fields)
            request.lora_request = lora_request
            transcript = Transcript(request_id, request)
            job = open_job(
                self._engine.session, stream.inbox, stream.ticket, request.body, request.media, streams=True
            )
            await stream.start(job)
            transcript.begin(job)
            while not transcript.finished:
                if stream.aborted:
                    added = transcript.abort()
                elif parts := job.take():
                    added = transcript.add(parts)
                else:
                    await stream.wait()
                    continue
                shown = transcript.to_show(added)
                if shown and not transcript.finished:
                    yield shown
        # Outside the block, so that a reader who stops here holds nothing, and may use the id again.
        assert shown
        yield shown

    async def encode(
        self,
        prompt: PromptType,
        pooling_params: PoolingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[PoolingRequestOutput[PoolingOutput], None]:
        """Yields one output, whose data is empty if the request was aborted."""
        task = getattr(pooling_params, "task", None) or self._engine.pooling_task
        fields = fields_of(pooling_params, task) | pooled_tokenizing_options(tokenization_kwargs)
        fields |= fields_of_stream(request_id, trace_headers, priority)
        with self._open(request_id) as stream:
            (choice,) = await asyncio.to_thread(self._engine.adapters.choose, lora_request, 1)
            fields["model"] = choice.model
            chunk = await asyncio.to_thread(chunk_of, 0, [prompt], fields)
            job = chunk.open(self._engine.session, stream.inbox, stream.ticket)
            await stream.start(job)
            while not (parts := job.take()) and not stream.aborted:
                await stream.wait()
        # The first use of torch imports it.
        yield await asyncio.to_thread(
            tensor_output, request_id, next(iter(parts), None), task.startswith("token_")
        )

    @contextlib.contextmanager
    def _open(self, request_id: str) -> Iterator[_Stream]:
        self._engine.session.facts()  # It raises if the engine is gone.
        loop = asyncio.get_running_loop()
        mailbox = self._mailboxes.get(loop) or _Mailbox()
        stream = _Stream(next(self._tickets), mailbox.inbox)
        if self._streams.setdefault(request_id, stream) is not stream:
            raise RequestError(f"request_id {request_id!r} is already running", "request_id")
        if not mailbox.streams:
            self._mailboxes[loop] = mailbox
            loop.add_reader(mailbox.inbox.fileno(), mailbox.deliver)
        mailbox.streams[stream.ticket] = stream
        try:
            yield stream
        finally:
            if stream.job is not None:
                stream.job.close()
            if self._streams.get(request_id) is stream:
                del self._streams[request_id]
            del mailbox.streams[stream.ticket]
            if not mailbox.streams:
                del self._mailboxes[loop]
                loop.remove_reader(mailbox.inbox.fileno())

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """The request's last output has the finish reason "abort". An id that is not running is ignored."""
        for one in [request_id] if isinstance(request_id, str) else request_id:
            if stream := self._streams.pop(one, None):
                stream.aborted = True
                if stream.job is not None:
                    stream.job.close()
                stream.inbox.post(stream.ticket)

    async def add_lora(self, lora_request: LoRARequest) -> bool:
        return await asyncio.to_thread(self._engine.add_lora, lora_request)

    async def remove_lora(self, lora_id: int) -> bool:
        return self._engine.remove_lora(lora_id)

    async def list_loras(self) -> set[int]:
        return self._engine.list_loras()

    async def pin_lora(self, lora_id: int) -> bool:
        return self._engine.pin_lora(lora_id)

    async def sleep(self, level: int = 1, mode: str = "abort", reset_connector: bool = True) -> None:
        await asyncio.to_thread(self._engine.sleep, level, mode)

    async def wake_up(self, tags: Sequence[str] | None = None) -> bool:
        return await asyncio.to_thread(self._engine.wake_up, tags)

    async def is_sleeping(self) -> bool:
        return self._engine.is_sleeping()

    async def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        return self._engine.reset_prefix_cache()

    async def collective_rpc(
        self,
        method: object,
        timeout: float | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> list[None]:
        return await asyncio.to_thread(self._engine.collective_rpc, method, timeout, args, kwargs)

    @property
    def model_config(self) -> ModelConfig:
        return self._engine.model_config

    async def get_model_config(self) -> ModelConfig:
        return self.model_config

    async def get_tokenizer(self) -> Tokenizer:
        return self._engine.tokenizer

    @property
    def is_running(self) -> bool:
        return self._engine.session.healthy()

    @property
    def errored(self) -> bool:
        return not self.is_running

    async def check_health(self) -> None:
        if self.errored:
            raise EngineError("the engine has failed or has been shut down")

    def shutdown(self) -> None:
        """Returns the memory now. Open streams raise EngineError."""
        self._engine.shutdown()

    shutdown_background_loop = shutdown

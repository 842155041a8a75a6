"""From prompts and conversations to requests, and from a job's parts to outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenon import _core
from tenon._json import to_json
from tenon._media import READERS, read_media
from tenon._sessions import Job
from tenon.errors import RequestError
from tenon.logprobs import Logprob, PromptLogprobs, SampleLogprobs
from tenon.lora.request import LoRARequest
from tenon.outputs import CompletionOutput, RequestOutput
from tenon.sampling_params import RequestOutputKind, SamplingParams

_PROMPT_KEYS = ("prompt", "prompt_token_ids", "multi_modal_data", "mm_processor_kwargs", "cache_salt")
# Only a hint for vLLM's cache. Tenon hashes the media itself.
_HARMLESS_KEYS = ("multi_modal_uuids",)
# The keys under which a message's part may hold an object, and what it then is.
_OBJECT_KEYS = {"image_pil": "image", "image": "image", "video": "video", "audio": "audio"}


@dataclass
class Request:
    body: str  # JSON, as for the HTTP routes
    media: list[_core.Media]
    params: SamplingParams
    prompt: str | None = None
    lora_request: LoRARequest | None = None


def _fields_of(params: SamplingParams) -> dict[str, Any]:
    if not isinstance(params, SamplingParams):
        raise RequestError(
            f"sampling_params must be SamplingParams, not {type(params).__name__}", "sampling_params"
        )
    return params.request_fields()


def fields_of_stream(
    request_id: str, trace_headers: Mapping[str, str] | None, priority: int
) -> dict[str, Any]:
    return {
        "priority": priority,
        "request_id": str(request_id),
        "traceparent": (trace_headers or {}).get("traceparent"),
    }


def _flattened(prompt: Mapping[str, Any]) -> dict[str, Any]:
    """Whisper's prompt, written as one for its encoder and one for its decoder."""
    rest = dict(prompt)
    encoder, decoder = rest.pop("encoder_prompt"), rest.pop("decoder_prompt", None) or "<|startoftranscript|>"
    if not isinstance(encoder, Mapping) or encoder.get("prompt") or encoder.get("prompt_token_ids"):
        raise RequestError(
            "encoder_prompt takes only multi_modal_data: no model has text for an encoder", "prompt"
        )
    return {**rest, **encoder, **_keyed(decoder)}


def _keyed(prompt: Any) -> Mapping[str, Any]:
    if isinstance(prompt, Mapping):
        return _flattened(prompt) if "encoder_prompt" in prompt else prompt
    return {"prompt" if isinstance(prompt, str) else "prompt_token_ids": prompt}


def with_ids(prompt: Any, ids: list[int]) -> Mapping[str, Any]:
    """The prompt with other tokens, and the same media."""
    return {**_keyed(prompt), "prompt": None, "prompt_token_ids": ids}


def read_prompt(prompt: Any) -> tuple[dict[str, Any], list[_core.Media]]:
    """The fields that a prompt gives its request, and its media."""
    prompt = _keyed(prompt)
    for key in prompt:
        if key not in _PROMPT_KEYS + _HARMLESS_KEYS:
            raise RequestError(f"a prompt has {key!r}, and Tenon takes {', '.join(_PROMPT_KEYS)}", "prompt")
    body = {key: prompt.get(key) for key in _PROMPT_KEYS if key != "multi_modal_data"}
    return body, read_media(prompt.get("multi_modal_data"))


def prompt_request(prompt: Any, params: SamplingParams, **fields: Any) -> Request:
    body, media = read_prompt(prompt)
    return Request(to_json(_fields_of(params) | body | fields), media, params, body["prompt"])


def _detach(part: Any, media: list[_core.Media]) -> list[Any]:
    """Moves a part's objects to `media`, and leaves parts that point to them."""
    for key, modality in _OBJECT_KEYS.items():
        given = part.get(key) if isinstance(part, Mapping) else None
        if given is None:
            continue
        kind = f"{modality}_url"
        if isinstance(given, str):
            return [{"type": kind, kind: given}]
        first = len(media)
        media += READERS[modality](given)
        return [{"type": kind, kind: "data:,", "attachment": index} for index in range(first, len(media))]
    return [part]


def chat_request(messages: Any, params: SamplingParams, **fields: Any) -> Request:
    media: list[_core.Media] = []

    def detached(message: Any) -> Any:
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), (list, tuple)):
            return message
        return {**message, "content": [left for part in message["content"] for left in _detach(part, media)]}

    conversation = [detached(message) for message in messages]
    return Request(to_json(_fields_of(params) | {"messages": conversation} | fields), media, params)


def _logprobs(positions: Sequence[Sequence[tuple[int, float, int, str | None]]]) -> SampleLogprobs:
    return [{token: Logprob(value, rank, text) for token, value, rank, text in one} for one in positions]


class Transcript:
    """What a request has produced so far."""

    def __init__(self, request_id: str, request: Request) -> None:
        self._params = request.params
        self._output = RequestOutput(
            request_id, request.prompt, [], None, [], False, lora_request=request.lora_request
        )
        self._output.outputs = [self._empty(index) for index in range(request.params.n or 1)]

    def _empty(self, index: int) -> CompletionOutput:
        if self._params.logprobs is None:
            return CompletionOutput(index, "", [], None, None)
        return CompletionOutput(index, "", [], 0.0, [])

    @property
    def finished(self) -> bool:
        return self._output.finished

    def begin(self, job: Job) -> None:
        self._output.prompt_token_ids, rendered = job.prompt()
        if rendered is not None:
            self._output.prompt = rendered

    def add(self, parts: Sequence[_core.Part]) -> RequestOutput:
        """Returns what these parts added."""
        output, added = self._output, []
        new_prompt_logprobs: PromptLogprobs | None = None
        for part in parts:
            if output.prompt_logprobs is None and self._params.prompt_logprobs is not None:
                output.prompt_logprobs = new_prompt_logprobs = [None, *_logprobs(part.prompt_logprobs)]
            if part.index == 0:  # Later choices find the first one's prompt in the cache.
                output.num_cached_tokens = max(output.num_cached_tokens, part.cached_tokens)
            added.append(self._extend(output.outputs[part.index], part))
        output.finished = all(choice.finished() for choice in output.outputs)
        return replace(output, outputs=added, prompt_logprobs=new_prompt_logprobs)

    def _extend(self, choice: CompletionOutput, part: _core.Part) -> CompletionOutput:
        text, tokens, logprobs = part.text if self._params.detokenize else "", part.tokens, None
        choice.text += text
        choice.token_ids += tokens
        if choice.logprobs is not None:
            logprobs = _logprobs(part.logprobs)
            choice.logprobs += logprobs
            for token, position in zip(tokens, logprobs):
                choice.cumulative_logprob = (choice.cumulative_logprob or 0.0) + position[token].logprob
        choice.finish_reason, choice.stop_reason = part.finish_reason, part.stop_reason
        return replace(choice, text=text, token_ids=tokens, logprobs=logprobs)

    def abort(self) -> RequestOutput:
        """Ends the open choices, and returns that change."""
        added = []
        for choice in self._output.outputs:
            if not choice.finished():
                choice.finish_reason = "abort"
                ended = replace(self._empty(choice.index), cumulative_logprob=choice.cumulative_logprob)
                added.append(replace(ended, finish_reason="abort"))
        self._output.finished = True
        return replace(self._output, outputs=added, prompt_logprobs=None)

    def to_show(self, added: RequestOutput) -> RequestOutput | None:
        """What a stream's reader gets now, by its `output_kind`."""
        kind = self._params.output_kind
        if kind is RequestOutputKind.DELTA:
            return added
        return self.whole() if self.finished or kind is RequestOutputKind.CUMULATIVE else None

    def whole(self) -> RequestOutput:
        """Later parts leave it as it is."""
        if self.finished:
            return self._output
        choices = [
            replace(
                one, token_ids=one.token_ids[:], logprobs=None if one.logprobs is None else one.logprobs[:]
            )
            for one in self._output.outputs
        ]
        return replace(self._output, outputs=choices)

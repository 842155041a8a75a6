"""What generation returns."""

from __future__ import annotations

from dataclasses import dataclass

from tenon.logprobs import PromptLogprobs, SampleLogprobs
from tenon.lora.request import LoRARequest


@dataclass
class CompletionOutput:
    """One of a prompt's `n` continuations."""

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None  # None unless `logprobs` was asked for
    logprobs: SampleLogprobs | None
    finish_reason: str | None = None  # "stop", "length" or "abort"
    stop_reason: int | str | None = None  # the stop string or stop token; None for the end of sequence

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: PromptLogprobs | None
    outputs: list[CompletionOutput]
    finished: bool
    num_cached_tokens: int = 0
    lora_request: LoRARequest | None = None

"""What generation and pooling return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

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
    """The result of one prompt, with a CompletionOutput for each of its `n` choices."""

    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: PromptLogprobs | None
    outputs: list[CompletionOutput]
    finished: bool
    num_cached_tokens: int = 0
    lora_request: LoRARequest | None = None


@dataclass(eq=False)
class PoolingOutput:
    # A vector, or one for each token: a torch tensor if torch is installed, or else a memoryview.
    data: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PoolingOutput) and bool(self.data.tolist() == other.data.tolist())

    __hash__ = None  # type: ignore[assignment]


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)


@dataclass
class ClassificationOutput:
    probs: list[float]

    @property
    def num_classes(self) -> int:
        return len(self.probs)


@dataclass
class ScoringOutput:
    score: float


_Pooled = TypeVar("_Pooled")


@dataclass
class PoolingRequestOutput(Generic[_Pooled]):
    request_id: str
    outputs: _Pooled
    prompt_token_ids: list[int]
    num_cached_tokens: int = 0
    finished: bool = True


class EmbeddingRequestOutput(PoolingRequestOutput[EmbeddingOutput]):
    pass


class ClassificationRequestOutput(PoolingRequestOutput[ClassificationOutput]):
    pass


class ScoringRequestOutput(PoolingRequestOutput[ScoringOutput]):
    pass

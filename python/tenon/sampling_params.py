"""How to choose tokens. The fields mean what they do over HTTP."""

from __future__ import annotations

import copy
import enum
import math
from dataclasses import dataclass, field
from typing import Any

from tenon import _core
from tenon._json import to_json
from tenon.errors import RequestError

_MOST_LENGTH_PENALTY = 32  # so that no length overflows


class RequestOutputKind(enum.Enum):
    """Whether an engine's outputs hold all of the text so far, only what is new, or only the final result."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass
class StructuredOutputsParams:
    """The format of an output. Set one of `json`, `regex`, `choice`, `grammar` and `json_object`."""

    json: Any = None  # a schema: a dict, its text, or a pydantic model
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    disable_fallback: bool = False
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None
    structural_tag: str | None = None


@dataclass
class GuidedDecodingParams(StructuredOutputsParams):
    """The older name of StructuredOutputsParams."""

    backend: str | None = None


@dataclass
class SamplingParams:
    """How to choose tokens. The fields mean what they do over HTTP.

    None for one of the seven values from `presence_penalty` to `min_p` takes the model's own. A wrong
    value raises RequestError here, or at submission if it depends on the model.
    """

    n: int = 1
    best_of: int | None = None
    presence_penalty: float | None = 0.0
    frequency_penalty: float | None = 0.0
    repetition_penalty: float | None = 1.0
    temperature: float | None = 1.0
    top_p: float | None = 1.0
    top_k: int | None = 0
    min_p: float | None = 0.0
    seed: int | None = None
    stop: str | list[str] | None = field(default_factory=list)
    stop_token_ids: list[int] | None = field(default_factory=list)
    ignore_eos: bool = False
    max_tokens: int | None = 16
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    truncate_prompt_tokens: int | None = None
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    # These are refused unless they ask for nothing.
    logits_processors: list[Any] | None = None
    extra_args: dict[str, Any] | None = None
    use_beam_search: bool = False
    length_penalty: float = 1.0
    early_stopping: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):
            self.stop = [self.stop]
        _core.check_sampling(to_json(self.request_fields()))

    @classmethod
    def from_optional(cls, **fields: Any) -> SamplingParams:
        """None stands for a field's default, except that `max_tokens=None` is still no limit."""
        return cls(**{k: v for k, v in fields.items() if v is not None or k == "max_tokens"})

    def clone(self) -> SamplingParams:
        return copy.deepcopy(self)

    def request_fields(self) -> dict[str, Any]:
        """These parameters as the fields of a request to /v1/completions."""
        fields = dict(vars(self))
        del fields["detokenize"], fields["output_kind"], fields["guided_decoding"]
        if fields.pop("extra_args"):
            raise RequestError("extra_args is not supported: leave it out", "extra_args")
        if self.best_of == self.n:
            del fields["best_of"]
        if self.logits_processors:
            fields["logits_processors"] = [repr(processor) for processor in self.logits_processors]
        if self.logit_bias:
            fields["logit_bias"] = {str(token): _finite(bias) for token, bias in self.logit_bias.items()}
        if self.structured_outputs is not None and self.guided_decoding is not None:
            raise RequestError("set structured_outputs or guided_decoding, not both", "guided_decoding")
        if (structure := self.structured_outputs or self.guided_decoding) is not None:
            given = structure if isinstance(structure, dict) else vars(structure)
            asked = {k: v for k, v in given.items() if v is not None and v is not False}
            fields["guided_decoding_backend"] = asked.pop("backend", None)
            fields["structured_outputs"] = asked
        return fields


@dataclass
class BeamSearchParams:
    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0  # It counts only under logprobs_mode="processed_logprobs".
    length_penalty: float = 1.0  # A beam's score is its log-probability over this power of its length.
    include_stop_str_in_output: bool = False  # There are no stop strings.
    structured_outputs: StructuredOutputsParams | None = None
    skip_special_tokens: bool = True

    def __post_init__(self) -> None:
        for name in ("beam_width", "max_tokens"):
            if not isinstance(getattr(self, name), int) or getattr(self, name) < 1:
                raise RequestError(f"{name} must be a whole number of at least 1", name)
        if not abs(self.length_penalty) <= _MOST_LENGTH_PENALTY:
            raise RequestError(f"length_penalty must be within {_MOST_LENGTH_PENALTY} of 0", "length_penalty")
        if self.structured_outputs is not None:
            raise RequestError("beam search does not take structured_outputs", "structured_outputs")


def _finite(bias: float) -> float:
    """JSON has no infinity, and a bias is clamped to 100 anyway."""
    return math.copysign(100, bias) if bias in (math.inf, -math.inf) else bias

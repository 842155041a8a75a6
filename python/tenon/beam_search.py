"""Beam search, a token at a time. The prefix cache saves each beam from computing its past again."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from tenon.logprobs import Logprob
from tenon.lora.request import LoRARequest
from tenon.outputs import RequestOutput
from tenon.sampling_params import BeamSearchParams


@dataclass
class BeamSearchSequence:
    tokens: list[int]  # the prompt's too, and so with `text`
    logprobs: list[dict[int, Logprob]] = field(default_factory=list)
    lora_request: LoRARequest | None = None
    cum_logprob: float = 0.0
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None


@dataclass
class BeamSearchOutput:
    sequences: list[BeamSearchSequence]  # the best first


class Search:
    """The beams of one prompt."""

    def __init__(self, params: BeamSearchParams, end_tokens: Collection[int], max_length: int) -> None:
        self._params, self._end_tokens, self._max_length = params, end_tokens, max_length
        self.beams = [BeamSearchSequence([])]  # The first output brings the prompt's ids.
        self._finished: list[BeamSearchSequence] = []

    def advance(self, outputs: Sequence[RequestOutput]) -> None:
        """Takes, for each beam, the likeliest tokens to follow it."""
        longer = []
        for beam, output in zip(self.beams, outputs):
            (position,) = output.outputs[0].logprobs or [{}]
            for token, entry in position.items():
                if entry.logprob > -math.inf:
                    tokens, logprobs = [*output.prompt_token_ids, token], [*beam.logprobs, position]
                    total = beam.cum_logprob + entry.logprob
                    longer.append(BeamSearchSequence(tokens, logprobs, output.lora_request, total))
        self.beams = []
        for beam in sorted(longer, key=self._score, reverse=True):
            if beam.tokens[-1] in self._end_tokens:
                beam.finish_reason = "stop"
            elif len(beam.logprobs) == self._params.max_tokens or len(beam.tokens) == self._max_length:
                beam.finish_reason = "length"
            (self._finished if beam.finish_reason else self.beams).append(beam)
        del self.beams[self._params.beam_width :]
        self._finished = sorted(self._finished, key=self._score, reverse=True)[: self._params.beam_width]

    def result(self, decode: Callable[[list[int]], str]) -> BeamSearchOutput:
        for beam in self._finished:
            beam.text = decode(beam.tokens)
        return BeamSearchOutput(self._finished)

    def _score(self, beam: BeamSearchSequence) -> float:
        return beam.cum_logprob / math.pow(len(beam.logprobs), self._params.length_penalty)

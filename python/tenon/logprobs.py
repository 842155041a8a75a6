"""Log-probabilities, which are taken before temperature and penalties."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional


@dataclass
class Logprob:
    """A token's entry in `logprobs`, where each position is a dict from token ids to these."""

    logprob: float
    rank: int | None = None  # 1 for the likeliest
    decoded_token: str | None = None


# For each position, token ids to their entries: the token that stands there, and then the likeliest.
SampleLogprobs = list[dict[int, Logprob]]
PromptLogprobs = list[Optional[dict[int, Logprob]]]

"""Names that scripts from 2024 import from here."""

import enum
from dataclasses import dataclass
from typing import Any

from tenon.logprobs import Logprob, PromptLogprobs, SampleLogprobs

__all__ = ["Logprob", "MultiModalData", "PromptLogprobs", "SampleLogprobs"]


@dataclass
class MultiModalData:
    """Images for LLaVA, already resized and normalised, as a tensor of [images, 3, height, width].

    This is vLLM's form of 2024, with a prompt that already holds every image token. `image_input_type`,
    `image_token_id`, `image_input_shape` and `image_feature_size` are not needed, and are checked if
    given.
    """

    class Type(enum.Enum):
        IMAGE = enum.auto()

    type: Type
    data: Any

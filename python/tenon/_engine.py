"""What the synchronous and the asynchronous engine share."""

from __future__ import annotations

import functools
import json
import os
import weakref
from collections.abc import Mapping
from typing import Any

from tenon._adapters import Adapters
from tenon._startup import load
from tenon._training import TrainingMethods
from tenon.lora.request import LoRARequest
from tenon.sampling_params import SamplingParams
from tenon.tokenizer import Tokenizer
from tenon.v1.metrics.reader import Metric, read_metrics


class Engine(TrainingMethods):
    """A loaded model, which is unloaded when this is dropped or shut down, or the interpreter exits."""

    def __init__(self, model: str | os.PathLike[str], flags: Mapping[str, Any]) -> None:
        self.session, self.model_config = load(model, flags)
        self.shutdown = weakref.finalize(self, self.session.close)
        self.adapters = Adapters(self.session)

    def __reduce__(self) -> Any:
        raise TypeError("an engine cannot be pickled or copied: create one in the process that uses it")

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.session)

    @functools.cached_property
    def pooling_task(self) -> str:
        """That of a request that names none. The engine refuses it if the model does not pool."""
        return ("embed", "classify", "token_embed", "token_classify")[
            self.session.facts().get("pooling_task", 0)
        ]

    def get_tokenizer(self) -> Tokenizer:
        return self.tokenizer

    def get_metrics(self) -> list[Metric]:
        return read_metrics(self.session.metrics())

    def default_sampling_params(self) -> SamplingParams:
        return SamplingParams(**json.loads(self.session.default_sampling()))

    def add_lora(self, lora_request: LoRARequest) -> bool:
        """Reads the adapter now, rather than at its first use."""
        self.adapters.get(lora_request)
        return True

    def remove_lora(self, lora_id: int) -> bool:
        """Requests that use it finish with it. False if there is no such adapter."""
        return self.adapters.remove(lora_id)

    def list_loras(self) -> set[int]:
        return self.adapters.ids()

    def pin_lora(self, lora_id: int) -> bool:
        """Keeps it loaded however many others come."""
        return self.adapters.pin(lora_id)

"""What the synchronous and the asynchronous engine share."""

from __future__ import annotations

import functools
import json
import os
import weakref
from collections.abc import Mapping
from typing import Any

from tenon._startup import load
from tenon.sampling_params import SamplingParams
from tenon.tokenizer import Tokenizer


class Engine:
    """A loaded model, which is unloaded when this is dropped or shut down, or the interpreter exits."""

    def __init__(self, model: str | os.PathLike[str], flags: Mapping[str, Any]) -> None:
        self.session, self.model_config = load(model, flags)
        self.shutdown = weakref.finalize(self, self.session.close)

    def __reduce__(self) -> Any:
        raise TypeError("an engine cannot be pickled or copied: create one in the process that uses it")

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.session)

    def default_sampling_params(self) -> SamplingParams:
        return SamplingParams(**json.loads(self.session.default_sampling()))

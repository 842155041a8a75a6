"""Which LoRA adapter a request uses."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from tenon.errors import RequestError


@dataclass(unsafe_hash=True)
class LoRARequest:
    """Names an adapter. `lora_path` is a folder or a Hugging Face name.

    The adapter is read when its id is first used, and again if its path changes or `load_inplace` is set.
    An engine remembers the 256 adapters that were last used, and those that are pinned.
    """

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str] = field(default="", compare=False)
    base_model_name: str | None = field(default=None, compare=False)
    load_inplace: bool = field(default=False, compare=False)
    is_3d_lora_weight: bool = field(default=False, compare=False)  # Adapters on experts are refused.

    def __post_init__(self) -> None:
        if self.lora_int_id < 1:
            raise RequestError(f"lora_int_id must be at least 1, not {self.lora_int_id}", "lora_int_id")
        if not self.lora_path:
            raise RequestError("lora_path must be given", "lora_path")

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def path(self) -> str:
        return os.fsdecode(self.lora_path)

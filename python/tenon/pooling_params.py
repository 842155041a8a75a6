"""What to make of a pooled text."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from tenon.errors import RequestError

_EXTRA_KEYS = ("max_tokens_per_query", "max_tokens_per_doc", "chat_template_kwargs", "instruction")


@dataclass
class PoolingParams:
    """None leaves a value to the model's files and `pooler_config`."""

    use_activation: bool | None = None  # normalizing an embedding, or the sigmoid or softmax of scores
    dimensions: int | None = None
    task: str | None = None
    extra_kwargs: dict[str, Any] | None = None  # for scoring: max_tokens_per_doc and the like of /score

    # Those of vLLM's older versions.
    truncate_prompt_tokens: int | None = None
    normalize: bool | None = None
    activation: bool | None = None
    softmax: bool | None = None

    # Tenon has no STEP pooling or late chunking, and refuses these.
    step_tag_id: int | None = None
    returned_token_ids: list[int] | None = None
    late_chunking_params: Any = None

    def clone(self) -> PoolingParams:
        return copy.deepcopy(self)

    def request_fields(self) -> dict[str, Any]:
        """As the HTTP routes name them."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        extra = fields.pop("extra_kwargs", {})
        for key in extra:
            if key not in _EXTRA_KEYS:
                raise RequestError(
                    f"extra_kwargs has {key!r}, and Tenon takes {', '.join(_EXTRA_KEYS)}", "extra_kwargs"
                )
        return {**fields, **extra}

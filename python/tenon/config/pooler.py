"""--pooler-config as an object."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class PoolerConfig:
    """None leaves a value to the model's files. The engine checks the others as it loads."""

    task: str | None = None
    pooling_type: str | None = None
    seq_pooling_type: str | None = None
    tok_pooling_type: str | None = None
    use_activation: bool | None = None
    dimensions: int | None = None
    logit_mean: float | None = None
    logit_sigma: float | None = None

    # Those of vLLM's older versions.
    normalize: bool | None = None
    activation: bool | None = None
    softmax: bool | None = None

    # These are refused by name.
    enable_chunked_processing: bool | None = None
    max_embed_len: int | None = None
    step_tag_id: int | None = None
    returned_token_ids: list[int] | None = None

"""--pooler-config as an object."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class PoolerConfig:
    """The keys of `--pooler-config`. None leaves a value to the model's files.

    `pooling_type` is CLS, LAST, MEAN or MAX, or ALL for a row for each token. `task` and `dimensions` are
    the defaults of those request fields. `use_activation` normalizes embeddings, and puts scores through
    their sigmoid or softmax. Before that, each logit becomes (logit - logit_mean) / logit_sigma.
    """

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

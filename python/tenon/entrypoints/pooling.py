"""LLM's methods for models that pool."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, Optional, TypeVar, Union

from tenon import _core
from tenon._arguments import one_each, pooled_tokenizing_options, prompts_in
from tenon._engine import Engine
from tenon._pooling import (
    Chunk,
    MakeOutput,
    PoolingBatch,
    chunk_of,
    fields_of,
    floats_of,
    runs_of,
    tensor_output,
)
from tenon._window import UseTqdm
from tenon.inputs import PromptType
from tenon.lora.request import LoRARequest
from tenon.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from tenon.pooling_params import PoolingParams

Prompts = Union[PromptType, Sequence[PromptType]]
Params = Union[PoolingParams, Sequence[PoolingParams], None]
Adapters = Union[LoRARequest, Sequence[Optional[LoRARequest]], None]
_Output = TypeVar("_Output", bound=PoolingRequestOutput[Any])


class PoolingMethods:
    """Outputs are in the order of the prompts."""

    llm_engine: Engine
    _request_ids: Iterator[int]

    def embed(
        self,
        prompts: Prompts,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: Params = None,
        lora_request: Adapters = None,
        **options: Any,
    ) -> list[EmbeddingRequestOutput]:
        """A vector for each prompt, in `outputs.embedding`.

        In all the pooling methods, `pooling_params` and `lora_request` are for all prompts or one for
        each, and `options` are `tokenization_kwargs`, `truncate_prompt_tokens`, `cache_salt` and
        `mm_processor_kwargs`. The first may also hold `truncation_side`, `add_special_tokens`, and
        transformers' `truncation` and `max_length`.
        """
        return self._pool(prompts, "embed", pooling_params, lora_request, options, _embedding, use_tqdm)

    def classify(
        self,
        prompts: Prompts,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: Params = None,
        lora_request: Adapters = None,
        **options: Any,
    ) -> list[ClassificationRequestOutput]:
        """The probability of each class, in `outputs.probs`."""
        return self._pool(prompts, "classify", pooling_params, lora_request, options, _classes, use_tqdm)

    def encode(
        self,
        prompts: Prompts,
        pooling_params: Params = None,
        *,
        use_tqdm: UseTqdm = True,
        lora_request: Adapters = None,
        pooling_task: str | None = None,
        **options: Any,
    ) -> list[PoolingRequestOutput[PoolingOutput]]:
        """A tensor for each prompt, in `outputs.data`. `pooling_task` is "embed" or "classify", or for a row
        for each token "token_embed" or "token_classify". By default it is the model's own.
        """
        first = (
            pooling_params[0] if isinstance(pooling_params, Sequence) and pooling_params else pooling_params
        )
        task = pooling_task or getattr(first, "task", None) or self.llm_engine.pooling_task
        make = functools.partial(tensor_output, per_token=task.startswith("token_"))
        return self._pool(prompts, task, pooling_params, lora_request, options, make, use_tqdm)

    def reward(self, prompts: Prompts, /, **arguments: Any) -> list[PoolingRequestOutput[PoolingOutput]]:
        """The scores of each token."""
        return self.encode(prompts, pooling_task="token_classify", **arguments)

    def score(
        self,
        data_1: str | Sequence[str],
        data_2: str | Sequence[str],
        /,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | None = None,
        lora_request: Adapters = None,
        chat_template: str | None = None,
        **options: Any,
    ) -> list[ScoringRequestOutput]:
        """How well each document in `data_2` answers the query in `data_1`, or its own of as many queries."""
        queries, documents = ([_plain(text) for text in prompts_in(side)] for side in (data_1, data_2))
        if len(queries) != 1:
            one_each(queries, len(documents), "data_1")
        fields = fields_of(pooling_params, None) | _fields_in(options) | {"own_template": chat_template}
        choices = self.llm_engine.adapters.choose(lora_request, len(documents))

        def joins(index: int) -> bool:
            return choices[index].model == choices[index - 1].model

        def make_chunk(run: slice) -> Chunk:
            pairs = {"data_1": queries[0] if len(queries) == 1 else queries[run], "data_2": documents[run]}
            return Chunk(run.start, fields | pairs | {"model": choices[run.start].model})

        sizes = [
            _size_of(text) + _size_of(queries[index % len(queries)]) for index, text in enumerate(documents)
        ]
        return self._run_chunks(runs_of(sizes, joins), make_chunk, _score, use_tqdm)

    def _pool(
        self,
        prompts: Prompts,
        task: str,
        params: Params,
        lora_request: Adapters,
        options: Mapping[str, Any],
        make_output: MakeOutput[_Output],
        use_tqdm: UseTqdm,
    ) -> list[_Output]:
        batch = [_plain(prompt) for prompt in prompts_in(prompts)]
        each = (
            one_each(params, len(batch), "pooling_params")
            if isinstance(params, Sequence)
            else [params] * len(batch)
        )
        shared = _fields_in(options)
        choices = self.llm_engine.adapters.choose(lora_request, len(batch))
        # The rows of all its tokens are enough for one job to hold.
        may_share = not task.startswith("token_")

        def joins(index: int) -> bool:
            are_plain = not isinstance(batch[index], dict) and not isinstance(batch[index - 1], dict)
            are_alike = each[index] == each[index - 1] and choices[index].model == choices[index - 1].model
            return may_share and are_plain and are_alike

        def make_chunk(run: slice) -> Chunk:
            fields = fields_of(each[run.start], task) | shared | {"model": choices[run.start].model}
            return chunk_of(run.start, batch[run], fields)

        return self._run_chunks(
            runs_of([_size_of(prompt) for prompt in batch], joins), make_chunk, make_output, use_tqdm
        )

    def _run_chunks(
        self,
        runs: Sequence[slice],
        make_chunk: Callable[[slice], Chunk],
        make_output: MakeOutput[_Output],
        use_tqdm: UseTqdm,
    ) -> list[_Output]:
        ids = [str(next(self._request_ids)) for _ in range(runs[-1].stop if runs else 0)]
        return PoolingBatch(self.llm_engine.session, ids, runs, make_chunk, make_output, use_tqdm).outputs()


def _plain(prompt: Any) -> Any:
    """A dictionary remains only if it has more than a text or its ids."""
    if isinstance(prompt, str) or not isinstance(prompt, Mapping):
        return prompt
    return next(iter(prompt.values())) if list(prompt) in (["prompt"], ["prompt_token_ids"]) else dict(prompt)


def _size_of(prompt: Any) -> int:
    return len(prompt) if isinstance(prompt, (str, Sized)) else 0


def _fields_in(options: Mapping[str, Any]) -> dict[str, Any]:
    known = (
        "tokenization_kwargs",
        "truncate_prompt_tokens",
        "cache_salt",
        "mm_processor_kwargs",
        "media_io_kwargs",
    )
    for name in options:
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}")
    fields = {name: value for name, value in options.items() if value is not None}
    return pooled_tokenizing_options(fields.pop("tokenization_kwargs", None)) | fields


def _embedding(request_id: str, part: _core.Part) -> EmbeddingRequestOutput:
    return EmbeddingRequestOutput(
        request_id, EmbeddingOutput(floats_of(part)), part.tokens, part.cached_tokens
    )


def _classes(request_id: str, part: _core.Part) -> ClassificationRequestOutput:
    return ClassificationRequestOutput(
        request_id, ClassificationOutput(floats_of(part)), part.tokens, part.cached_tokens
    )


def _score(request_id: str, part: _core.Part) -> ScoringRequestOutput:
    return ScoringRequestOutput(
        request_id, ScoringOutput(floats_of(part)[0]), part.tokens, part.cached_tokens
    )

"""Offline inference."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tenon import _absent
from tenon._arguments import one_each, prompts_in, tokenizing_options
from tenon._batch import Batch
from tenon._requests import Request, chat_request, prompt_request, with_ids
from tenon._startup import ModelConfig
from tenon._training import TrainingMethods
from tenon.beam_search import BeamSearchOutput, Search
from tenon.engine.arg_utils import EngineArgs
from tenon.engine.llm_engine import LLMEngine
from tenon.entrypoints.pooling import PoolingMethods
from tenon.errors import RequestError
from tenon.inputs import MultiModalDataDict, PromptType
from tenon.lora.request import LoRARequest
from tenon.outputs import RequestOutput
from tenon.sampling_params import BeamSearchParams, SamplingParams
from tenon.sequence import MultiModalData
from tenon.tokenizer import Tokenizer
from tenon.v1.metrics.reader import Metric

Conversation = Sequence[Mapping[str, Any]]


class LLM(PoolingMethods, TrainingMethods):
    """A model in this process. Any number of threads may call it at once.

    `model` is a folder or a Hugging Face name. `flags` are those of `tenon serve`, with underscores,
    except those of the HTTP server. A value may be a string as on the command line, a number, a boolean, a
    dict, a list, a path or a torch dtype, and None leaves the default.

    `use_tqdm_on_load=False` hides the bar while weights load, and `log_level="warning"` the start-up
    lines.
    """

    def __init__(
        self, model: str | os.PathLike[str], tokenizer: str | os.PathLike[str] | None = None, **flags: Any
    ) -> None:
        if flags.get("disable_log_stats") is None:  # The progress bar says the same.
            flags["disable_log_stats"] = True
        self.llm_engine = LLMEngine(model, flags | {"tokenizer": tokenizer})
        self.session = self.llm_engine.session
        self._request_ids = itertools.count()

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> LLM:
        return cls(**vars(engine_args))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _absent.METHODS:
                raise AttributeError(_absent.message(f"LLM.{name}"))
            return object.__getattribute__(self, name)

    def generate(
        self,
        prompts: PromptType | Sequence[PromptType] | None = None,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        prompt_token_ids: Sequence[int] | Sequence[Sequence[int]] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        multi_modal_data: MultiModalData | MultiModalDataDict | None = None,
        *,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Continues one prompt or many, and returns their outputs in the same order.

        `sampling_params` is for all prompts or one for each; without it, the model's defaults apply.
        `lora_request` is also for all or one for each, where None means no adapter.
        `prompt_token_ids` and `multi_modal_data` are older ways to give those keys of a prompt.
        """
        if isinstance(prompt_token_ids, bool):  # Newer versions of vLLM have use_tqdm in third place.
            prompt_token_ids, use_tqdm = None, prompt_token_ids
        if prompts is None and prompt_token_ids is None:
            raise RequestError("give prompts or prompt_token_ids", "prompts")
        batch = prompts_in(prompts if prompt_token_ids is None else prompt_token_ids)
        priorities = one_each(priority, len(batch), "priority") if priority is not None else [0] * len(batch)
        options = tokenizing_options(tokenization_kwargs)

        def make(index: int, params: SamplingParams, model: str | None) -> Request:
            prompt = batch[index]
            if multi_modal_data is not None:
                key = "prompt" if isinstance(prompt, str) else "prompt_token_ids"
                prompt = {
                    "multi_modal_data": multi_modal_data,
                    **(prompt if isinstance(prompt, Mapping) else {key: prompt}),
                }
            return prompt_request(prompt, params, model=model, priority=priorities[index], **options)

        return self._run(
            sorted(range(len(batch)), key=priorities.__getitem__),
            make,
            sampling_params,
            lora_request,
            use_tqdm,
        )

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Replies to one conversation or many. Calls to `tools` come back as text."""
        as_parts = {"auto": None, "string": False, "openai": True}
        if chat_template_content_format not in as_parts:
            raise RequestError(
                "chat_template_content_format must be 'auto', 'string' or 'openai'",
                "chat_template_content_format",
            )
        if isinstance(messages, (str, Mapping)):
            raise RequestError("messages must be a list of messages, or a list of such lists", "messages")
        several = len(messages) == 0 or isinstance(messages[0], (list, tuple))
        batch: Sequence[Any] = messages if several else [messages]
        fields = tokenizing_options(tokenization_kwargs) | {
            "own_template": chat_template,  # HTTP refuses a field named chat_template.
            "content_as_parts": as_parts[chat_template_content_format],
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
            "mm_processor_kwargs": mm_processor_kwargs,
        }

        def make(index: int, params: SamplingParams, model: str | None) -> Request:
            return chat_request(batch[index], params, model=model, **fields)

        return self._run(range(len(batch)), make, sampling_params, lora_request, use_tqdm)

    def beam_search(
        self,
        prompts: Sequence[PromptType],
        params: BeamSearchParams,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        use_tqdm: bool = False,
        concurrency_limit: int | None = None,
    ) -> list[BeamSearchOutput]:
        """The likeliest continuations of each prompt.

        A width above 10 needs `max_logprobs` of twice the width. The engine limits concurrency itself.
        """
        facts, batch = self.session.facts(), prompts_in(prompts)
        if facts["reports_logits"]:
            raise RequestError(
                "beam search needs log-probabilities, and logprobs_mode asks for logits", "params"
            )
        adapters = [choice.request for choice in self.llm_engine.adapters.choose(lora_request, len(batch))]
        end_tokens = () if params.ignore_eos else self.session.end_tokens()
        searches = [Search(params, end_tokens, facts["max_model_len"]) for _ in batch]
        # Twice the width, so that it is still filled when some of the tokens end their beams.
        step = SamplingParams(temperature=params.temperature, max_tokens=1, logprobs=2 * params.beam_width)
        while beams := [(index, beam) for index, search in enumerate(searches) for beam in search.beams]:
            asked: list[Any] = [
                with_ids(batch[i], beam.tokens) if beam.tokens else batch[i] for i, beam in beams
            ]
            outputs = iter(
                self.generate(asked, step, use_tqdm=use_tqdm, lora_request=[adapters[i] for i, _ in beams])
            )
            for search in searches:
                search.advance([next(outputs) for _ in search.beams])
        decode = self.get_tokenizer().decode
        return [
            search.result(lambda ids: decode(ids, skip_special_tokens=params.skip_special_tokens))
            for search in searches
        ]

    def get_metrics(self) -> list[Metric]:
        """The metrics whose names begin with `vllm:`, as the objects of `tenon.v1.metrics.reader`."""
        return self.llm_engine.get_metrics()

    def _check_can_wait(self) -> None:
        self.llm_engine._check_can_wait()

    def _run(
        self,
        order: Sequence[int],
        make: Callable[[int, SamplingParams, str | None], Request],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None,
        use_tqdm: bool | Callable[..., Any],
    ) -> list[RequestOutput]:
        if sampling_params is None:
            sampling_params = self.get_default_sampling_params()
        if isinstance(sampling_params, Sequence):
            params = one_each(sampling_params, len(order), "sampling_params")
        else:
            params = [sampling_params] * len(order)
        choices = self.llm_engine.adapters.choose(lora_request, len(order))

        def make_with_adapter(index: int) -> Request:
            request = make(index, params[index], choices[index].model)
            request.lora_request = choices[index].request
            return request

        ids = [str(next(self._request_ids)) for _ in order]
        return Batch(self.llm_engine.session, ids, make_with_adapter, use_tqdm).run(order)

    @property
    def model_config(self) -> ModelConfig:
        return self.llm_engine.model_config

    def get_tokenizer(self) -> Tokenizer:
        return self.llm_engine.tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """What the model's generation_config.json and the flags say."""
        return self.llm_engine.default_sampling_params()

    def shutdown(self) -> None:
        """Frees the memory now, as leaving a `with` block does. Calls in progress raise EngineError."""
        self.llm_engine.shutdown()

    def __enter__(self) -> LLM:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

"""The forms of a prompt."""

from typing import Any, TypedDict, Union

# "image" or "audio", to one item or a list of them.
MultiModalDataDict = dict[str, Any]


class _PromptOptions(TypedDict, total=False):
    multi_modal_data: MultiModalDataDict
    mm_processor_kwargs: dict[str, Any]
    cache_salt: str


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: list[int]


PromptType = Union[str, list[int], TextPrompt, TokensPrompt]

"""The forms that the arguments of LLM's methods may take."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from tenon.errors import RequestError


def prompts_in(given: Any) -> list[Any]:
    if isinstance(given, (str, Mapping)):
        return [given]
    items = list(given.tolist() if hasattr(given, "tolist") else given)
    return [items] if items and isinstance(items[0], numbers.Integral) else items


def one_each(values: Sequence[Any], count: int, name: str) -> list[Any]:
    if len(values) != count:
        raise RequestError(f"{name} has {len(values)} items, and there are {count} prompts", name)
    return list(values)


def tokenizing_options(given: Mapping[str, Any] | None, *others: str) -> dict[str, Any]:
    known = ("add_special_tokens", "truncate_prompt_tokens", *others)
    for name in given or {}:
        if name not in known:
            raise RequestError(
                f"tokenization_kwargs has {name!r}, and Tenon takes {', '.join(known[:-1])} and {known[-1]}",
                "tokenization_kwargs",
            )
    return dict(given or {})


def pooled_tokenizing_options(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """It also takes the `truncation` and `max_length` of transformers."""
    options = tokenizing_options(given, "truncation_side", "truncation", "max_length")
    longest = options.pop("max_length", None)
    truncation = options.pop("truncation", longest is not None)
    if truncation in (True, "longest_first"):
        options.setdefault("truncate_prompt_tokens", -1 if longest is None else longest)
    elif longest is not None or truncation not in (False, None, "do_not_truncate"):
        raise RequestError(
            "tokenization_kwargs must have truncation=True, or neither it nor max_length",
            "tokenization_kwargs",
        )
    return options

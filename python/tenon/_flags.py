"""Keyword arguments become a command line, which the one table of flags then reads."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tenon import _core
from tenon._json import value_to_json
from tenon.errors import UnknownArgumentError, UsageError


def keyword_of(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def find_flag(keyword: str) -> _core.Flag:
    """Raises UnknownArgumentError, with the nearest keyword if one is near."""
    try:
        flag = _core.find_flag(keyword)
    except UsageError as error:
        nearest = re.search(r"(?:did you mean|it begins) --(?:no-)?([\w-]+)", str(error))
        raise _unknown(keyword, nearest[1] if nearest else None) from None
    # A command line may shorten a flag, but a keyword that is cut short is a mistake.
    if keyword not in (keyword_of(flag.name), keyword_of(flag.alias)):
        raise _unknown(keyword, flag.name)
    return flag


def _unknown(keyword: str, nearest: str | None) -> UnknownArgumentError:
    hint = f"did you mean {keyword_of(nearest)!r}?" if nearest else "`tenon serve --help` lists the flags"
    return UnknownArgumentError(f"unknown engine argument {keyword!r}; {hint}")


def _text(keyword: str, value: Any) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    if isinstance(value, float) and value.is_integer():  # A size such as 2e9.
        return str(int(value))
    try:
        return value_to_json(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{keyword} cannot be used: {error}") from None


def command_line(model: str | os.PathLike[str], keywords: Mapping[str, Any]) -> list[str]:
    """None leaves a flag at its default."""
    arguments = []
    for keyword, value in {"model": model, **keywords}.items():
        flag = find_flag(keyword)
        if value is None:
            continue
        if flag.is_for_server:
            raise UsageError(f"{keyword} applies only to the HTTP server; see `tenon serve --{flag.name}`")
        if not isinstance(value, (list, tuple)):
            arguments.append(f"--{flag.name}={_text(keyword, value)}")
        elif value:
            items = [_text(keyword, item) for item in value]
            arguments += [f"--{flag.name}", *(items if flag.takes_many else [",".join(items)])]
    return arguments

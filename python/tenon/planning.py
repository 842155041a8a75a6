"""Whether and how a model fits, from its configuration alone."""

from __future__ import annotations

import json
import os
from typing import Any

from tenon import _core
from tenon._flags import command_line
from tenon._startup import finish


class Plan(dict[str, Any]):
    """What `tenon plan --json` prints. Its keys are attributes too, and `str` gives the text for people."""

    fits: bool
    problem: str | None
    max_model_len: int
    kv_cache_tokens: int
    ranks: list[dict[str, Any]]
    suggestions: list[dict[str, Any]]

    def __init__(self, report: dict[str, Any], text: str) -> None:
        super().__init__(report)
        self._text = text

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"a plan has no {name!r}") from None

    def __str__(self) -> str:
        return self._text


def plan(model: str | os.PathLike[str], **flags: Any) -> Plan:
    """Takes the arguments of LLM, and also `gpu` or `device_memory` for hardware that is not here."""
    report, text = finish(_core.Startup.plan(command_line(model, flags))).report()
    return Plan(json.loads(report), text)

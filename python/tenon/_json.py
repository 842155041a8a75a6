"""Requests reach the front end as the JSON that an HTTP client would send."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence, Set
from typing import Any

from tenon.errors import RequestError


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy and torch
        return value.tolist()
    if isinstance(value, type) and (schema := getattr(value, "model_json_schema", None)):  # pydantic
        return schema()
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (Sequence, Set)) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} has no meaning here")


_encode = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":")).encode


def to_json(fields: Mapping[str, Any]) -> str:
    """An object of the fields that are not None. An error names the field."""
    members = []
    for name, value in fields.items():
        if value is None:
            continue
        try:
            members.append(f"{_encode(name)}:{_encode(value)}")
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(f"{name} cannot be used: {error}", name) from None
    return "{" + ",".join(members) + "}"


def value_to_json(value: Any) -> str:
    return _encode(value)

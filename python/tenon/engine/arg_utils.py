"""An engine's arguments as an object."""

from __future__ import annotations

import argparse
import dataclasses
import os
from typing import TYPE_CHECKING, Any, TypeVar

from tenon import _core
from tenon._flags import find_flag, keyword_of
from tenon._startup import IMAGE_ARGUMENTS_OF_2024

_FLAGS = {keyword_of(flag.name): flag for flag in _core.flags() if not flag.is_for_server}
_Args = TypeVar("_Args", bound="EngineArgs")

if TYPE_CHECKING:

    @dataclasses.dataclass
    class _Fields:
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

else:
    # A real dataclass, since scripts write LLM(**dataclasses.asdict(engine_args)).
    _Fields = dataclasses.make_dataclass(
        "_Fields", [(name, Any, None) for name in _FLAGS], init=False, repr=False
    )


class EngineArgs(_Fields):
    """An attribute for each engine flag, which is None where the default applies."""

    def __init__(self, model: str | os.PathLike[str] | None = None, **flags: Any) -> None:
        self.model = model
        for keyword, value in flags.items():
            setattr(
                self,
                keyword if keyword in IMAGE_ARGUMENTS_OF_2024 else keyword_of(find_flag(keyword).name),
                value,
            )

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({given})"

    @staticmethod
    def add_cli_args(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        for keyword, flag in _FLAGS.items():
            names = dict.fromkeys(name for name in (f"--{flag.name}", f"--{keyword}", flag.alias) if name)
            options: dict[str, Any] = {"nargs": "+"} if flag.takes_many else {}
            if flag.is_switch:
                options = {"action": argparse.BooleanOptionalAction}
            parser.add_argument(*names, dest=keyword, help=flag.help.replace("%", "%%"), **options)
        return parser

    @classmethod
    def from_cli_args(cls: type[_Args], args: argparse.Namespace) -> _Args:
        return cls(**{keyword: value for keyword, value in vars(args).items() if keyword in _FLAGS})


class AsyncEngineArgs(EngineArgs):
    pass

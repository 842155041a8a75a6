"""What Tenon raises. Each is also the built-in exception that vLLM raises in its place."""

from __future__ import annotations


class TenonError(Exception):
    """The base of all of Tenon's errors."""


class UsageError(TenonError, ValueError):
    """An engine argument is wrong in itself, or cannot be met on this machine."""


class UnknownArgumentError(UsageError, TypeError):
    """A keyword names no engine flag."""


class ModelError(TenonError, ValueError, OSError):
    """A model's files are missing, damaged or unsupported."""


class RequestError(TenonError, ValueError):
    """A prompt or its sampling parameters are wrong. `parameter` names the one at fault, if one is."""

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter or None


class EngineError(TenonError, RuntimeError):
    """The engine has failed, has been shut down, or belongs to another process."""

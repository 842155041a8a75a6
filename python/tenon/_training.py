"""What a training loop does to an engine between its rounds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenon._checkpoint import folder_of_tensors
from tenon._sessions import Session
from tenon.errors import UsageError


class TrainingMethods:
    """The methods that every engine has. `reset_connector` is for caches that Tenon does not have."""

    session: Session

    def sleep(self, level: int = 1, mode: str = "abort", reset_connector: bool = True) -> None:
        """Holds new requests back. Levels 1 and 2 also free the memory, and need `enable_sleep_mode`.

        With `mode="wait"`, open requests finish first. With "abort", they end with an error.
        """
        if mode == "wait":
            self._check_can_wait()
        self.session.sleep(level, mode)

    def wake_up(self, tags: Sequence[str] | None = None) -> bool:
        """Ends sleep, and returns whether the engine is now wholly awake.

        With `tags`, it wakes and takes its memory once it has had both "weights" and "kv_cache", or
        "scheduling" after level 0.
        """
        return self.session.wake_up([tags] if isinstance(tags, str) else list(tags or ()))

    def is_sleeping(self) -> bool:
        return bool(self.session.facts()["is_sleeping"])

    def reset_prefix_cache(self, reset_running_requests: bool = False, reset_connector: bool = False) -> bool:
        """It always succeeds: running requests go on, and later ones reuse nothing of theirs."""
        self.session.reset_prefix_cache()
        return True

    def reset_encoder_cache(self) -> None:
        """The same as `reset_prefix_cache`."""
        self.session.reset_prefix_cache()

    reset_mm_cache = reset_encoder_cache

    def collective_rpc(
        self,
        method: object,
        timeout: float | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> list[None]:
        """Replaces the weights. `method` must be "reload_weights", since Tenon's ranks run no Python.

        `kwargs` may hold `weights_path`, a folder of safetensors, or `weights_iterator`, the whole model's
        named torch tensors, which pass through a nameless file in TMPDIR. With neither, the model's own
        folder is read. The caches start empty, and adapters stay.
        """
        if method != "reload_weights":
            raise UsageError(f"collective_rpc has only 'reload_weights', and not {method!r}")
        if timeout is not None:
            raise UsageError("timeout is not supported: a reload waits for the open requests")
        self._check_can_wait()
        self._reload_weights(*args, **kwargs or {})
        return [None]

    def _check_can_wait(self) -> None:
        """Raises if the open requests would never finish while the caller waited."""

    def _reload_weights(
        self,
        weights_iterator: Iterable[tuple[str, Any]] | Mapping[str, Any] | None = None,
        weights_path: str | os.PathLike[str] | None = None,
        is_checkpoint_format: bool = True,
    ) -> None:
        if not is_checkpoint_format:
            raise UsageError(
                "is_checkpoint_format must be true: Tenon takes weights as a checkpoint names them"
            )
        if weights_iterator is None:
            self.session.reload_weights(os.path.abspath(weights_path) if weights_path else "")
            return
        if weights_path is not None:
            raise UsageError("give weights_iterator or weights_path, not both")
        tensors = weights_iterator.items() if isinstance(weights_iterator, Mapping) else weights_iterator
        with folder_of_tensors(tensors) as folder:
            self.session.reload_weights(folder)

"""The LoRA adapters that an engine has been asked for, by their ids."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any

from tenon._sessions import Session
from tenon.errors import RequestError, TenonError
from tenon.lora.request import LoRARequest

# Each keeps a file open, and a training loop brings a new one at every step.
_MOST_UNPINNED = 256
_POLL_SECONDS = 0.1


def _unload(session: Session, key: str) -> None:
    with contextlib.suppress(TenonError):  # The engine may be gone.
        session.unload_adapter(key)


class Adapter:
    """It stays loaded for as long as this object exists, so a call that holds it cannot lose it."""

    def __init__(self, session: Session, key: str, path: str) -> None:
        session.load_adapter(key, path)
        self.key, self.path = key, path
        weakref.finalize(self, _unload, session, key).atexit = False


def _load(session: Session, key: str, path: str) -> Adapter:
    """On a thread of its own, so that this one can take Ctrl-C during a download."""
    loaded: futures.Future[Adapter] = futures.Future()

    def work() -> None:
        try:
            loaded.set_result(Adapter(session, key, path))
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=work, name="tenon-adapter", daemon=True).start()
    while not futures.wait([loaded], _POLL_SECONDS).done:
        pass
    return loaded.result()


@dataclass
class Choice:
    """What one prompt runs with: an adapter, or the model as it is served."""

    request: LoRARequest | None = None
    adapter: Adapter | None = None

    @property
    def model(self) -> str | None:
        """The field of a request's body."""
        return self.adapter.key if self.adapter else None


class Adapters:
    """Any thread may use it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._by_id: dict[int, Adapter] = {}  # the least recently used first
        self._pinned: set[int] = set()

    def get(self, request: LoRARequest) -> Adapter:
        if not isinstance(request, LoRARequest):
            raise RequestError(
                f"lora_request must be a LoRARequest, not {type(request).__name__}", "lora_request"
            )
        number = request.lora_int_id
        with self._lock:
            adapter = self._by_id.get(number)
            if adapter is not None and adapter.path == request.path and not request.load_inplace:
                self._by_id[number] = self._by_id.pop(number)
                return adapter
        adapter = _load(self._session, f"{request.lora_name} #{next(self._numbers)}", request.path)
        with self._lock:
            self._by_id.pop(number, None)
            self._by_id[number] = adapter
            for old in [one for one in self._by_id if one not in self._pinned][:-_MOST_UNPINNED]:
                del self._by_id[old]
        return adapter

    def choose(self, given: Any, count: int) -> list[Choice]:
        """One for each of `count` prompts. A request that is given many times is read at most once."""
        requests = given if isinstance(given, Sequence) and not isinstance(given, str) else [given] * count
        if len(requests) != count:
            raise RequestError(
                f"lora_request has {len(requests)} items, and there are {count} prompts", "lora_request"
            )
        distinct = {id(request): request for request in requests if request is not None}
        loaded = {identity: self.get(request) for identity, request in distinct.items()}
        return [Choice(request, loaded.get(id(request))) for request in requests]

    def remove(self, number: int) -> bool:
        with self._lock:
            self._pinned.discard(number)
            return self._by_id.pop(number, None) is not None

    def pin(self, number: int) -> bool:
        with self._lock:
            if number in self._by_id:
                self._pinned.add(number)
            return number in self._by_id

    def ids(self) -> set[int]:
        with self._lock:
            return set(self._by_id)

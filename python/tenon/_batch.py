"""Generates for any number of requests."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from tenon._requests import Request, Transcript
from tenon._sessions import Job, Session, open_job
from tenon._window import UseTqdm, Window, progress_bar, sequences_in_window
from tenon.outputs import RequestOutput


class Batch(Window[RequestOutput]):
    """`make(i)` builds request i."""

    def __init__(
        self, session: Session, ids: Sequence[str], make: Callable[[int], Request], use_tqdm: UseTqdm
    ) -> None:
        super().__init__(sequences_in_window(session))
        self._session, self._ids, self._make, self._use_tqdm = session, ids, make, use_tqdm

    def _prepare(self, index: int) -> tuple[Job, Transcript]:
        request = self._make(index)
        job = open_job(self._session, self._inbox, index, request.body, request.media, streams=False)
        return job, Transcript(self._ids[index], request)

    def _blame(self, index: int, message: str) -> str:
        return f"{message} (at index {index} of the batch)" if len(self._ids) > 1 else message

    @contextlib.contextmanager
    def _progress(self) -> Iterator[Callable[[RequestOutput], None]]:
        if not self._use_tqdm or not self._ids:
            yield lambda _: None
            return
        bar = progress_bar(self._use_tqdm, len(self._ids))
        began, read, written = time.monotonic(), 0, 0

        def note(output: RequestOutput) -> None:
            nonlocal read, written
            read += len(output.prompt_token_ids)
            written += sum(len(choice.token_ids) for choice in output.outputs)
            seconds = max(time.monotonic() - began, 1e-3)
            bar.postfix = f"{read / seconds:.0f} tokens/s in, {written / seconds:.0f} out"
            bar.update(1)

        with contextlib.closing(bar):
            yield note

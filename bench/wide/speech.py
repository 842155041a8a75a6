"""A long recording, from the file to the last word of its transcript."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from bench import arguments, cache, programs, text, worker
from bench.programs import BenchError, progress
from bench.wide import contest, faster_whisper_worker
from bench.wide.contest import Row, Run, Setup
from bench.wide.results import Result

MODEL = "openai/whisper-tiny"
WORDS_PER_MINUTE = 150
# Tenon's flags, and the peer's type. CTranslate2 has no bfloat16 on a CPU.
TYPES = {
    "float32": (["--dtype", "float32"], "float32"),
    "bfloat16": (["--dtype", "bfloat16"], "float32"),
    "int8": (["--dtype", "bfloat16", "--quantization", "int8"], "int8"),
}

Transcribe = Callable[[Path], tuple[float, str]]  # the seconds and the text


def recording(minutes: int, seed: int) -> Path:
    """A WAV file of exactly this length."""
    import soundfile

    file = cache.ROOT / "speech" / f"{cache.digest(minutes, seed, WORDS_PER_MINUTE)}.wav"
    if not file.exists():
        count = 2 * minutes * WORDS_PER_MINUTE
        with cache.making(file) as partial:
            script = text.passages(1, count, count, seed)[0]
            programs.run(["espeak-ng", "-v", "en-us", "-s", WORDS_PER_MINUTE, "-w", partial, "--", script])
            samples, rate = soundfile.read(partial, dtype="int16")
            soundfile.write(partial, samples[: minutes * 60 * rate], rate)
    return file


def _timed(minutes: int, name: str, transcribe: Transcribe) -> Run:
    def run(seed: int) -> list[float]:
        seconds, transcript = transcribe(recording(minutes, seed))
        # Leaving speech out would be a way to win.
        words = len(transcript.split())
        progress(f"{name} wrote {words} words")
        if words < 0.6 * minutes * WORDS_PER_MINUTE:
            raise BenchError(f"{name} wrote only {words} words for {minutes} minutes")
        return [seconds]

    transcribe(recording(1, seed=-1))
    return run


@contextlib.contextmanager
def _tenon(setup: Setup, model: Path, flags: list[str], minutes: int, words: bool) -> Iterator[Run]:
    fields = {"language": "en"}
    if words:
        fields |= {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    command: programs.Command = [
        setup.build / "tenon",
        "serve",
        model,
        "--device",
        "cpu",
        "--threads",
        str(setup.threads),
    ]
    with programs.serving([*command, *flags]) as server, httpx.Client(trust_env=False) as client:

        def transcribe(file: Path) -> tuple[float, str]:
            url = f"http://{programs.LOOPBACK}:{server.port}/v1/audio/transcriptions"
            start = time.perf_counter()
            files = {"file": file.read_bytes()}
            reply = client.post(url, files=files, data=fields, timeout=programs.RUN_TIMEOUT_S)
            if reply.status_code != 200:
                raise BenchError(f"the transcription got {reply.status_code}: {reply.text[:300]}")
            return time.perf_counter() - start, reply.json()["text"]

        yield _timed(minutes, "Tenon", transcribe)


@contextlib.contextmanager
def _peer(model: list[str], batch: int, minutes: int, words: bool) -> Iterator[Run]:
    packages = cache.install(faster_whisper_worker.REQUIREMENTS)
    with worker.started(faster_whisper_worker.__name__, *model, packages=packages) as ask:
        job = {"batch": batch, "words": words}
        yield _timed(minutes, "faster-whisper", lambda file: ask(job | {"file": str(file)}))


def speech(setup: Setup, *, weight_type: str, words: bool = False) -> list[Result]:
    model, minutes = arguments.find_model(MODEL, setup.build), setup.size(10, 1)
    flags, peer_type = TYPES[weight_type]
    converted = [str(faster_whisper_worker.convert(model)), peer_type, str(setup.threads)]
    theirs: dict[str, contest.Side] = {
        f"{peer_type}, {name}": _peer(converted, batch, minutes, words)
        for name, batch in (("batches of 8 windows", 8), ("one window at a time", 0))
    }
    title = f"whisper-tiny, {weight_type}: {minutes} minutes of speech{', with word times' if words else ''}"
    ours = _tenon(setup, model, flags, minutes, words)
    return contest.compare(setup, {title: "s"}, "HTTP", ours, "faster-whisper", theirs)


ROWS: dict[str, Row] = {
    **{f"speech-{name}": functools.partial(speech, weight_type=name) for name in TYPES},
    "speech-words": functools.partial(speech, weight_type="int8", words=True),
}

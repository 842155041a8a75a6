"""faster-whisper as a worker, which answers a recording with its seconds and its text."""

import functools
import sys
import time
from pathlib import Path
from typing import Any

from bench import cache, worker
from bench.programs import Command, progress, run

REQUIREMENTS = worker.ROOT / "requirements-faster-whisper.txt"


def convert(model: Path) -> Path:
    packages = cache.install(REQUIREMENTS)
    folder = cache.ROOT / "ctranslate2" / cache.digest(cache.identity_of(model), packages)
    if not folder.exists():
        progress("Converting the model for CTranslate2")
        variables = [f"{name}={value}" for name, value in worker.environment(packages).items()]
        converter: Command = [sys.executable, "-m", "ctranslate2.converters.transformers", "--model", model]
        with cache.making(folder) as partial:
            flags: Command = ["--output_dir", partial, "--copy_files", "tokenizer.json"]
            run(["env", "HF_HUB_OFFLINE=1", *variables, *converter, *flags])
    return folder


@functools.cache
def _model(folder: str, compute_type: str, threads: str) -> Any:
    from faster_whisper import WhisperModel

    return WhisperModel(folder, "cpu", compute_type=compute_type, cpu_threads=int(threads))


def _transcribe(job: Any) -> tuple[float, str]:
    from faster_whisper import BatchedInferencePipeline

    model = _model(*sys.argv[1:])
    # As Tenon decodes: greedily, with no second try, and with no text from the window before.
    options = {"beam_size": 1, "temperature": 0, "condition_on_previous_text": False, "language": "en"}
    if job["batch"]:
        model, options["batch_size"] = BatchedInferencePipeline(model), job["batch"]
    start = time.perf_counter()
    segments, _ = model.transcribe(job["file"], word_timestamps=job["words"], **options)
    text = "".join(segment.text for segment in segments)
    return time.perf_counter() - start, text


if __name__ == "__main__":
    worker.answer(_transcribe)

"""OpenVINO GenAI as a worker, which answers a batch of prompts with its seconds and its tokens."""

import functools
import json
import sys
import time
from pathlib import Path
from typing import Any

from bench import cache, worker
from bench.programs import progress, run
from bench.workloads import PLAIN, Model

REQUIREMENTS = worker.ROOT / "requirements-openvino-genai.txt"
# It keeps the vocabulary's matrix in 8 bits, as Tenon does.
FORMATS = {PLAIN: ["fp16"], "int4": ["int4", "--sym", "--group-size", "32", "--ratio", "1"]}


def export(model: Model, weight_type: str) -> Path:
    packages = cache.install(REQUIREMENTS)
    folder = cache.ROOT / "openvino" / cache.digest(cache.identity_of(model.folder), weight_type, packages)
    if not folder.exists():
        progress(f"Exporting {model.name} to OpenVINO in {weight_type}")
        variables = [f"{name}={value}" for name, value in worker.environment(packages).items()]
        exporter = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "openvino"]
        flags = ["--task", "text-generation-with-past", "--weight-format", *FORMATS[weight_type]]
        with cache.making(folder) as partial:
            run(["env", "HF_HUB_OFFLINE=1", *variables, *exporter, "--model", model.folder, *flags, partial])
    return folder


@functools.cache
def _pipeline(folder: str, settings: str) -> Any:
    from openvino_genai import LLMPipeline

    return LLMPipeline(folder, "CPU", **json.loads(settings))


def _generate(job: Any) -> tuple[float, int]:
    pipeline = _pipeline(*sys.argv[1:])
    start = time.perf_counter()
    reply = pipeline.generate(
        job["prompts"], max_new_tokens=job["generate"], ignore_eos=True, apply_chat_template=False
    )
    return time.perf_counter() - start, reply.perf_metrics.get_num_generated_tokens()


if __name__ == "__main__":
    worker.answer(_generate)

"""Many streams over HTTP, beside vLLM if it is installed, and otherwise beside transformers."""

import shutil
import sys
import time
from pathlib import Path
from typing import Any

from bench import http_load
from bench.full_size_media import write_tokenizer
from bench.gpu import isolated
from bench.gpu.setting import Setting, say
from bench.programs import BenchError, Command, progress, serving
from bench.workloads import Kind, Workload

# vLLM asks for no other machine by these settings, and the namespace would give it none.
VLLM_VARIABLES = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def over_http(program: Path, folder: Path, dtype: str, work: Workload, vocabulary: int) -> float:
    """Tenon and vLLM take the same flags. A first round, on other prompts, is not timed."""
    command: Command = [
        *(program, "serve", folder, "--load-format", "dummy", "--dtype", dtype),
        *("--max-num-seqs", work.streams, "--max-model-len", 2 * (work.prompt + work.generate)),
    ]
    prompts = http_load.make_prompts(2 * work.streams, work.prompt, vocabulary, seed=0)
    with serving(command) as server:
        http_load.complete(server, prompts[: work.streams], work.generate)
        return work.counted_tokens / http_load.complete(server, prompts[work.streams :], work.generate)


def _on_vllm(setting: Setting, work: Workload) -> float | None:
    program = shutil.which("vllm") or shutil.which("vllm", path=Path(sys.executable).parent)
    if program is None:
        say("vLLM is not installed.")
        return None
    arguments = Path(program), setting.folder, setting.dtype, work, setting.shape.vocabulary
    try:
        return isolated.call(VLLM_VARIABLES, over_http, *arguments)
    except isolated.NoNamespace as error:
        say(f"vLLM was skipped: it is run only in a network namespace, and none could be made ({error}).")
    except BenchError as error:
        progress(str(error))
        say("vLLM is installed, and failed; the log says how.")
    return None


def _on_transformers(setting: Setting, work: Workload) -> float:
    import torch
    import transformers

    device = torch.device("cpu" if setting.tiny else "cuda")
    config = transformers.AutoConfig.from_pretrained(setting.folder)
    build: Any = transformers.AutoModelForCausalLM.from_config
    with device:
        model = build(config, dtype=getattr(torch, setting.dtype)).eval()
    prompts = http_load.make_prompts(work.streams, work.prompt, setting.shape.vocabulary, seed=0)
    ids = torch.tensor(prompts, device=device)

    def generate(tokens: int) -> None:
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        rows = model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, pad_token_id=0, **lengths
        )
        if len(rows.tolist()[0]) != work.prompt + tokens:
            raise BenchError(f"transformers did not generate {tokens} tokens")

    generate(2)
    start = time.perf_counter()
    generate(work.generate)
    return work.counted_tokens / (time.perf_counter() - start)


def measure(setting: Setting) -> bool:
    work = setting.workload("http", Kind.HTTP, streams=256, prompt=128, generate=256)
    vocabulary = setting.shape.vocabulary
    write_tokenizer(setting.folder, vocabulary, image_token=None)
    ours = over_http(setting.programs / "tenon", setting.folder, setting.dtype, work, vocabulary)
    say(f"{work.title}: Tenon generates {ours:,.0f} tok/s.")
    peer, theirs = "vLLM", _on_vllm(setting, work)
    if theirs is None:
        peer, theirs = "transformers, as one batch and without HTTP,", _on_transformers(setting, work)
    say(f"{peer} generates {theirs:,.0f} tok/s. Tenon's speed is {ours / theirs:.2f} times that.")
    return True

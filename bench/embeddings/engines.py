"""One engine as a worker, which answers a job with the seconds that it took and the first vectors."""

import base64
import contextlib
import dataclasses
import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import programs, worker

Embed = Callable[[list[str]], Any]
Feed = dict[str, Any]
CHECKED_VECTORS = 16


@dataclasses.dataclass(frozen=True)
class Setup:
    folder: str
    onnx: str
    build: str
    dtype: str
    threads: int
    batch: int = 0
    streams: int = 1  # batches that run at once, each on its share of the threads
    fused: bool = False  # whether ONNX Runtime's optimizer for transformers has rewritten the graph


@contextlib.contextmanager
def tenon_python(setup: Setup) -> Iterator[Embed]:
    sys.path.insert(0, str(Path(setup.build, "python")))
    import tenon

    llm = tenon.LLM(setup.folder, dtype=setup.dtype, threads=setup.threads, device="cpu")
    yield lambda texts: [
        result.outputs.embedding
        for result in llm.embed(texts, use_tqdm=False, tokenization_kwargs={"truncate_prompt_tokens": -1})
    ]


@contextlib.contextmanager
def tenon_http(setup: Setup) -> Iterator[Embed]:
    flags = ["--dtype", setup.dtype, "--threads", str(setup.threads), "--device", "cpu"]
    with programs.serving([Path(setup.build, "tenon"), "serve", setup.folder, *flags]) as server:

        def embed(texts: list[str]) -> Any:
            fields = {"input": texts, "encoding_format": "base64", "truncate_prompt_tokens": -1}
            reply = programs.post_json(server, "/v1/embeddings", **fields)
            return [np.frombuffer(base64.b64decode(item["embedding"]), np.float32) for item in reply["data"]]

        yield embed


@functools.cache
def _sentence_model(folder: str, dtype: str) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, device="cpu", model_kwargs={"dtype": dtype})


@contextlib.contextmanager
def sentence_transformers(setup: Setup) -> Iterator[Embed]:
    import torch

    torch.set_num_threads(setup.threads)
    model = _sentence_model(setup.folder, setup.dtype)
    yield lambda texts: model.encode(texts, batch_size=setup.batch, show_progress_bar=False)


@contextlib.contextmanager
def _around_graph(setup: Setup, run: Callable[[Feed], Any]) -> Iterator[Embed]:
    """The least that a user would write around a BERT graph. Texts of about one length share a batch."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(setup.folder, "tokenizer.json")))
    tokenizer.no_padding()
    settings = json.loads(Path(setup.folder, "sentence_bert_config.json").read_text())
    tokenizer.enable_truncation(settings["max_seq_length"])

    def embed_batch(lists: list[list[int]]) -> Any:
        ids = np.zeros((len(lists), len(lists[0])), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(lists):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        hidden = run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        sums = (mask[:, None, :].astype(np.float32) @ hidden)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def embed(texts: list[str]) -> Any:
        if len(texts) == 1:
            return embed_batch([tokenizer.encode(texts[0]).ids])
        lists = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(lists)), key=lambda index: -len(lists[index]))
        batches = [
            [lists[i] for i in order[at : at + setup.batch]] for at in range(0, len(order), setup.batch)
        ]
        return np.concatenate(list(pool.map(embed_batch, batches)))[np.argsort(order)]

    with ThreadPoolExecutor(setup.streams) as pool:
        yield embed


def _fused_graph(setup: Setup) -> str:
    from onnxruntime.transformers import optimizer

    from bench import cache

    target = cache.ROOT / "onnx" / f"{cache.digest(Path(setup.onnx).resolve())}.onnx"
    if not target.exists():
        with cache.making(target) as partial:
            optimizer.optimize_model(setup.onnx, model_type="bert", opt_level=0).save_model_to_file(
                str(partial)
            )
    return str(target)


@contextlib.contextmanager
def onnx_runtime(setup: Setup) -> Iterator[Embed]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads // setup.streams
    graph = _fused_graph(setup) if setup.fused else setup.onnx
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    with _around_graph(setup, lambda feed: session.run(None, feed)[0]) as embed:
        yield embed


@contextlib.contextmanager
def openvino(setup: Setup) -> Iterator[Embed]:
    import threading

    from openvino import Core

    properties = {
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[setup.dtype],
        "INFERENCE_NUM_THREADS": setup.threads,
        "NUM_STREAMS": str(setup.streams),
    }
    model = Core().compile_model(setup.onnx, "CPU", properties)
    request_of = functools.cache(lambda _thread: model.create_infer_request())

    def run(feed: Feed) -> Any:
        return request_of(threading.get_ident()).infer(feed, share_inputs=True, share_outputs=True)[0]

    with _around_graph(setup, run) as embed:
        yield embed


ENGINES = {
    "Tenon, Python": tenon_python,
    "Tenon, HTTP": tenon_http,
    "sentence-transformers": sentence_transformers,
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": openvino,
}


def _time_calls(embed: Embed, calls: list[list[str]]) -> dict[str, Any]:
    seconds = []
    for texts in calls:
        start = time.perf_counter()
        vectors = embed(texts)
        seconds.append(time.perf_counter() - start)
        if len(vectors) != len(texts):
            raise programs.BenchError(f"{len(texts)} texts gave {len(vectors)} vectors")
    first = np.asarray(vectors[:CHECKED_VECTORS], np.float32)
    return {"seconds": median(seconds), "vectors": first.tolist()}


def main() -> None:
    engines: dict[Setup, Embed] = {}

    def work(job: Any) -> Any:
        if (setup := Setup(**job["setup"])) not in engines:
            engines.clear()
            loaded.close()
            engines[setup] = loaded.enter_context(ENGINES[sys.argv[1]](setup))
            _time_calls(engines[setup], job["warm_up"])
        return _time_calls(engines[setup], job["calls"])

    with contextlib.ExitStack() as loaded:
        worker.answer(work)


if __name__ == "__main__":
    main()

"""Qwen's tokenizer and chat template from Python. Both sides must give the same ids."""

import contextlib
import itertools
import random
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import text
from bench.programs import BenchError
from bench.wide import contest, interfaces, models
from bench.wide.contest import Row, Setup
from bench.wide.results import Result
from bench.wide.sampling import make_schema

Work = Callable[[Any], Any]


def long_text(size: int, seed: int) -> str:
    """English, and code from Python's library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(file.read_text(errors="replace") for file in random.Random(seed).sample(files, len(files)))
    return (text.read()[: size // 4] + code)[:size]


def conversations(count: int, seed: int) -> list[tuple[list[Any], list[Any]]]:
    """Each has up to 21 messages, and 4 tools."""
    dice, words = random.Random(seed), text.read().split()
    passages = itertools.cycle(text.passages(1000, 4, 120, seed))

    def tool(name: str) -> Any:
        function = {"name": name, "description": next(passages), "parameters": make_schema(dice, words, 0)}
        return {"type": "function", "function": function}

    def messages() -> list[Any]:
        roles = ["user", *["assistant", "user"] * dice.randint(0, 10)]
        return [{"role": role, "content": next(passages)} for role in roles]

    return [(messages(), [tool(f"tool_{index}") for index in range(4)]) for _ in range(count)]


def _compare(
    setup: Setup,
    figure: dict[str, str],
    make: Callable[[int], tuple[Any, float]],
    ours: Work,
    peer: str,
    theirs: Work,
) -> list[Result]:
    """`make` gives the input, and how many it holds of what the figure counts."""
    outputs: dict[int, Any] = {}

    def side(work: Work) -> contest.Side:
        def run(seed: int) -> list[float]:
            given, count = make(seed)
            start = time.perf_counter()
            output = work(given)
            seconds = time.perf_counter() - start
            if outputs.setdefault(seed, output) != output:
                raise BenchError(f"Tenon and {peer} disagree on: {', '.join(figure)}")
            return [seconds / count]

        run(-1)
        return contextlib.nullcontext(run)

    return contest.compare(setup, figure, "`LLM.get_tokenizer`", side(ours), peer, {"": side(theirs)})


def tokenizing(setup: Setup) -> list[Result]:
    """Both use every core for a batch."""
    from transformers import AutoTokenizer

    model = models.shaped(setup, "Qwen2.5-0.5B shape")
    arguments = interfaces.engine_arguments(setup, model) | {"hf_overrides": {"num_hidden_layers": 1}}
    ours = interfaces.import_tenon(setup).LLM(**arguments, max_model_len=256).get_tokenizer()
    wrapped: Any = AutoTokenizer.from_pretrained(model.folder, config=None)
    theirs = wrapped.backend_tokenizer
    size, count, chats = setup.size(1_000_000, 2000), setup.size(5000, 5), setup.size(100, 2)

    def encode_all(texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in theirs.encode_batch_fast(texts)]

    def apply_all(tokenizer: Any, **options: Any) -> Work:
        return lambda given: [
            tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, **options)
            for messages, tools in given
        ]

    return [
        *_compare(
            setup,
            {"Tokenizing 1 MB of English and code": "MB/s"},
            lambda seed: (long_text(size, seed), size / 1e6),
            ours.encode,
            "tokenizers",
            lambda given: encode_all([given])[0],
        ),
        *_compare(
            setup,
            {f"Tokenizing {count:,} short texts": "texts/s"},
            lambda seed: (text.passages(count, 4, 180, seed), count),
            lambda given: ours(given).input_ids,
            "tokenizers",
            encode_all,
        ),
        *_compare(
            setup,
            {f"Decoding {count:,} short texts": "texts/s"},
            lambda seed: (encode_all(text.passages(count, 4, 180, seed)), count),
            ours.batch_decode,
            "tokenizers",
            theirs.decode_batch,
        ),
        *_compare(
            setup,
            {"A chat with tools, from messages to ids": "ms"},
            lambda seed: (conversations(chats, seed), chats),
            apply_all(ours),
            "transformers",
            apply_all(wrapped, return_dict=False),
        ),
    ]


ROWS: dict[str, Row] = {"tokenizer": tokenizing}

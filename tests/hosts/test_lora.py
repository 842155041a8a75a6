"""Adapters reach every process of a job, and give the bits that they give in one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers
from support import adapters, decoders, oracle
from support.hosts import serve_job
from support.scores import ask, random_prompt
from support.server import serve


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_adapters_take_turns_in_a_slot(hosts, tmp_path):
    base = oracle.write_random_model(tmp_path / "base", transformers.LlamaConfig(**decoders.SHAPE))
    layers = adapters.every_layer(oracle.load(base))
    tuned = {
        name: adapters.write(tmp_path / name, base, seed, target_modules=layers)
        for seed, name in enumerate("ab")
    }
    flags = [
        "--skip-tokenizer-init",
        "--threads",
        1,
        "--max-num-batched-tokens",
        16,
        *adapters.flags(**tuned),
    ]

    def answers_of(server):
        with ThreadPoolExecutor(5) as pool:
            return list(
                pool.map(lambda name: ask(server, [random_prompt(30)], model=name), [*"abab", str(base)])
            )

    with serve(base, *flags) as server:
        expected = answers_of(server)
    assert expected[0] != expected[1] != expected[4]
    for split in (["-tp", 3, "-pp", 2], ["-dp", 2, "-tp", 2]):
        with serve_job(hosts, base, *flags, *split, names=["node0", "node1", "node2"]) as server:
            assert answers_of(server) == expected

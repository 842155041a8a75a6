"""Adapters on GPUs: as close to peft as peft in 16 bits is, and the same bits however they are computed."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers
from support import media_oracle, oracle
from support.gpu_subjects import TextReference

pytest.importorskip("peft")

from support import adapters

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "family", ["qwen2", *(pytest.param(f, marks=pytest.mark.slow) for f in ["gpt2", "gemma3", "qwen3.5"])]
)
def test_agrees_with_peft_and_keeps_its_bits(bank, subject_of, family, tmp_path):
    plain = subject_of(family)
    model = oracle.load(plain.folder)
    tuned = adapters.write(tmp_path / "tuned", model, target_modules=adapters.every_layer(model))
    other = adapters.write(tmp_path / "other", model, 1, r=9)
    tokenizer = transformers.AutoTokenizer.from_pretrained(plain.folder)

    def reference(dtype):
        return TextReference(
            tokenizer, functools.partial(oracle.logprobs, adapters.load(model, tuned).to(dtype))
        )

    subject = dataclasses.replace(plain, turns=plain.turns[1:], reference=reference)
    flags = [*adapters.flags(tuned=tuned, other=other), "--max-num-batched-tokens", 16]
    with subject.serve(bank, *flags, "--enforce-eager") as server:
        answers = [media_oracle.ask(server, turn, model="tuned") for turn in subject.turns]
    subject.assert_agrees(answers)

    # With one slot, the other adapter is evicted while the ranks are busy.
    with subject.serve(bank, *flags, tp=2, pp=2) as server, ThreadPoolExecutor(3) as pool:
        crowd = [
            pool.submit(media_oracle.ask, server, ["B"], **fields) for fields in ({"model": "other"}, {})
        ]
        assert media_oracle.ask_together(server, subject.turns, model="tuned") == answers
        assert crowd[0].result() != crowd[1].result()

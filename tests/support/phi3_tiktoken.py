"""Phi-3-small's tokenizer over generated ranks, as files and as a tiktoken.Encoding."""

import base64
import collections
import functools
import json
import random
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

from support.tokenizer_probe import generate_texts

FILE = "cl100k_base.tiktoken"
RANKS = 100_256
SIZE = 100_352
USED_TOKENS = {
    "<|endoftext|>": 100257,
    "<|system|>": 100261,
    "<|user|>": 100262,
    "<|assistant|>": 100263,
    "<|end|>": 100266,
}
MASKED_TOKENS = {
    "<|dummy_id_2|>": 100256,
    "<|fim_prefix|>": 100258,
    "<|fim_middle|>": 100259,
    "<|fim_suffix|>": 100260,
    "<|dummy_id_0|>": 100264,
    "<|dummy_id_1|>": 100265,
    **{f"<|dummy_id_{id - 100264}|>": id for id in range(100267, 100276)},
    "<|endofprompt|>": 100276,
    **{f"<|dummy_id_{id - 100265}|>": id for id in range(100277, SIZE)},
}
SPECIAL_TOKENS = USED_TOKENS | MASKED_TOKENS


@functools.cache
def ranks():
    """Every byte, then the commonest runs of bytes in generated text.

    Unlike trained ranks, these include runs that cross words, which show a wrong split, and runs that rank
    ahead of their parts or that no merge reaches.
    """
    text = "".join(generate_texts(2000, ["<|", "|>"], seed=99)).encode()
    counts = collections.Counter(text[at : at + size] for size in range(2, 9) for at in range(len(text) - 8))
    rng = random.Random(0)
    runs = sorted(counts, key=lambda run: -counts[run] * rng.uniform(1, 2))
    tokens = [bytes([byte]) for byte in rng.sample(range(256), 256)] + runs
    return dict(zip(tokens[:RANKS], range(RANKS), strict=True))


@functools.cache
def lines():
    return tuple(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks().items())


@functools.cache
def encoding():
    # The package's own expression. Its ranks would be a download.
    with mock.patch.object(openai_public, "load_tiktoken_bpe"):
        words = openai_public.cl100k_base()["pat_str"]
    return tiktoken.Encoding("test", pat_str=words, mergeable_ranks=ranks(), special_tokens=SPECIAL_TOKENS)


def encode(text):
    return encoding().encode(text, allowed_special="all")


def save(folder, **config):
    (folder / FILE).write_bytes(b"".join(lines()))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "Phi3SmallTokenizer"} | config)
    )
    return folder

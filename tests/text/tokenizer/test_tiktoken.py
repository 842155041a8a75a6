"""Phi-3-small's tokenizer against the tiktoken package."""

import base64
import codecs
import random

import pytest
from support import phi3_tiktoken, tokenizer_kinds
from support import tokenizer_probe as probe
from support.phi3_tiktoken import FILE, RANKS, SIZE, SPECIAL_TOKENS, encode, encoding, lines

END_OF_TEXT, END = SPECIAL_TOKENS["<|endoftext|>"], SPECIAL_TOKENS["<|end|>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return phi3_tiktoken.save(tmp_path_factory.mktemp("tiktoken"))


def check_ids(folder, texts):
    probe.assert_same_ids(folder, lambda text, _add_special_tokens: encode(text), texts)


def test_generated_strings(folder):
    check_ids(folder, probe.generate_texts(10_000, list(SPECIAL_TOKENS)))


@pytest.mark.slow
def test_each_character_in_turn(folder):
    check_ids(folder, [f"a{c}1 {c}{c}\u0323 '{c}.{c}" for c in probe.old_characters()])


def test_white_space_before_the_end_and_before_a_special_token(folder):
    check_ids(
        folder, [f"a{space}{rest}" for space in [" \n ", "\n\n  ", "  "] for rest in ["", "<|end|>", "b"]]
    )


def test_long_runs(folder):
    units = ["a", " ", "\n", " \n", "7", "é", "中", "😀", "\u0301\u0323", "<|end|"]
    check_ids(folder, [unit * (5_000 // len(unit)) + end for unit in units for end in ["", "x"]])


def test_megabyte_runs_finish_and_decode_back(folder):
    """Quadratic merging or matching would outlast the probe's time limit."""
    texts = ["x" + " " * 1_000_000 + "x", "l" * 1_000_000]
    answers = probe.ask(folder, [{"text": text} for text in texts])
    assert [encoding().decode(ids) == text for ids, text in zip(answers, texts, strict=True)] == [True] * 2


def test_decoding_whole_and_streamed(folder):
    rng = random.Random(1)
    pools = [range(256), range(RANKS), range(RANKS, RANKS + 3), range(RANKS, SIZE + 9)]
    sequences = [encode(text) for text in probe.generate_texts(1000, list(SPECIAL_TOKENS), seed=2)]
    sequences += [[rng.choice(pool) for pool in rng.choices(pools, [4, 4, 1, 1], k=8)] for _ in range(3000)]
    requests = [{"ids": ids, "skip": i % 2 == 0} for i, ids in enumerate(sequences)]
    wholes = probe.ask(folder, requests)
    streams = probe.ask(folder, [request | {"context": []} for request in requests])
    for request, whole, pieces in zip(requests, wholes, streams, strict=True):
        limit = END_OF_TEXT if request["skip"] else SIZE
        assert whole == "".join(pieces) == encoding().decode([id for id in request["ids"] if id < limit])

    # In real text, each character comes out with the token that completes it.
    for request, pieces in zip(requests[1:1000:2], streams[1:1000:2], strict=True):
        decoder = codecs.getincrementaldecoder("utf-8")()
        assert pieces == [*map(decoder.decode, encoding().decode_tokens_bytes(request["ids"])), ""]


def test_single_tokens(folder):
    assert probe.describe(folder) == {"size": encoding().n_vocab, "end_ids": [END_OF_TEXT, END]}
    ids = [*range(300), *range(300, RANKS, 97), *range(RANKS - 1, SIZE)]
    for id, token in zip(ids, probe.ask(folder, [{"id": id} for id in ids]), strict=True):
        assert bytes(token["bytes"]) == encoding().decode_single_token_bytes(id)
        assert token["special"] == (id >= END_OF_TEXT)
    assert probe.ask(folder, [{"name": name} for name in SPECIAL_TOKENS]) == list(SPECIAL_TOKENS.values())


def test_the_ranks_alone_in_any_order_and_with_windows_line_ends(tmp_path):
    (tmp_path / FILE).write_bytes(b"\n" + b"".join(reversed(lines())).replace(b"\n", b"\r\n").rstrip())
    check_ids(tmp_path, probe.generate_texts(200, list(SPECIAL_TOKENS)))


def test_settings_add_an_end_token_and_change_no_ids(tmp_path):
    stripping = {str(END): {"content": "<|end|>", "rstrip": True, "special": True}}
    phi3_tiktoken.save(tmp_path, eos_token="<|user|>", add_bos_token=True, added_tokens_decoder=stripping)
    assert probe.describe(tmp_path)["end_ids"] == [SPECIAL_TOKENS["<|user|>"], END_OF_TEXT, END]
    check_ids(tmp_path, ["hello<|end|>\n<|user|>"])


def test_tokenizer_json_comes_first(tmp_path):
    reference = tokenizer_kinds.save("llama3", phi3_tiktoken.save(tmp_path))
    assert probe.describe(tmp_path)["size"] == reference.get_vocab_size()


def refusal(folder):
    message = probe.describe(folder)["error"]
    assert str(folder) in message and "\n" not in message
    return message


def with_line(index, line):
    return b"".join([*lines()[:index], line + b"\n", *lines()[index + 1 :]])


def ranked(token, rank):
    return with_line(rank, b"%s %d" % (base64.b64encode(token), rank))


DAMAGE = {
    "has 0 tokens, not 100256": lambda: b"",
    "has 5000 tokens, not 100256": lambda: b"".join(lines()[:5000]),
    "gives the id 1002 to both": lambda: b"".join(lines())[:-3],
    "twice": lambda: ranked(b"a", 300),
    "has no token for the byte 0x41": lambda: ranked(b"no such token", phi3_tiktoken.ranks()[b"A"]),
    "ranks the special token <|end|> on line 301": lambda: ranked(b"<|end|>", 300),
    "git lfs pull": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    '"<html>" on line 1': lambda: b"<html>\n",
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file(tmp_path, cause):
    (tmp_path / FILE).write_bytes(DAMAGE[cause]())
    message = refusal(tmp_path)
    assert FILE in message and cause in message


@pytest.mark.parametrize(
    "line",
    [
        b"QQ==",
        b"QQ== ",
        b" 7",
        b"QQ 7",
        b"Q=Q= 7",
        b"Q=== 7",
        b"QQ== -7",
        b"QQ== 7 8",
        b"QQ== 100256",
        b"\xff\0",
    ],
)
def test_a_damaged_line(tmp_path, line):
    (tmp_path / FILE).write_bytes(with_line(7, line))
    assert "on line 8, which is not base64, a space and a rank under 100256" in refusal(tmp_path)


def test_a_broken_link(tmp_path):
    (tmp_path / FILE).symlink_to("gone")
    assert f"cannot open {tmp_path / FILE}" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tokenizer_class": "QWenTokenizer"}, 'tokenizer_class is "QWenTokenizer", which is not supported'),
        ({"additional_special_tokens": ["<|tool|>"]}, 'add "<|tool|>"'),
        ({"eos_token": "</s>"}, 'add "</s>"'),
    ],
)
def test_settings_of_another_tokenizer(tmp_path, settings, cause):
    assert cause in refusal(phi3_tiktoken.save(tmp_path, **settings))

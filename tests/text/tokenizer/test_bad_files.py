"""A damaged or unsupported file gets one line that names the cause."""

import copy
import json
import random

import pytest
from support import tokenizer_kinds
from support import tokenizer_probe as probe

MISSING = object()
WRONG = [MISSING, None, True, -1, 2**31, 2**64 - 1, 1e99, "", "x\n", [], [[]], [None], {}, {"type": 1}]


def small_spec(kind):
    """A kind's pipeline over a vocabulary of a few tokens."""
    spec, _ = tokenizer_kinds.files(kind)
    names = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "Ġ"]
    spec["model"] |= {"vocab": {name: id for id, name in enumerate(names)}, "merges": [["a", "b"]]}
    if kind == "llama3":
        spec["post_processor"]["processors"][1]["special_tokens"]["<|begin_of_text|>"]["ids"] = [8]
    return spec


def changed(document, path, value):
    document = copy.deepcopy(document)
    parent = document
    for key in path[:-1]:
        parent = parent[key]
    if value is MISSING:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document


def split_on(expression):
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated"}


def assert_refused(folder, file, cause):
    message = probe.describe(folder)["error"]
    assert str(folder / file) in message
    assert cause in message
    assert "\n" not in message


BYTE_LEVEL = {"type": "ByteLevel"}
ROBERTA = {"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}
WORD_PIECE = {"vocab": {"a": 0}, "continuing_subword_prefix": "##", "max_input_chars_per_word": 9}
BAD_SPECS = [
    (["model"], MISSING, "model.type is missing"),
    (["model", "type"], "WordLevel", '"WordLevel", which is not supported'),
    (["model", "type"], "Unigram", "model.vocab must list tokens with their scores"),
    (["model"], {"vocab": [["a", -1.5], ["b"]]}, "model.vocab[1] must be a token and its score"),
    (["model"], {"vocab": [["a", -1.5, 2]]}, "model.vocab[0] must be a token and its score"),
    (["model"], {"vocab": [["a", -1.5]], "unk_id": 1}, "model.unk_id must be"),
    (["model"], WORD_PIECE | {"unk_token": "?"}, 'model.unk_token is "?", which is not in the vocabulary'),
    (["normalizer"], {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"}, "SentencePiece's rules"),
    (["model", "dropout"], 0.1, "model.dropout is 0.1"),
    (["model", "end_of_word_suffix"], "</w>", 'model.end_of_word_suffix is "</w>"'),
    (["model", "continuing_subword_prefix"], "##", "model.continuing_subword_prefix"),
    (["model", "unk_token"], "line\nbreak", r'"line\nbreak", which is not in the vocabulary'),
    (["model", "fuse_unk"], "yes", "model.fuse_unk must be true or false"),
    (["model", "vocab"], {}, "model.vocab must map tokens to their ids"),
    (["model", "vocab", "a"], -1, 'the id of "a" in model.vocab must be a whole number'),
    (["model", "vocab", "a"], 2**40, "ids must be under"),
    (["model", "vocab", "a"], 4, 'gives the id 4 to both "a" and "b"'),
    (["model", "vocab", "ab"], MISSING, 'model.merges needs "ab" at position 0'),
    (["model", "merges"], MISSING, "model.merges must be a list"),
    (["model", "merges"], ["a b", "a b c"], "model.merges[1] must be two tokens"),
    (["model", "merges"], [["a", "b"], ["a"]], "model.merges[1] must be two tokens"),
    (["added_tokens", 1, "content"], MISSING, "added_tokens[1].content is missing"),
    (["normalizer", "normalizers", 1, "type"], "ByteLevel", 'normalizers[1].type is "ByteLevel"'),
    (["pre_tokenizer"], {"type": "UnicodeScripts"}, '"UnicodeScripts", which is not supported'),
    (["pre_tokenizer"], {"type": "Metaspace", "replacement": ""}, "replacement must be one character"),
    (["pre_tokenizer"], {"type": "Sequence", "pretokenizers": [BYTE_LEVEL] * 2}, "a second ByteLevel"),
    (["pre_tokenizer"], {"type": "Sequence", "pretokenizers": [split_on("a")] * 99}, "more than 32 steps"),
    (["pre_tokenizer"], split_on("(a"), "Regex is not a valid regular expression"),
    (["pre_tokenizer"], split_on(r"\p{"), "Regex is not a valid regular expression"),
    (["pre_tokenizer"], split_on(r"\h+"), r'uses "\\h"'),
    (["pre_tokenizer"], split_on(r"\d{1,3}+"), 'uses "{1,3}+"'),
    (["pre_tokenizer"], split_on("[a[b]]"), 'uses "["'),
    (["pre_tokenizer"], split_on("[a-z&&b]"), 'uses "&&"'),
    (["pre_tokenizer"], split_on("(?m:.)"), 'uses "(?m:"'),
    (["post_processor", "special_tokens", "<s>", "ids"], [8], "is 8, and ids run from 0 to 7"),
    (["post_processor", "special_tokens"], {}, "which special_tokens does not define"),
    (["post_processor", "single"], [], "must hold the text exactly once"),
    (["post_processor"], {"type": "Sequence", "processors": [ROBERTA] * 2}, "a second step that adds tokens"),
    (["decoder"], {"type": "CTC"}, 'decoder.type is "CTC"'),
    (["decoder", "decoders", 2], MISSING, "is a Strip out of the supported order"),
    (["decoder", "decoders", 3, "stop"], 1, "stop is 1, which is not supported"),
]


@pytest.mark.parametrize(("path", "value", "cause"), BAD_SPECS, ids=[case[2] for case in BAD_SPECS])
def test_bad_setting(path, value, cause, tmp_path):
    probe.write(tmp_path, changed(small_spec("llama2"), path, value))
    assert_refused(tmp_path, "tokenizer.json", cause)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("tokenizer.json", None, "does not exist"),
        ("tokenizer.json", b"", "not valid JSON"),
        ("tokenizer.json", b'{"model": {"vocab": {"a', "not valid JSON at byte 24"),
        ("tokenizer.json", b'{"a": "\xff"}', "not valid JSON"),
        ("tokenizer.json", b"[]", "must hold a JSON object"),
        ("tokenizer.json", b'{"a":' * 1000, "nests more than 64 levels"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 0, "a": 1}, "merges": []}}', 'lists "a" twice'),
        ("tokenizer_config.json", b"{", "not valid JSON"),
        ("tokenizer_config.json", b'{"eos_token": 2}', "eos_token must be"),
        ("tokenizer_config.json", b'{"split_special_tokens": true}', "split_special_tokens is true"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"x": "a"}}', "must have an id as its key"),
        ("special_tokens_map.json", b'{"eos_token": {}}', "eos_token.content is missing"),
        ("added_tokens.json", b'{"<a>": "8"}', "must be a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(file, content, cause, tmp_path):
    probe.write(tmp_path, small_spec("llama2"))
    if content is None:
        (tmp_path / file).unlink()
    else:
        (tmp_path / file).write_bytes(content)
    assert_refused(tmp_path, file, cause)


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def assert_loads_or_refuses(folders):
    requests = [{"text": "ab <s> é\n1"}, {"ids": list(range(12)), "skip": False}]
    lines = probe.run(folders, requests)
    errors = [line["error"] for line in lines if isinstance(line, dict) and "error" in line]
    assert len(lines) == len(errors) + 3 * (len(folders) - len(errors))
    assert 0 < len(errors) < len(folders)
    assert not any("\n" in error for error in errors)


@pytest.mark.parametrize("name", tokenizer_kinds.KINDS)
def test_any_wrong_value_loads_or_is_refused(name, tmp_path):
    rng = random.Random(0)
    config = tokenizer_kinds.files(name)[1] | {"added_tokens_decoder": {"9": {"content": "<x>"}}}
    files = {"spec": small_spec(name), "tokenizer_config": config}
    damaged = [
        changed(files, path, value) for path in places(files) if path[1:] for value in rng.sample(WRONG, 4)
    ]
    assert_loads_or_refuses([probe.write(tmp_path / str(i), **each) for i, each in enumerate(damaged)])


@pytest.mark.parametrize(
    "model",
    [WORD_PIECE | {"unk_token": "a"}, {"vocab": [["a", -1.5], ["b", -2], ["ab", 0]], "unk_id": 0}],
    ids=["WordPiece", "Unigram"],
)
def test_any_wrong_value_of_an_encoder_loads_or_is_refused(model, tmp_path):
    rules = {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAAA="}
    steps = [
        rules,
        {"type": "BertNormalizer", "lowercase": True},
        {"type": "Strip", "strip_left": True, "strip_right": False},
    ]
    spec = {
        "model": model,
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "decoder": {"type": "WordPiece", "prefix": "##"},
    }
    damaged = [changed(spec, path, value) for path in places(spec) for value in WRONG]
    folders = [probe.write(tmp_path / str(i), each) for i, each in enumerate(damaged)]
    # Without an unknown token, a text may be refused too.
    lines = probe.run(folders, [{"text": "ab é"}])
    assert 0 < sum(isinstance(line, list) for line in lines) < len(folders)


def test_any_wrong_byte_loads_or_is_refused(tmp_path):
    rng = random.Random(0)
    original = json.dumps(small_spec("llama3"), ensure_ascii=False).encode()
    folders = [tmp_path / str(i) for i in range(500)]
    for folder in folders:
        at = rng.randrange(len(original))
        byte = bytes([rng.choice(b'\\{}[]()",:0p?+\xc3')])
        folder.mkdir()
        (folder / "tokenizer.json").write_bytes(original[:at] + byte + original[at + rng.randint(0, 1) :])
    assert_loads_or_refuses(folders)

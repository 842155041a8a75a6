"""Token ids against the tokenizers package."""

import json

import pytest
from support import tokenizer_kinds
from support import tokenizer_probe as probe
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers, processors

BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def load(kind):
    return Tokenizer.from_str(json.dumps(tokenizer_kinds.files(kind)[0]))


def check(folder, reference, count=400, pieces=()):
    reference.save(str(folder / "tokenizer.json"))
    check_file(folder, count, pieces)


def check_file(folder, count=400, pieces=()):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = probe.generate_texts(count, [*probe.added_contents(reference), *pieces])
    probe.assert_encodes_like(folder, reference, texts)


def test_generated_strings(kind):
    folder, reference = kind
    probe.assert_encodes_like(
        folder, reference, probe.generate_texts(10_000, probe.added_contents(reference))
    )


@pytest.mark.slow
def test_each_character_in_turn(kind):
    folder, reference = kind
    characters = probe.old_characters() + [chr(code) for code in range(0x1F300, 0x1FB00)]
    probe.assert_encodes_like(folder, reference, [f"a{c}1 {c}{c}\u0323 {c}." for c in characters])


def test_long_runs(kind):
    folder, reference = kind
    units = [
        "a",
        " ",
        "\n",
        " \n",
        "7",
        "é",
        "中",
        "😀",
        "\u0301\u0323",
        probe.added_contents(reference)[0][:-1],
    ]
    probe.assert_encodes_like(folder, reference, [unit * (20_000 // len(unit)) + "x" for unit in units])


@pytest.mark.parametrize("name", ["qwen2", "llama2"])
def test_megabyte_runs_finish_and_decode_back(name, tmp_path):
    """Quadratic merging, mark ordering or matching would outlast the probe's time limit."""
    reference = tokenizer_kinds.save(name, tmp_path)
    texts = ["x" + " " * 1_000_000 + "x", "l" * 1_000_000, "x" + "\u0301\u0323" * 250_000]
    answers = probe.ask(tmp_path, [{"text": text, "add_special_tokens": False} for text in texts])
    if name == "qwen2":
        texts[2] = "x" + "\u0323" * 250_000 + "\u0301" * 250_000
    assert [reference.decode(ids) == text for ids, text in zip(answers, texts, strict=True)] == [True] * 3


def test_invalid_utf8_is_refused(tmp_path):
    tokenizer_kinds.save("llama3", tmp_path)
    tails = [b"\x80", b"\xc3", b"\xc0\x80", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff"]
    for answer in probe.ask(tmp_path, [{"bytes": list(b"ok" + tail)} for tail in tails]):
        assert answer == {"error": "the text is not valid UTF-8 at byte 2"}


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("after_digits", [False, True])
def test_metaspace(scheme, split, after_digits, tmp_path):
    reference = load("mistral")
    metaspace = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    reference.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits()] * after_digits + [metaspace])
    check(tmp_path, reference)


def test_metaspace_of_older_files(tmp_path):
    spec, _ = tokenizer_kinds.files("mistral")
    spec["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    check_file(probe.write(tmp_path, spec))


@pytest.mark.parametrize("pattern", [" ", Regex(r"[\s\d]"), Regex("l*")], ids=["string", "regex", "empty"])
@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_split(behavior, invert, pattern, tmp_path):
    reference = load("mistral")
    # A mark before every piece makes each cut show in the ids.
    steps = [pre_tokenizers.Split(pattern, behavior, invert), pre_tokenizers.Metaspace("#", split=False)]
    reference.pre_tokenizer = pre_tokenizers.Sequence(steps)
    check(tmp_path, reference, 200)


@pytest.mark.parametrize(
    "expression",
    [
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'ll)?|\p{N}",
        r"[一-龥\u3040-\u309f゠-ヿ]+",
        r"[!#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+",
        r"\p{Han}+|\p{Katakana}+|\P{Greek}",
        r"\w+|[^\w\s]+",
        r"\W{,2}\d{2}",
        r"\s+$|^\S",
        r"\v|\x41|\x{4e16}|.\z",
        r"(?i)he|s(?<!is)",
        r"[^\S\n]++",
    ],
)
def test_regular_expressions(expression, tmp_path):
    reference = load("mistral")
    steps = [pre_tokenizers.Split(Regex(expression), "isolated"), pre_tokenizers.Metaspace("#", split=False)]
    reference.pre_tokenizer = pre_tokenizers.Sequence(steps)
    check(tmp_path, reference)


def test_repeated_group_on_a_long_run(tmp_path):
    reference = load("mistral")
    reference.pre_tokenizer = pre_tokenizers.Split(Regex("(?:he|l|o)+"), "isolated")
    reference.save(str(tmp_path / "tokenizer.json"))
    probe.assert_encodes_like(tmp_path, reference, ["hello" * 20_000 + " world"])


def test_exponential_expression_fails_one_request(tmp_path):
    spec, _ = tokenizer_kinds.files("qwen2")
    spec["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": r"(a|aa)+\d"}
    refused, next_answer = probe.ask(probe.write(tmp_path, spec), [{"text": "a" * 80}, {"text": "b"}])
    assert "regular expression cannot split this text" in refused["error"]
    assert next_answer == [spec["model"]["vocab"]["b"]]


@pytest.mark.parametrize(
    "steps",
    [
        [pre_tokenizers.ByteLevel(add_prefix_space=True)],
        [pre_tokenizers.Digits(individual_digits=False), pre_tokenizers.ByteLevel(add_prefix_space=True)],
        [
            pre_tokenizers.Punctuation("contiguous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            pre_tokenizers.Digits(),
            pre_tokenizers.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
        ],
    ],
    ids=["prefix-space", "digits", "steps-after-bytes"],
)
def test_byte_level_chains(steps, tmp_path):
    reference = load("llama3")
    reference.pre_tokenizer = pre_tokenizers.Sequence(steps)
    check(tmp_path, reference)


@pytest.mark.parametrize(
    "normalizer",
    [normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD(), normalizers.Replace(Regex(" {2,}"), " ")],
    ids=["NFD", "NFKC", "NFKD", "Replace"],
)
def test_normalizers(normalizer, tmp_path):
    reference = load("qwen2")
    reference.normalizer = normalizer
    check(tmp_path, reference, 1000, pieces=["\ufdfa"])


@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("unk_token", [None, "<unk>"])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unknown_characters(byte_fallback, unk_token, fuse_unk, tmp_path):
    spec, _ = tokenizer_kinds.files("llama2")
    spec["model"] |= {"byte_fallback": byte_fallback, "unk_token": unk_token, "fuse_unk": fuse_unk}
    # Now even byte fallback cannot spell an emoji.
    spec["model"]["vocab"]["<unused>"] = spec["model"]["vocab"].pop("<0xF0>")
    check_file(probe.write(tmp_path, spec))


def test_merges_as_strings(tmp_path):
    spec, _ = tokenizer_kinds.files("qwen2")
    merges = [" ".join(pair) for pair in spec["model"]["merges"]]
    spec["model"]["merges"] = ["#version: 0.2", *merges, *merges[:20]]
    check_file(probe.write(tmp_path, spec))


@pytest.mark.parametrize("name", tokenizer_kinds.KINDS)
@pytest.mark.parametrize("normalized", [False, True])
def test_added_token_flags(name, normalized, tmp_path):
    reference = load(name)
    flags = {
        "<l>": {"lstrip": True},
        "<r>": {"rstrip": True},
        "<lr>": {"lstrip": True, "rstrip": True, "special": True},
        "word": {"single_word": True},
        "the": {"single_word": True, "lstrip": True},
        "words": {},
        "ords of": {},
        "e\u0301": {},
        "\n\n": {},
    }
    reference.add_tokens([AddedToken(text, normalized=normalized, **flags[text]) for text in flags])
    check(tmp_path, reference, 1000, pieces=["words of", " word ", "<r>\n\n\n", "<r> <l>"])


def test_ids_of_added_tokens_follow_the_vocabulary(tmp_path):
    spec, _ = tokenizer_kinds.files("qwen2")
    spec["added_tokens"][-1]["id"] += 7
    check_file(probe.write(tmp_path, spec))


@pytest.mark.parametrize(
    "processor",
    [
        processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        processors.TemplateProcessing(
            single="<s> two $A </s>",
            special_tokens=[("<s>", 1), ("</s>", 2), {"id": "two", "ids": [5, 6], "tokens": ["a", "b"]}],
        ),
    ],
    ids=["roberta", "bert", "template"],
)
def test_post_processors(processor, tmp_path):
    reference = load("llama2")
    reference.post_processor = processor
    check(tmp_path, reference, 50)

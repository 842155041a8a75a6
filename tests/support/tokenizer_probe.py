"""Drives the tokenizer through its probe program, and generates text for it."""

import functools
import json
import random
import subprocess
import unicodedata

from support import paths, tokenizer_kinds

WHITE_SPACE = [*" \t\n\r\v\f\x85\xa0\u1680\u2002\u2009\u2028\u2029\u202f\u205f\u3000", "\r\n"]
# Controls, and characters that some libraries take for white space.
INVISIBLE = "\x00\x01\x1c\x1f\x7f\xad\u180e\u200b\u200c\u200d\u2060\ufeff\ufffd\ue000\U0010ffff"
MARKS = "\u0300\u0301\u0308\u0323\u0327\u0334\u0340\u0344\u0345\u05b4\u093c\u0e48\u0f73\u20e3\u3099\ufe0f"
JAMO = "\u1100\u1112\u1161\u1175\u11a7\u11a8\u11c2가각"
LOOKALIKES = ["▁", "▁▁", "Ġ", "Ċ", "<0x0A>", "<0x41>", "'s", "'S", "'RE", "'", "_", "\u212a", "\u212b"]
ASCII = [chr(code) for code in range(0x20, 0x7F)]


def run(folders, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [paths.probe("tokenizer_probe"), *folders]
    result = subprocess.run(command, input=lines.encode(), capture_output=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return [json.loads(line) for line in result.stdout.splitlines()]


def describe(folder):
    """{"size": ..., "end_ids": ...} or {"error": ...}."""
    return run([folder], [])[0]


def ask(folder, requests):
    description, *answers = run([folder], requests)
    assert "error" not in description, description["error"]
    assert len(answers) == len(requests)
    return answers


def write(folder, spec, **other_files):
    """Writes tokenizer.json, and NAME.json for each keyword."""
    folder.mkdir(exist_ok=True)
    for name, content in {"tokenizer": spec, **other_files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def assert_same_ids(folder, encode, texts):
    """`encode(text, add_special_tokens)` is the reference."""
    requests = [{"text": text, "add_special_tokens": i % 2 == 0} for i, text in enumerate(texts)]
    for request, ids in zip(requests, ask(folder, requests), strict=True):
        assert ids == encode(request["text"], request["add_special_tokens"]), ascii(request)[:400]


def assert_encodes_like(folder, reference, texts):
    assert_same_ids(folder, lambda text, add: reference.encode(text, add_special_tokens=add).ids, texts)


def added_contents(reference):
    return [token.content for _, token in sorted(reference.get_added_tokens_decoder().items())]


@functools.cache
def old_characters():
    """Those of Unicode 3.2, on which every library's tables agree, less most ideographs and syllables."""
    codes = [*range(0x3400), *range(0x3400, 0xD800, 40), *range(0xF900, 0x1E000), *range(0x2F800, 0x2FA1E, 9)]
    return [chr(code) for code in codes if unicodedata.ucd_3_2_0.category(chr(code)) != "Cn"]


def generate_texts(count, added_tokens, seed=0):
    rng = random.Random(seed)
    characters = old_characters()

    def some(choices, most):
        return "".join(rng.choices(choices, k=rng.randint(1, most)))

    def one_script():
        start = rng.randrange(len(characters))
        return some(characters[start : start + 40], 6)

    def part_of_token():
        token = rng.choice(added_tokens)
        cut = rng.randint(0, len(token))
        return rng.choice([token[:cut], token[cut:]])

    makers = {
        lambda: rng.choice(tokenizer_kinds.WORDS): 8,
        lambda: " ": 7,
        lambda: some(WHITE_SPACE, 4): 2,
        lambda: some(" \n", 5): 2,
        lambda: some(ASCII, 5): 2,
        lambda: some("0123456789", 8): 1,
        lambda: some(INVISIBLE, 2): 1,
        lambda: rng.choice("aeoAuカ") + some(MARKS, 4): 1,
        lambda: some(JAMO, 4): 0.5,
        lambda: rng.choice(LOOKALIKES): 1,
        lambda: chr(rng.randrange(0x1F300, 0x1FB00)): 1,
        lambda: rng.choice(ASCII) * rng.randint(2, 40): 0.5,
        lambda: rng.choice(added_tokens): 2,
        one_script: 3,
        part_of_token: 0.5,
    }
    functions, weights = list(makers), list(makers.values())
    return [
        "".join(make() for make in rng.choices(functions, weights, k=rng.randint(0, 14)))
        for _ in range(count)
    ]

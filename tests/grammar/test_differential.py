"""Generated schemas and expressions, both ways, against the jsonschema package and Python's re."""

import json
import random
import re

import pytest
from jsonschema import Draft202012Validator
from support import random_schemas
from support.schemas import exactly


def compare_schema(follow, seed):
    """Counts the valid and the invalid instances tried, and those written. None is a refusal."""
    rng = random.Random(seed)
    schema = random_schemas.document(rng)
    is_valid = Draft202012Validator(schema).is_valid
    instances = [random_schemas.instance(rng, 3, schema) for _ in range(40)]
    styles = [{}, {"separators": (",", ":")}, {"indent": 1}]
    texts = [json.dumps(one, ensure_ascii=False, **rng.choice(styles)) for one in instances]
    expected = [is_valid(one) for one in instances]
    reply = follow(schema, texts, walks=12)
    context = f"seed {seed}: {json.dumps(schema)}"
    if reply.error and "nothing satisfies" in reply.error:
        assert not any(expected), context
        return 0, len(texts), 0
    if reply.error:
        return None
    wrong = [
        (text, valid)
        for text, valid, got in zip(texts, expected, reply.writable, strict=True)
        if valid != got
    ]
    assert not wrong, context
    assert [text for text in reply.written if not is_valid(json.loads(text, parse_float=exactly))] == [], (
        context
    )
    return sum(expected), len(texts) - sum(expected), len(reply.written)


@pytest.mark.parametrize(
    "seeds", [range(1000), pytest.param(range(1000, 30000), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_a_schema_allows_what_jsonschema_does(follow, seeds):
    counts = [found for seed in seeds if (found := compare_schema(follow, seed))]
    assert len(counts) > 0.93 * len(seeds)
    assert all(total > 5 * len(seeds) for total in map(sum, zip(*counts, strict=True)))


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(
            ["a", "b", "é", "[ab]", "[^a]", ".", r"\d", r"\w", r"\s", r"\.", r"[\d-]", r"\x61", r"\W"]
        )
    left, right = expression(rng, depth - 1), expression(rng, depth - 1)
    count = rng.choice(["*", "+", "?", "*?", "{2}", "{0,2}", "{1,}", "{2,3}"])
    return rng.choice([left + right, left + right, f"(?:{left}|{right})", f"({left}){count}"])


def test_a_regex_allows_what_python_does(follow):
    rng = random.Random(0)
    matches = 0
    for _ in range(400):
        regex = expression(rng, 3)
        texts = ["".join(rng.choices("aab1 .-é\n", k=rng.randint(0, 4))) for _ in range(40)]
        reply = follow(regex=regex, texts=texts, walks=6)
        assert reply.writable == [bool(re.fullmatch(regex, text, re.ASCII)) for text in texts], regex
        assert all(re.fullmatch(regex, text, re.ASCII) for text in reply.written if len(text) < 20), regex
        matches += sum(reply.writable)
    assert matches > 500

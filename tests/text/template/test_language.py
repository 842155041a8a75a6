"""The language, against jinja2 as transformers sets it up."""

import random
from pathlib import Path

import pytest

VARIABLES = {
    "n": 3,
    "huge": 2**64 - 1,
    "big": "1e999",
    "s": "Hello World",
    "wide": "héllo 😀 世界l!",
    "numbers": [3, 1, 4, 1, 5],
    "rows": [[1, 2], [3, 4]],
    "user": {"name": "Zoë", "age": 7, "tags": ["a", "b"]},
    "people": [
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}},
        {"name": "al", "age": 30},
        {"name": "Al", "age": 9},
    ],
    "schema": {"type": "array", "items": {"enum": [1, "x"]}, "update": 1},
}

SNIPPETS = [
    pytest.param(line.replace("⏎", "\n"), id=f"line{number}")
    for number, line in enumerate(Path(__file__).with_name("snippets.txt").read_text("utf-8").split("\n"), 1)
    if line and not line.startswith("#")
]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("snippet", SNIPPETS)
def test_snippet(templates, snippet):
    if snippet.startswith("! "):
        assert templates.outcomes(snippet[2:], VARIABLES) == (None, None)
    else:
        assert templates.render(snippet, VARIABLES) == templates.reference(snippet, VARIABLES)


def test_strftime_now(templates):
    source = "{{ strftime_now('%d %b %Y|%B %-d|%A %H:%M|%%|%z%Z|é %') }} {{ strftime_now('%f')|length }}"
    before = templates.reference(source)
    rendered = templates.render(source)
    assert rendered in (before, templates.reference(source))


ATOMS = [
    *["0", "1", "2", "-1", "7", "2.5", "-0.5", "true", "false", "none", "missing", "''", "'l'", "' a,B '"],
    *["n", "s", "wide", "numbers", "rows", "user", "[]", "'name'", "(1, 'a')"],
]
BINARY = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
FORMS = [
    *["(@)", "(not @)", "(-@)", "[@, @]", "{'k': @}", "(@ if @ else @)", "(@ if @)", "(@)[@]", "(@).name"],
    *["(numbers + [n])[@:@]", "wide[@:@]", "wide[@::@]", "numbers[@:@:@]", "user.get(@, @)"],
    *[
        "@|length",
        "@|string",
        "@|trim",
        "@|list",
        "@|first",
        "@|last",
        "@|int",
        "@|float",
        "@|abs",
        "@|title",
    ],
    *["@|tojson", "@|default(@)", "@|join(@)", "@|sort", "@|max", "@|sum", "@|replace(@, @)", "@|upper"],
    *["@|select|list", "@|unique|list", "@|map('string')|list", "@|reverse|list", "@|round"],
    *["(@ is string)", "(@ is number)", "(@ is sequence)", "(@ is iterable)", "(@ is defined)"],
    *["(@|string).split(@)", "(@|string).strip(@)", "wide.find('l', @, @)", "(@|string).startswith(@)"],
]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(ATOMS)
    form = f"@ {rng.choice(BINARY)} @" if rng.random() < 0.35 else rng.choice(FORMS)
    first, *rest = form.split("@")
    return first + "".join(random_expression(rng, depth - 1) + piece for piece in rest)


def disagreements(templates, sources):
    """Also checks that enough of the sources render for agreement to mean something."""
    outcomes = {source: templates.outcomes(source, VARIABLES) for source in sources}
    assert sum(expected is not None for _, expected in outcomes.values()) > len(outcomes) / 4
    return {source: pair for source, pair in outcomes.items() if pair[0] != pair[1]}


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions(templates, seed):
    rng = random.Random(seed)
    sources = ["{{ [" + random_expression(rng, rng.randint(1, 3)) + "] }}" for _ in range(1000)]
    assert disagreements(templates, sources) == {}


def random_layout(rng, depth):
    def text():
        pieces = [" ", "  ", "\t", "\n", "\n", "\r\n", "\r", "a", "\u00a0", "\f", "}"]
        return "".join(rng.choices(pieces, k=rng.randint(0, 4)))

    def tag(opening, inside, closing):
        before, after = rng.choices(["", "", "-", "+"], k=2)
        if after == "+" and (closing == "}}" or inside == "raw"):
            after = ""
        return (
            opening + before + rng.choice(["", " ", "\n"]) + inside + rng.choice(["", " "]) + after + closing
        )

    def piece():
        choice = rng.randrange(6 if depth else 4)
        if choice < 3:
            return tag(*[("{{", "n", "}}"), ("{#", "note", "#}"), ("{%", "set x = n", "%}")][choice])
        opening = ["raw", "if n", "for i in rows"][choice - 3]
        body = text() + "{{ n }}" + text() if opening == "raw" else random_layout(rng, depth - 1)
        return tag("{%", opening, "%}") + body + tag("{%", "end" + opening.split()[0], "%}")

    return "".join(text() + piece() for _ in range(rng.randint(0, 3))) + text()


@pytest.mark.parametrize("seed", range(2))
def test_random_white_space(templates, seed):
    rng = random.Random(seed)
    assert disagreements(templates, [random_layout(rng, 2) for _ in range(400)]) == {}


def test_random_floats(templates):
    rng = random.Random(0)
    values = [
        round(rng.uniform(-9, 9), rng.randint(0, 17)) * 10.0 ** rng.randint(-25, 25) for _ in range(2000)
    ]
    source = "{{ values }}{{ values|tojson }}{{ values|map('round', 3)|list }}"
    variables = {"values": values}
    assert templates.render(source, variables).split() == templates.reference(source, variables).split()


def test_case_and_repr_of_common_scripts(templates):
    blocks = [
        (0, 0x250),
        (0x386, 0x3D0),
        (0x400, 0x500),
        (0x1E00, 0x1F00),
        (0x2000, 0x2065),
        (0xFB00, 0xFB07),
    ]
    variables = {"characters": [chr(code) for start, stop in blocks for code in range(start, stop)]}
    source = (
        "{% for c in characters %}"
        "{{ [c, c.upper(), c.lower(), c.title(), c.isspace(), c.isalpha(), c.splitlines()] }}"
        "{{ c|tojson(true) }}\n"
        "{% endfor %}"
    )
    assert templates.render(source, variables).split("\n") == templates.reference(source, variables).split(
        "\n"
    )

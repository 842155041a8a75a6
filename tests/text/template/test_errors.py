"""Bad templates, and the limits of rendering."""

import random
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% if x %}\n\n", "'if' has no 'endif'"),
        ("{% for x in y %}{% endif %}", "expected 'endfor', not 'endif'"),
        ("{% if x %}{% else %}{% else %}{% endif %}", "expected 'endif', not 'else'"),
        ("{% endfor %}", "unexpected 'endfor': no block is open"),
        ("{{ x\n", "the tag is never closed: '}}' is missing"),
        ("{{ x y }}", "expected '}}', not 'y'"),
        ("{{ }}", "expected an expression, not '}}'"),
        ("{{ 'x }}\n\n", "the string is never closed"),
        ("{# x", "the comment is never closed"),
        ("{% raw %}\nx", "'raw' has no 'endraw'"),
        ("{{ (1] }}", "expected ')', not ']'"),
        ("{{ [1 2] }}", "expected ',' or ']', not '2'"),
        ("{{ a ? b }}", "unexpected character '?'"),
        ("{{ “a” }}", "unexpected character '“'"),
        ("{{ '\\u12' }}", "the string holds an escape that is not a character"),
        ("{{ '\\ud800' }}", "the string holds an escape that is not a character"),
        ("{{ 99999999999999999999 }}", "99999999999999999999 is not a number that fits 64 bits"),
        ("{{ f(a=1, 2) }}", "a positional argument follows a keyword argument"),
        ("{{ x|wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ x is prime }}", "the test 'prime' is not supported"),
        ("{% include 'x' %}", "the tag 'include' is not supported"),
        ("{% do x() %}", "the tag 'do' is not supported"),
        ("{% break %}", "'break' is outside a loop"),
        ("{% for x in y %}{% macro m() %}{% continue %}", "'continue' is outside a loop"),
        ("{% set true = 1 %}", "a constant cannot be assigned to"),
        ("{% set x[0] = 1 %}", "expected '=', not '['"),
        ("{% macro m(a=1, b) %}", "'b' needs a default"),
        ("{% call x %}", "'call' needs a call"),
    ],
)
def test_a_syntax_error_names_its_line(templates, source, message):
    reply = templates.ask("{# one\n#}{{ 'two\n' -}}\n" + source)
    assert f"line 4: {message}" in reply["model_error"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ messages[0].name + 'x' }}", "'name' is undefined"),
        ("{{ 'x' + messages }}", "'+' does not apply to 'str' and 'list'"),
        ("{{ messages.append(1) }}", "'append' would change a list"),
        ("{{ 'x'.encode() }}", "'str' has no supported method 'encode'"),
        ("{{ 2 ** 63 }}", "the result does not fit a signed 64-bit integer"),
        ("{{ (-9223372036854775807 - 1) // -1 }}", "the result does not fit a signed 64-bit integer"),
        ("{{ 1e300|int }}", "1e+300 does not fit a signed 64-bit integer"),
        ("{{ messages|select }}", "a generator cannot be printed"),
        ("{{ messages[0].items }}", "a function cannot be printed"),
        ("{{ ''.__class__.__mro__ }}", "'__class__' is undefined"),
        ("{{ m() + 1 }}", "'+' does not apply to 'str' and 'int'"),
    ],
)
def test_a_failure_names_its_line(templates, source, message):
    reply = templates.ask("{% macro m() %}\n{{ 1 }}{% endmacro %}\n" + source)
    assert f"line 3: {message}" in reply["request_error"]
    assert reply["field"] == "messages"


def test_raise_exception_gives_the_authors_message(templates):
    reply = templates.ask("{{ raise_exception('Roles must {alternate}: ' ~ messages[0].role) }}")
    assert reply == {"request_error": "Roles must {alternate}: user", "field": "messages"}


TOO_DEEP = {
    "brackets": "{{ " + "(" * 50_000 + "1" + ")" * 50_000 + " }}",
    "blocks": "{% if 1 %}" * 50_000,
    "not": "{{ " + "not " * 50_000 + "1 }}",
    "signs": "{{ " + "- " * 50_000 + "1 }}",
    "else": "{{ " + "1 if 0 else " * 50_000 + "1 }}",
    "targets": "{% set " + "(" * 50_000 + "a" + ")" * 50_000 + " = 1 %}",
    "sum": "{{ 1" + " + 1" * 50_000 + " }}",
    "filters": "{{ 1" + "|abs" * 50_000 + " }}",
    "attributes": "{{ a" + ".b" * 50_000 + " }}",
    "size": "x" * (2**20 + 1),
}


@pytest.mark.parametrize("name", TOO_DEEP)
def test_the_source_is_bounded(templates, name):
    assert "the limit" in templates.ask(TOO_DEEP[name])["model_error"]


def repeated(start, step, then="", times=100_000):
    return (
        f"{{% set ns = namespace(x={start}) %}}"
        f"{{% for i in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}{then}"
    )


TEXT, MEMORY, DEPTH, STEPS = "32 MiB", "256 MiB of memory", "1000 levels", "100000000 steps"
RUNAWAYS = {
    "string product": ("{{ 'ab' * 9223372036854775807 }}", TEXT),
    "string doubling": (repeated("'a'", "ns.x ~ ns.x"), TEXT),
    "output": ("{% for i in range(100000) %}" + "x" * 1000 + "{% endfor %}", TEXT),
    "replace": ("{{ ('a' * 100000).replace('a', 'b' * 100000) }}", TEXT),
    "join": ("{{ range(100000)|join('a' * 100000) }}", TEXT),
    "padding": ("{{ 'a'.center(9223372036854775807) }}", TEXT),
    "format width": ("{{ '%99999999999999999999d' % 1 }}", TEXT),
    "json indent": ("{{ [[[1]]]|tojson(indent=20000000) }}", TEXT),
    "shared lists": (repeated("'a' * 1000", "[ns.x, ns.x]", "{{ ns.x|tojson }}", times=60), TEXT),
    "list product": ("{{ [1] * 1000 * 9223372036854775807 }}", MEMORY),
    "list doubling": (repeated("[1]", "ns.x + ns.x"), MEMORY),
    "many strings": (repeated("0", "'a' * 1000000"), MEMORY),
    "open buffers": ("{% macro m(s) %}{{ s }}{{ m(s) }}{% endmacro %}{{ m('a' * 20000000) }}", MEMORY),
    "range": ("{{ range(9223372036854775807)|length }}", "100000"),
    "macro": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", DEPTH),
    "default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", DEPTH),
    "recursive loop": ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", DEPTH),
    "named filters": ("{{ 'a'|map(*['map'] * 100000)|list }}", DEPTH),
    "printing a cycle": ("{% set ns = namespace() %}{% set ns.x = [ns] %}{{ ns }}", DEPTH),
    "deep json": (repeated("0", "{'a': ns.x}", "{{ ns.x|tojson }}"), DEPTH),
    "deep equality": (repeated("0", "[ns.x]", "{{ ns.x == ns.x }}"), DEPTH),
    "comparing": (repeated("'a' * 10000000", "ns.x if ns.x == ns.x"), STEPS),
    "searching back": ("{{ ('a' * 10000000).rfind('a' * 1000000 + 'b') }}", STEPS),
}
SLOW_RUNAWAYS = {
    "loops": "{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
    "calls": "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
    "equality": repeated("0", "[ns.x, ns.x]", "{{ ns.x == ns.x }}", times=60),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_rendering_is_bounded(templates, name):
    source, limit = RUNAWAYS[name]
    assert f"the limit of {limit}" in templates.ask(source)["request_error"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOW_RUNAWAYS)
def test_small_steps_add_up(templates, name):
    assert f"the limit of {STEPS}" in templates.ask(SLOW_RUNAWAYS[name])["request_error"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (repeated("''", "ns.x + 'a' * 100 + 'b'", "{{ ns.x|length }}"), "10100000"),
        (repeated("[]", "ns.x + [i]", "{{ ns.x|length }} {{ ns.x[-1] }}"), "100000 99999"),
        (repeated("0", "namespace(next=ns.x, root=ns)", "{{ ns.x.root is sameas ns }}"), "True"),
        ("{{ 'a' * 100000 + 'b' in 'a' * 5000000 }}{{ [] * 9223372036854775807 }}", "False[]"),
        ("{% macro m(n) %}{% if n %}{{ m(n - 1) }}{% endif %}.{% endmacro %}{{ m(150)|length }}", "151"),
        ("{% if 0 %}" + "{% elif 0 %}" * 5000 + "{% else %}last{% endif %}", "last"),
        (
            "{% set ns = namespace() %}{% for x in [1, 2, 3] if x %}{% macro m() %}{{ x }}{% endmacro %}"
            "{% set ns.m, ns.loop = m, loop %}{% break %}{% endfor %}"
            "{% for x in [7] %}{{ ns.m() }}{{ ns.loop.index }}{{ ns.loop.nextitem }}{% endfor %}",
            "11",
        ),
    ],
    ids=["string", "list", "cycles", "search", "recursion", "branches", "outliving a loop"],
)
def test_heavy_work_within_the_limits(templates, source, expected):
    assert templates.render(source) == expected


def test_damaged_templates_give_text_or_an_error(templates):
    rng = random.Random(0)
    lines = Path(__file__).with_name("snippets.txt").read_text("utf-8").splitlines()
    kinds = set()
    for _ in range(3000):
        source, other = rng.choices(lines, k=2)
        at, start = rng.randint(0, len(source)), rng.randint(0, len(other))
        rest = "" if rng.random() < 0.1 else source[at + rng.randint(0, 4) :]
        kinds |= templates.ask(source[:at] + other[start : start + rng.randint(0, 4)] + rest).keys()
    assert kinds == {"text", "parts", "model_error", "request_error", "field"}

"""Schemas as people and their libraries write them."""

import collections
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
from typing import Annotated, Any, Literal, NamedTuple, Union

import pydantic
import pytest
from jsonschema import Draft202012Validator
from support.paths import ROOT


def string(**keywords):
    return {"type": "string", **keywords}


def number(least, most):
    return {"type": "number", "minimum": least, "maximum": most}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (string(pattern="^https://"), ["https://", "https://a.org/é"], ["http://a", "xhttps://"]),
        (string(minLength=1), ["\n", '"', "a\\b"], [""]),
        (string(minLength=2, maxLength=2), ['\n"', "😀é"], ["\n", "abc"]),
        (string(pattern="^[a-z]+$", maxLength=200), ["a" * 200], ["a" * 201, "", "A"]),
        (string(format="no such format"), ["anything"], [1]),
        (number(0, 1), [0, 1, 0.123456789012345, 1e-30], [1.0000001, -1e-30]),
        (number(1e-9, 1e-7), [1e-9, 2.5e-8, 1e-7], [0, 1.1e-7, 9e-10]),
        ({"maxLength": 1}, ["a", 100, [1, 2], None], ["ab"]),
    ],
)
def test_a_keyword_means_what_json_schema_says(follow, schema, valid, invalid):
    reply = follow(schema, [json.dumps(one, ensure_ascii=False) for one in valid + invalid], walks=30)
    assert reply.writable == [True] * len(valid) + [False] * len(invalid)
    assert reply.written
    for text in reply.written:
        Draft202012Validator(schema).validate(json.loads(text))


@pytest.mark.parametrize("regex", ["a{4294967298}", "a{18446744073709551618}", "a{1,4294967298}", "a{3,2}"])
def test_a_count_that_cannot_be_kept_is_refused(follow, regex):
    assert follow(regex=regex).error


class Leaf(pydantic.BaseModel):
    kind: Literal["leaf"]
    value: int


class Branch(pydantic.BaseModel):
    kind: Literal["branch"]
    children: list[Annotated[Union[Leaf, "Branch"], pydantic.Field(discriminator="kind")]]


def test_a_recursive_discriminated_union(follow):
    tree = {"kind": "branch", "children": [{"kind": "branch", "children": [{"kind": "leaf", "value": 3}]}]}
    texts = [json.dumps(tree), json.dumps(tree).replace("leaf", "branch")]
    assert follow(Branch.model_json_schema(), texts).writable == [True, False]


@pytest.mark.parametrize("layers", [5, 30])
def test_layers_of_tagged_models_fit_the_budget_for_compiling(follow, layers):
    inner, instance = int, 1
    for layer in range(layers):
        models = [
            pydantic.create_model(f"M{layer}_{tag}", tag=(Literal[tag], ...), inner=(inner, ...))
            for tag in "abcdef"
        ]
        inner = Annotated[Union[*models], pydantic.Field(discriminator="tag")]
        instance = {"tag": "abcdef"[layer % 6], "inner": instance}
    assert follow(pydantic.TypeAdapter(inner).json_schema(), [json.dumps(instance)]).writable == [True]


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: float


STANDARD_TYPES = [
    *(
        bool,
        int,
        float,
        complex,
        str,
        bytes,
        None,
        Any,
        decimal.Decimal,
        fractions.Fraction,
        uuid.UUID,
        pathlib.Path,
        re.Pattern,
    ),
    *(
        datetime.date,
        datetime.time,
        datetime.datetime,
        datetime.timedelta,
        Colour,
        Point,
        Literal[1, "a"],
        int | None,
    ),
    *(
        ipaddress.IPv4Address,
        ipaddress.IPv6Address,
        ipaddress.IPv4Network,
        ipaddress.IPv6Network,
        ipaddress.IPv4Interface,
        ipaddress.IPv6Interface,
    ),
    *(
        list[int],
        tuple[int, str],
        tuple[int, ...],
        dict[str, int],
        dict[int, str],
        dict[Colour, int],
        collections.deque[int],
        set[int],
        frozenset[str],
    ),
    *(
        pydantic.conint(gt=3, multiple_of=7),
        pydantic.confloat(ge=0, lt=1),
        pydantic.constr(pattern=r"^\w+$", max_length=9),
    ),
    *(
        pydantic.condecimal(max_digits=5, decimal_places=2),
        pydantic.conlist(int, min_length=2),
        pydantic.conbytes(max_length=4),
    ),
]


def exported_schemas():
    """Of every type in pydantic.types and pydantic.networks that needs no arguments and has a schema."""
    names = [name for name in [*pydantic.types.__all__, *pydantic.networks.__all__] if name[0].isupper()]
    for name, kind in [
        *((name, getattr(pydantic, name, None)) for name in names),
        *((str(kind), kind) for kind in STANDARD_TYPES),
    ]:
        try:
            yield name, pydantic.TypeAdapter(kind).json_schema()
        except (pydantic.PydanticUserError, ImportError, TypeError):
            continue


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_type_of_pydantic_is_accepted_or_is_in_the_manual(follow):
    manual = (ROOT / "docs/structured-output.md").read_text()
    schemas = dict(exported_schemas())
    assert len(schemas) > 100
    assert {"HttpUrl", "UUID4", "FilePath", "Base64Bytes"} <= schemas.keys()
    for name, schema in schemas.items():
        reply = follow(schema, walks=8)
        if reply.error:
            assert f"`{name.split('[')[0]}`" in manual, (name, reply.error)
            continue
        for text in reply.written:
            Draft202012Validator(schema).validate(json.loads(text))


@pytest.mark.parametrize(
    "kind",
    [
        pydantic.UUID4,
        pydantic.IPvAnyAddress,
        pydantic.Base64Bytes,
        datetime.date,
        datetime.time,
        datetime.datetime,
        ipaddress.IPv6Address,
        pydantic.AnyUrl,
    ],
    ids=str,
)
def test_pydantic_reads_what_a_format_lets_a_model_write(follow, kind):
    adapter = pydantic.TypeAdapter(kind)
    written = follow(adapter.json_schema(), walks=60).written
    assert written
    for text in written:
        adapter.validate_json(text)

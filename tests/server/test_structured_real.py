"""Structured output on the default model."""

import enum
import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pydantic
import pytest
from support.schemas import SCHEMAS
from support.server import serve


@pytest.fixture(scope="module")
def real(real_model):
    with serve(real_model, "--max-model-len", 1024) as running:
        yield running


def ask(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_every_generation_validates(real, seeds):
    def generate(schema):
        form = {"type": "json_schema", "json_schema": {"name": "example", "schema": schema}}
        fields = {"response_format": form, "n": seeds, "seed": 0, "temperature": 1, "max_tokens": 900}
        return real.post("/v1/chat/completions", messages=ask("Write an example in JSON."), **fields)[
            "choices"
        ]

    assert len(SCHEMAS) == 20
    with ThreadPoolExecutor(len(SCHEMAS)) as pool:
        replies = list(pool.map(generate, SCHEMAS.values()))
    for schema, choices in zip(SCHEMAS.values(), replies, strict=True):
        assert [choice["finish_reason"] for choice in choices] == ["stop"] * seeds, schema
        for choice in choices:
            value = json.loads(choice["message"]["content"])
            jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())


class Continent(enum.Enum):
    EUROPE = "Europe"
    ASIA = "Asia"


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    continent: Continent = pydantic.Field(description="Where it is")
    is_capital: bool | None


def test_the_openai_client_parses_a_reply(real):
    reply = real.openai().chat.completions.parse(
        model="", messages=ask("Describe Paris in JSON."), response_format=City, temperature=0, max_tokens=200
    )
    assert isinstance(reply.choices[0].message.parsed, City)

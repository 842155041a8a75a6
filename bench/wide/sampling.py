"""Sampling from a large vocabulary, and structured output."""

import functools
import json
import random
from typing import Any

import jsonschema

from bench import http_load, text
from bench.programs import BenchError, Server
from bench.wide import models, servers
from bench.wide.contest import Row, Setup
from bench.wide.results import Result

LISTED = 5
SAMPLING = {
    # Random weights give logits that are nearly level. This spreads them about as a trained model's are.
    "temperature": 0.25,
    "top_p": 0.9,
    "presence_penalty": 0.3,
    "frequency_penalty": 0.3,
    "repetition_penalty": 1.1,
    "logprobs": LISTED,
    "top_k": 0,
    # The same for llama.cpp, with its samplers in Tenon's order.
    "repeat_penalty": 1.1,
    "repeat_last_n": 256,
    "n_probs": LISTED,
    "samplers": ["penalties", "temperature", "top_p"],
}
VALUES: list[dict[str, Any]] = [
    {"type": "string", "maxLength": 40},
    {"type": "integer", "minimum": 0, "maximum": 5000},
    {"type": "boolean"},
    {"enum": ["curious", "angry", "puzzled", "calm"]},
    {"type": "string", "pattern": "^[A-Z][a-z]{2,12}$"},
    {"type": "array", "items": {"type": "string", "maxLength": 16}, "maxItems": 3},
]


def sampling(setup: Setup, *, streams: int, generate: int) -> list[Result]:
    model, generate = models.shaped(setup, "Qwen2.5-0.5B shape"), setup.size(generate, 4)

    def load(server: Server, seed: int) -> list[float]:
        fields = SAMPLING | {"max_tokens": generate, "ignore_eos": True, "seed": seed}
        prompts = http_load.make_prompts(streams, 8, model.shape.vocabulary, seed)
        bodies = [fields | {"prompt": prompt} for prompt in prompts]
        seconds, replies = servers.post_all(server, servers.COMPLETIONS, bodies, streams)
        if not all(reply["choices"][0].get("logprobs") for reply in replies):
            raise BenchError("a reply has no log-probabilities")
        return [seconds / servers.generated_tokens(replies, generate)]

    title = f"{model.name}, int4: top-p, penalties and log-probabilities, {servers.streams_title(streams)}"
    return servers.compare(
        setup, {title: "tok/s"}, model, load, length=255, streams=streams, weight_type="int4"
    )


def make_schema(dice: random.Random, words: list[str], depth: int = 1) -> dict[str, Any]:
    properties = {name: dice.choice(VALUES) for name in dice.sample(words, dice.randint(3, 5))}
    if depth > 0:
        properties[dice.choice(words)] = make_schema(dice, words, depth - 1)
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def check_json(reply: Any, schema: dict[str, Any]) -> None:
    choice = reply["choices"][0]
    content = choice["message"]["content"]
    try:
        if choice["finish_reason"] == "stop":
            jsonschema.validate(json.loads(content), schema)
    except (ValueError, jsonschema.ValidationError) as error:
        raise BenchError(f"{content!r} does not match its schema: {error}") from error


def structured(setup: Setup, *, streams: int, requests: int) -> list[Result]:
    """The engines' replies differ in length, so the figure is for a token."""
    model = setup.model
    words = sorted({word for word in text.read().split() if word.isalpha() and word.islower()})

    def load(server: Server, seed: int) -> list[float]:
        dice = random.Random(seed)
        schemas = [make_schema(dice, words) for _ in range(setup.size(requests, 2))]
        bodies = [
            {
                "messages": [{"role": "user", "content": f"Describe {passage} in JSON."}],
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "reply", "schema": schema},
                },
                "temperature": 0,
                "max_tokens": 96,
            }
            for schema, passage in zip(schemas, text.passages(len(schemas), 4, 16, seed), strict=True)
        ]
        seconds, replies = servers.post_all(server, servers.CHAT, bodies, streams)
        for reply, schema in zip(replies, schemas, strict=True):
            check_json(reply, schema)
        return [seconds / servers.generated_tokens(replies)]

    title = f"A new JSON schema in each request, {servers.streams_title(streams)}"
    return servers.compare(setup, {title: "tok/s"}, model, load, length=255, streams=streams)


ROWS: dict[str, Row] = {
    "sampling": functools.partial(sampling, streams=1, generate=64),
    "sampling-16": functools.partial(sampling, streams=16, generate=24),
    "schema": functools.partial(structured, streams=1, requests=2),
    "schema-16": functools.partial(structured, streams=16, requests=16),
}

"""Seeded JSON Schemas, and instances that lie near their edges."""

KEYS = ["a", "b", "c"]
STRINGS = [
    "",
    "a",
    "b",
    "ab",
    "abc",
    "ba",
    "x1",
    "0",
    "019",
    "a b",
    'q"\\',
    "a\nb",
    "é😀",
    "\x01\t",
    "https://x",
    "aaaaaaa",
]
NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    6,
    7,
    10,
    12,
    -15,
    100,
    10**20,
    0.5,
    -0.25,
    1.5,
    2.75,
    0.123456789012,
    3e-8,
    1e-7,
    99.9,
]
BOUNDS = [0, 1, -1, 2, 7, 10, 100, -20, 0.5, -0.25, 2.75, 1e-9, 1e-7]
# Python's $ also matches before a last line feed, and its classes are not ASCII, so these avoid both.
PATTERNS = [
    "^a",
    "b",
    "^[a-c]*(?:x|0)?",
    "[0-9]{2}",
    "^https://",
    "^(ab|ba)",
    "[^a]",
    '["\\\\]',
    "é",
    "^(?!a)",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def some(rng, **makers):
    return {keyword: make() for keyword, make in makers.items() if rng.random() < 0.35}


def typed(rng, kind, depth):
    def inner():
        return schema(rng, depth - 1)

    def count():
        return rng.randint(0, 3)

    def bound():
        return rng.choice(BOUNDS)

    if kind in ("integer", "number"):
        limits = some(rng, minimum=bound, maximum=bound) or some(
            rng, exclusiveMinimum=bound, exclusiveMaximum=bound
        )
        return limits | ({"multipleOf": rng.choice([2, 3, 5, 0.5, 0.25])} if rng.random() < 0.15 else {})
    if kind == "string":
        return some(
            rng, minLength=count, maxLength=lambda: rng.randint(0, 6), pattern=lambda: rng.choice(PATTERNS)
        )
    if kind == "array":
        return some(
            rng,
            items=inner,
            prefixItems=lambda: [inner(), inner()],
            minItems=lambda: rng.randint(0, 2),
            maxItems=count,
        )
    if kind == "object":
        # Each lists every key, in one order, so that an instance's are listed whichever branches it meets.
        listed = {"properties": {key: inner() if rng.random() < 0.6 else True for key in KEYS}}
        rest = some(rng, required=lambda: rng.sample(KEYS, rng.randint(1, 2)), additionalProperties=inner)
        if rng.random() < 0.3:
            rest |= some(
                rng,
                maxProperties=count,
                patternProperties=lambda: {"^[bx]": inner()},
                dependentRequired=lambda: {"a": ["c"]},
                minProperties=lambda: 1,
            )
        return listed | rest
    return {}


def schema(rng, depth):
    """It may refer to #/$defs/shared."""
    choice = rng.random()
    if choice < 0.08:
        return {"enum": [instance(rng, 1) for _ in range(rng.randint(1, 4))]}
    if choice < 0.11:
        return {"const": instance(rng, 1)}
    if depth > 0 and choice < 0.16:
        return {"$ref": "#/$defs/shared"}
    kinds = rng.sample(TYPES if depth > 0 else TYPES[:5], rng.choice([1, 1, 1, 2]))
    result = {"type": kinds if len(kinds) > 1 else kinds[0]} if rng.random() < 0.8 else {}
    for kind in kinds:
        result |= typed(rng, kind, depth)
    if depth > 0 and choice > 0.7:
        keyword = rng.choice(["anyOf", "anyOf", "anyOf", "allOf", "allOf", "oneOf", "not", "if"])
        # Branches of the same type are those that interact.
        branches = [
            typed(rng, kinds[0], depth - 1) if rng.random() < 0.6 else schema(rng, depth - 1)
            for _ in range(3)
        ]
        if keyword == "if":
            return result | dict(zip(["if", "then", "else"], branches, strict=True))
        result[keyword] = branches[0] if keyword == "not" else branches[: rng.randint(2, 3)]
    return result


def document(rng):
    recursive = {
        "type": ["null", "object"],
        "properties": dict.fromkeys(KEYS, True) | {"b": {"$ref": "#/$defs/shared"}},
    }
    return schema(rng, rng.randint(1, 3)) | {
        "$defs": {"shared": recursive if rng.random() < 0.5 else schema(rng, 0)}
    }


def instance(rng, depth, near=None):
    """Any value, but more often one of the kinds that the schema `near` describes."""
    near = near if isinstance(near, dict) and rng.random() < 0.9 else {}
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in near and rng.random() < 0.4:
            return instance(rng, depth, rng.choice(near[keyword]))
    if "enum" in near or "const" in near:
        return rng.choice(near.get("enum", [near.get("const")]))
    kinds = near.get("type", TYPES if depth > 0 else TYPES[:5])
    kind = kinds if isinstance(kinds, str) else rng.choice(kinds)
    if kind == "array":
        parts = [*near.get("prefixItems", []), *[near.get("items")] * 4]
        return [instance(rng, depth - 1, part) for part in parts[: rng.randint(0, 4)]]
    if kind == "object":
        parts = near.get("properties", {})
        return {key: instance(rng, depth - 1, parts.get(key)) for key in KEYS if rng.random() < 0.6}
    return rng.choice({"null": [None], "boolean": [True, False], "string": STRINGS}.get(kind, NUMBERS))

"""JSON Schemas that cover every keyword that structured output enforces."""

from decimal import Decimal


def exactly(number):
    """A float would round a long whole number to one that is no longer a multiple."""
    value = float(number)
    return int(Decimal(number)) if 2**53 < abs(value) < 1e100 else value


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def short(length):
    return {"type": "string", "maxLength": length}


def whole(least, most):
    return {"type": "integer", "minimum": least, "maximum": most}


def pet(kind, **properties):
    return {"type": "object", "properties": {"kind": {"const": kind, "default": kind}, **properties}}


BOOLEAN = {"type": "boolean"}

# Each allows only short values, so that even a model that babbles reaches the end.
SCHEMAS = {
    "person": record(name=short(12), age=whole(0, 120)) | {"additionalProperties": False},
    "optional": {
        "type": "object",
        "properties": {"a": BOOLEAN, "b": {"type": "null"}, "c": whole(-5, 5)},
        "required": ["b"],
    },
    "enum": {"enum": ["red", 'a "b" \\ /', "née 😀", "tab\t", 3, 2.5, None, [1], {"a": True}]},
    "typed enum": {"type": "string", "enum": ["yes", "no", 7]},
    "const": record(version={"const": {"major": 1}}, ok=BOOLEAN),
    "lengths": {"type": "string", "minLength": 3, "maxLength": 9},
    "pattern": record(
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"},
        any={"type": "string", "pattern": "^é.{2,4}$"},
    ),
    "formats": record(**{name: {"type": "string", "format": name} for name in ["uuid", "ipv4"]}),
    "numbers": record(
        share={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        cold={"type": "number", "minimum": -273.15, "maximum": -0.5},
    ),
    "multiples": whole(10, 500) | {"multipleOf": 7},
    "array": {"type": "array", "items": whole(1, 9), "minItems": 2, "maxItems": 5, "uniqueItems": False},
    "tuple": {"type": "array", "prefixItems": [BOOLEAN, short(4)], "items": False, "minItems": 2},
    "nested": record(rows={"type": "array", "items": record(at=record(x=whole(0, 9))), "maxItems": 2}),
    "types": {"type": "array", "items": {"type": ["string", "null"], "maxLength": 3}, "maxItems": 3},
    "any of": {
        "type": "object",
        "properties": {"a": BOOLEAN, "b": short(3)},
        "anyOf": [{"required": [key]} for key in "ab"],
    },
    "tagged union": {
        "$defs": {"Cat": pet("cat", lives=whole(1, 9)), "Dog": pet("dog", barks=BOOLEAN)},
        "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
        "discriminator": {"propertyName": "kind"},
    },
    "all of": {
        "definitions": {"count": {"type": "integer", "minimum": 40}},
        "allOf": [{"$ref": "#/definitions/count", "maximum": 60}, {"multipleOf": 4}],
    },
    "references": {"$defs": {"end": record(x=whole(0, 9))}}
    | record(start={"$ref": "#/$defs/end"}, stop={"anyOf": [{"type": "null"}, {"$ref": "#/$defs/end"}]}),
    "map": {
        "type": "object",
        "patternProperties": {"^k[0-9]$": BOOLEAN},
        "minProperties": 1,
        "maxProperties": 3,
    },
    "undeclared": {
        "type": "object",
        "required": ["id"],
        "additionalProperties": whole(0, 99),
        "maxProperties": 1,
        "title": "Annotations and unknown keywords assert nothing",
        "x-order": 1,
    },
}

# A language model tends to nest this until it is cut off.
RECURSIVE = record(last=BOOLEAN, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]})

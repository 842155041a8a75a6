"""Writes the reference of routes and of the plan from the OpenAPI document."""

import json

from support.markdown import anchor, code, table_of
from support.paths import ROOT

DOCUMENT = json.loads((ROOT / "src/server/openapi.json").read_text())
SCHEMAS = DOCUMENT["components"]["schemas"]
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def _link(name):
    return f"[{name}]({'plan.md' if name == 'Plan' else ''}#{anchor(name)})"


def _resolved(schema):
    """A field may borrow another's schema. A reference to a whole schema stays one."""
    path = schema.get("$ref", "").split("/")[3:]
    return _resolved(SCHEMAS[path[0]]["properties"][path[2]]) if len(path) > 1 else schema


def _type(schema):
    if "$ref" in schema:
        return _link(schema["$ref"].split("/")[-1])
    if "const" in schema or "enum" in schema:
        values = schema.get("enum") or [schema["const"]]
        return ", ".join(code(json.dumps(value).strip('"')) for value in values if value is not None)
    if "anyOf" in schema and "type" not in schema:
        return ", ".join(map(_type, schema["anyOf"]))
    kinds = schema.get("type", "object")
    kinds = [kind for kind in ([kinds] if isinstance(kinds, str) else kinds) if kind != "null"] or ["null"]
    names = [f"\\[{_type(schema['items'])}\\]" if k == "array" and "items" in schema else k for k in kinds]
    bounds = [f"{sign} {schema[key]}" for key, sign in BOUNDS.items() if key in schema]
    return " ".join([", ".join(names), *bounds])


def _fields(schema, prefix=""):
    for name, field in schema.get("properties", {}).items():
        field = _resolved(field)
        notes = [field.get("description", "")]
        if "default" in field:
            notes.append(f"Default: {code(json.dumps(field['default']))}.")
        required = " (required)" if name in schema.get("required", ()) else ""
        yield code(prefix + name), _type(field) + required, " ".join(notes).strip()
        yield from _fields(field, f"{prefix}{name}.")
        yield from _fields(field.get("items", {}), f"{prefix}{name}[].")


def _body(schema):
    yield schema.get("description")
    if "allOf" in schema:
        yield f"It has the fields of {' and '.join(map(_type, schema['allOf']))}."
    if "properties" in schema:
        yield table_of(("Field", "Type", "Meaning"), _fields(schema))
    elif "allOf" not in schema:
        yield f"Type: {_type(schema)}."


def _reachable(value, found):
    """The names of the schemas that `value` uses, in the order of their first use."""
    if isinstance(value, dict):
        path = value.get("$ref", "").split("/")
        if len(path) == 4 and path[2] == "schemas" and path[3] not in found:
            found.append(path[3])
            _reachable(SCHEMAS[path[3]], found)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _reachable(item, found)
    return found


PLAN_SCHEMAS = _reachable(SCHEMAS["Plan"], ["Plan"])


def _operation(operation):
    yield f"{operation['summary']} {operation.get('description', '')}".strip()
    for parameter in operation.get("parameters", ()):
        yield f"**Parameter** {code(parameter['name'])}: {_type(parameter['schema'])}"
    for label, part in [
        ("Request", operation.get("requestBody", {})),
        ("Reply", operation["responses"]["200"]),
    ]:
        for media, entry in part.get("content", {}).items():
            schema = entry.get("schema", {})
            kind = "" if media == "application/json" else f" as `{media}`"
            yield f"**{label}**{kind}: {schema.get('description') or _type(schema)}"
            if "properties" in schema:
                yield table_of(("Field", "Type", "Meaning"), _fields(schema))


def routes():
    yield DOCUMENT["info"]["description"]
    yield f"A failed request gets an {_link('Error')}. Below, \\[T\\] is an array of T."
    yield "## Routes"
    for path, operations in DOCUMENT["paths"].items():
        for method, operation in operations.items():
            yield f"### {method.upper()} {path}"
            yield from _operation(operation)
    yield "## Schemas"
    for name, schema in SCHEMAS.items():
        if name not in PLAN_SCHEMAS:
            yield f"### {name}"
            yield from _body(schema)


def plan():
    for name in PLAN_SCHEMAS:
        yield f"## {name}"
        yield from _body(SCHEMAS[name])

"""Reads /openapi.json, and checks replies against it."""

import jsonschema


def fields_of(document, schema):
    if "$ref" in schema:
        return fields_of(document, document["components"]["schemas"][schema["$ref"].split("/")[-1]])
    inherited = [fields_of(document, part) for part in schema.get("allOf", [])]
    return set(schema["properties"]).union(*inherited)


def request_schema(document, path):
    (content,) = document["paths"][path]["post"]["requestBody"]["content"].values()
    return content["schema"]


def closed(schema):
    """With no members allowed but those that it names."""
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    return copy | {"additionalProperties": False} if "properties" in copy else copy


def check_reply(document, path, method, reply):
    schema = document["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(closed(schema | {"components": document["components"]})).validate(reply)

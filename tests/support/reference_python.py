"""Writes the reference of the Python package from its signatures and docstrings."""

import ast
import importlib
import inspect
import re
import sys
import textwrap

from support.markdown import anchor, code
from support.package import PACKAGE

# What is public besides tenon.__all__.
ELSEWHERE = {
    "tenon.sampling_params": [
        "StructuredOutputsParams",
        "GuidedDecodingParams",
        "BeamSearchParams",
        "RequestOutputKind",
    ],
    "tenon.beam_search": ["BeamSearchOutput", "BeamSearchSequence"],
    "tenon.lora.request": ["LoRARequest"],
    "tenon.config": ["PoolerConfig"],
    "tenon.tokenizer": ["Tokenizer"],
    "tenon.sequence": ["MultiModalData"],
    "tenon.utils": ["FlexibleArgumentParser", "random_uuid"],
    "tenon.utils.print_utils": ["print_embeddings"],
}
INTERNAL = {"request_fields", "session"}


def _docstring(thing):
    """Its own, and not one that it inherits or that `dataclass` makes up."""
    return ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0])


def _signature(name, function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    text = name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    if isinstance(signature.return_annotation, str) and signature.return_annotation != "None":
        text += f" -> {signature.return_annotation}"
    asynchronous = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return code(("async " if asynchronous else "") + text)


def _fields(cls):
    """The lines of its source that declare fields, with their comments."""
    lines = inspect.getsource(cls).splitlines()
    fields = []
    for node in ast.parse("\n".join(lines)).body[0].body:
        if not isinstance(node, (ast.AnnAssign, ast.Assign)):
            continue
        name = re.search(r"\w+", lines[node.lineno - 1])[0]
        if name[0] != "_" and name not in INTERNAL and not inspect.isfunction(getattr(cls, name, None)):
            first = node.lineno - 1
            while lines[first - 1].lstrip().startswith("#"):
                first -= 1
            fields += lines[first : node.end_lineno]
    return fields


def _class(cls, public):
    yield _docstring(cls)
    bases = [b for b in cls.__bases__ if b in public or b.__module__ == "builtins" and b is not object]
    if bases and not hasattr(cls, "__required_keys__"):
        yield f"It derives from {' and '.join(code(base.__name__) for base in bases)}."
    own = [cls, *(b for b in cls.__mro__[1:] if b.__module__.startswith("tenon") and b not in public)]
    # A TypedDict keeps its bases only here.
    own += [b for b in vars(cls).get("__orig_bases__", ()) if hasattr(b, "__required_keys__")]
    if fields := [line for base in own for line in _fields(base)]:
        yield f"```python\n{textwrap.dedent(chr(10).join(fields))}\n```"
    if cls.__name__ == "LLM":
        yield _signature("LLM", cls.__init__)
    entries = []
    for name in dict.fromkeys(name for base in own for name in vars(base)):
        member = getattr(cls, name, None)
        if name.startswith("_") or name in INTERNAL:
            continue
        if isinstance(member, property):
            entries.append((code(name), _docstring(member.fget)))
        elif inspect.isfunction(member) or inspect.ismethod(member):
            entries.append((_signature(name, member), _docstring(member)))
    yield "\n".join(
        f"- {head}" + (f"\n\n{textwrap.indent(text, '  ')}\n" if text else "") for head, text in entries
    ).rstrip()


def package():
    sys.path.insert(0, str(PACKAGE))
    public = {}
    for module, names in ({"tenon": importlib.import_module("tenon").__all__} | ELSEWHERE).items():
        for name in names:
            thing = getattr(importlib.import_module(module), name)
            if inspect.isclass(thing) or inspect.isfunction(thing):
                public[thing] = module
    things = sorted(public, key=lambda thing: thing.__name__.lower())
    yield ", ".join(f"[{thing.__name__}](#{anchor(thing.__name__)})" for thing in things)
    for thing in things:
        yield f"## {thing.__name__}"
        yield code(f"from {public[thing]} import {thing.__name__}")
        if inspect.isclass(thing):
            yield from _class(thing, public)
        else:
            yield _signature(thing.__name__, thing)
            yield _docstring(thing)

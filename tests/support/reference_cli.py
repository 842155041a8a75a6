"""Writes the reference of flags and commands from the table of flags and from --help."""

import itertools
import re

from support.command import output_of, tenon
from support.flags import interpret, interpret_all, table
from support.markdown import code, table_of


def _spellings(flag, value=""):
    names = [f"--{flag['name']}", *filter(None, [flag["alias"]])]
    return ", ".join(code(f"{name} {value}".strip()) for name in names)


def _honoured(flags):
    rows = [(_spellings(f, f["placeholder"]), code(f["default"]), f["help"] + ".") for f in flags]
    return table_of(("Flag", "Default", "Meaning"), rows)


def _foreign(flags):
    def named(flag):
        return _spellings(flag) + (f" ({', '.join(map(code, flag['harmless']))})" if flag["harmless"] else "")

    families = itertools.groupby(flags, key=lambda flag: flag["help"])
    rows = [(re.sub(r"--[a-z-]+", r"`\g<0>`", why) + ".", ", ".join(map(named, f))) for why, f in families]
    return table_of(("Why", "Flags"), rows)


def _cards():
    names = re.search(r"takes one of (.*?) \(", interpret("m --gpu unknown"))[1].split(", ")
    rows = [
        (
            code(name),
            code(card["device"]),
            f"{card['device_memory'][0] / 2**30:.2f}",
            *("yes" if card[f"device_{feature}"] else "no" for feature in ("bf16", "fp8", "nvlink")),
        )
        for name, card in zip(names, interpret_all([["m", "--gpu", name] for name in names]), strict=True)
    ]
    return table_of(("`--gpu`", "Device", "Memory in GiB", "bfloat16", "FP8", "NVLink"), rows)


def flags():
    yield "These are the flags of `tenon serve` and `tenon plan`. See also [how to write them](../cli.md)."
    for group in dict.fromkeys(flag["group"] for flag in table() if flag["group"]):
        yield f"## {group}"
        yield _honoured([flag for flag in table() if flag["group"] == group])
    yield "## Cards"
    yield "The capacities are those that PyTorch reports in public logs. "
    yield _cards()
    yield "## Flags with nothing to do"
    yield "These flags of vLLM's are accepted, and one log line names them."
    yield _foreign([flag for flag in table() if not flag["group"] and not flag["refused"]])
    yield "## Refused flags"
    yield (
        "Tenon exits with the reason, unless the flag asks for nothing: a `--no-` form, `None`, an empty\n"
        "value, or a value in brackets below."
    )
    yield _foreign([flag for flag in table() if not flag["group"] and flag["refused"]])


def commands(*command):
    text = output_of(tenon(*command, "--help"))
    yield f"## {' '.join(['tenon', *command])}"
    text, has_table, _ = text.partition("\nFlags have vLLM's names")
    yield "```text\n" + re.sub(r"\n{3,}", "\n\n", text).strip() + "\n```"
    if has_table:
        yield "It takes [these flags](flags.md)."
    for name in re.findall(r"^  (\S+)", text.partition("\nSubcommands:\n")[2], re.MULTILINE):
        yield from commands(*command, name)

"""The tables of docs/cli.md are written from the table of flags.

To write them again: TENON_UPDATE_DOCS=1 pytest tests/cli/test_manual.py
"""

import itertools
import os
import re

from support.flags import interpret_all, table
from support.paths import ROOT

MANUAL = ROOT / "docs/cli.md"
TABLE = re.compile(r"(<!-- flags: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def section_of(flag):
    return flag["group"] or ("Refused flags" if flag["refused"] else "Flags with nothing to do")


def spellings(flag, value=""):
    names = [f"--{flag['name']}", *filter(None, [flag["alias"]])]
    return ", ".join(f"`{f'{name} {value}'.strip()}`" for name in names)


def honoured_rows(flags):
    yield from [("Flag", "Default", "Meaning"), ("---",) * 3]
    for flag in flags:
        default = f"`{flag['default']}`" if flag["default"] else ""
        yield spellings(flag, flag["placeholder"]), default, flag["help"] + "."


def foreign_rows(flags):
    yield from [("Why", "Flags"), ("---",) * 2]
    for reason, family in itertools.groupby(flags, key=lambda flag: flag["help"]):
        names = [
            spellings(f) + (f" (`{'`, `'.join(f['harmless'])}`)" if f["harmless"] else "") for f in family
        ]
        yield re.sub(r"--[a-z-]+", r"`\g<0>`", reason) + ".", ", ".join(names)


def written_table(match):
    flags = [flag for flag in table() if section_of(flag) == match[2]]
    rows = honoured_rows(flags) if flags[0]["honoured"] else foreign_rows(flags)
    return match[1] + "".join(f"| {' | '.join(row)} |\n".replace("|  |", "| |") for row in rows) + match[3]


def test_the_tables_are_current():
    current = TABLE.sub(written_table, MANUAL.read_text())
    if os.environ.get("TENON_UPDATE_DOCS"):
        MANUAL.write_text(current)
    assert MANUAL.read_text() == current, __doc__
    assert {match[2] for match in TABLE.finditer(current)} == {section_of(flag) for flag in table()}


def test_the_example_of_a_file_works(tmp_path):
    (tmp_path / "tenon.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    (options,) = interpret_all([["--config", str(tmp_path / "tenon.yaml")]])
    assert (options["max_model_len"], options["served_model_name"]) == (4096, ["small", "default"])

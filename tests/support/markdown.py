"""Reads and writes the manual's Markdown."""

import functools
import re

from markdown_it import MarkdownIt

from support.paths import ROOT

USERS_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")})


def name_of(page):
    return str(page.relative_to(ROOT))


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def code(text):
    return f"`{text}`" if text else ""


def table_of(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = [[cell.replace("|", "\\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |".replace("  |", " |") for line in cells)

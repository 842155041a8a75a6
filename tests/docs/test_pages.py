"""The manual stays short, and whatever points into it arrives."""

import itertools
import re
import subprocess

import pytest
from support.markdown import PAGES, USERS_PAGES, anchor, name_of, tokens_of
from support.paths import ROOT


def anchors_of(page):
    pairs = itertools.pairwise(tokens_of(page))
    return {anchor(text.content) for token, text in pairs if token.type == "heading_open"}


def links_of(page):
    """The file and anchor of each link into the repository."""
    for token in itertools.chain.from_iterable(token.children or () for token in tokens_of(page)):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and "://" not in link:
            path, _, fragment = link.partition("#")
            yield (page.parent / path).resolve() if path else page, fragment


def test_the_users_pages_are_short():
    assert sum(len(page.read_text().split()) for page in USERS_PAGES) < 15_000


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    broken = [
        f"{name_of(target)}#{fragment}"
        for target, fragment in links_of(page)
        if not target.exists() or (fragment and fragment not in anchors_of(target))
    ]
    assert broken == []


def test_every_page_is_in_a_table_of_contents():
    listed = {target for index in ("README.md", "docs/dev/README.md") for target, _ in links_of(ROOT / index)}
    assert set(ROOT.glob("docs/**/*.md")) <= listed


def test_the_pages_that_sources_name_exist():
    sources = ["src", "python", "bench", "scripts", "tests", "Makefile", "Dockerfile"]
    named = subprocess.check_output(["grep", "-rIohE", r"docs/[a-z/-]+\.md", *sources], cwd=ROOT, text=True)
    assert [path for path in set(named.split()) if not (ROOT / path).exists()] == []


def test_every_architecture_is_listed():
    source = (ROOT / "src/models/architectures.cpp").read_text()
    names = re.findall(r'\{"(\w+(?:ForCausalLM|ForConditionalGeneration|Model))"', source)
    page = (ROOT / "docs/models.md").read_text()
    assert len(names) > 25 and [name for name in names if f"`{name}`" not in page] == []

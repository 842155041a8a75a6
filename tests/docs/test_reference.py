"""docs/reference/ and the manual's listings are written from the product itself.

To write them again: TENON_UPDATE_DOCS=1 pytest tests/docs/test_reference.py
"""

import os
import re
import socket
import tempfile
from pathlib import Path

import pytest
from support import models, reference_cli, reference_http, reference_python, speech
from support.command import tenon
from support.markdown import PAGES, code, name_of, table_of
from support.paths import ROOT
from support.server import serve

LISTING = re.compile(r"(```console\n\$ tenon (plan .*?)\n).*?(```)", re.DOTALL)


def metrics():
    """Of two servers, which between them have every feature that adds a metric."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as collector:
        features = ["--enable-lora", "-sc.method", "ngram"]
        features += ["--otlp-traces-endpoint", f"http://127.0.0.1:{collector.getsockname()[1]}"]
        for model in (
            [models.download(models.CHAT_MODEL), *features],
            [speech.write_small_whisper(Path(folder)), "--load-format", "dummy"],
        ):
            with serve(*model, "--threads", 1) as server:
                text = server.http.get("/metrics").text
            for name, meaning, kind in re.findall(
                r"^# HELP (\S+) (.*)\n# TYPE \S+ (\S+)", text, re.MULTILINE
            ):
                labels = re.findall(r'(\w+)="', re.search(rf"^{name}\w*{{(.*)}}", text, re.MULTILINE)[1])
                own = [code(label) for label in labels if label not in ("engine", "model_name", "le")]
                found[name] = code(name), kind, ", ".join(own), meaning + "."
    yield (
        'Every sample has the labels `model_name` and `engine="0"`. The metrics of adapters, speculation,\n'
        "media and traces appear only with those features."
    )
    for prefix, title in [("vllm:", "With vLLM's names"), ("tenon:", "Tenon's own")]:
        yield f"## {title}"
        rows = [row for name, row in found.items() if name.startswith(prefix)]
        yield table_of(("Metric", "Type", "Further labels", "Meaning"), rows)


REFERENCE = {
    "flags": ("Flags", "the table in src/flags/", reference_cli.flags),
    "commands": ("Commands", "each command's --help", reference_cli.commands),
    "http": ("HTTP reference", "src/server/openapi.json", reference_http.routes),
    "plan": ("The plan's JSON", "src/server/openapi.json", reference_http.plan),
    "python": ("Python reference", "the package's docstrings", reference_python.package),
    "metrics": ("Metrics", "a server's /metrics", metrics),
}


def check_current(page, text):
    if os.environ.get("TENON_UPDATE_DOCS"):
        page.write_text(text)
    assert page.read_text() == text, __doc__


@pytest.mark.parametrize("name", REFERENCE)
def test_the_reference_is_current(name):
    title, source, paragraphs = REFERENCE[name]
    head = [f"# {title}", f"<!-- Generated from {source} by tests/docs/test_reference.py. -->"]
    check_current(
        ROOT / f"docs/reference/{name}.md", "\n\n".join(filter(None, [*head, *paragraphs()])) + "\n"
    )


def test_the_reference_has_nothing_written_by_hand():
    assert {page.stem for page in (ROOT / "docs/reference").iterdir()} == set(REFERENCE)


@pytest.mark.parametrize("page", [page for page in PAGES if LISTING.search(page.read_text())], ids=name_of)
def test_a_listing_is_what_the_command_prints(page):
    def printed(match):
        # The host's part grows with the threads that load weights.
        return match[1] + tenon(*match[2].split(), "--threads", 4, cwd=ROOT).stdout + match[3]

    check_current(page, LISTING.sub(printed, page.read_text()))

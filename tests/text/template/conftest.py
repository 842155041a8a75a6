import json
import subprocess

import pytest
from support import paths

GREETING = [{"role": "user", "content": "Hi"}]


class Templates:
    """Tenon's templates, through the probe, beside those of transformers."""

    def __init__(self, process, empty_folder):
        self.process = process
        self.empty_folder = empty_folder

    def ask(self, source=None, variables=None, folder=None, **options):
        request = {"folder": str(folder or self.empty_folder), **options}
        request["variables"] = {"messages": GREETING, **(variables or {})}
        if source is not None:
            request["source"] = source
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        assert reply, f"the probe ended with status {self.process.wait()} on {source!r:.500}"
        return json.loads(reply)

    def render(self, *args, **options):
        reply = self.ask(*args, **options)
        assert "text" in reply, reply
        return reply["text"]

    @staticmethod
    def reference(source, variables=None, **options):
        from transformers.utils.chat_template_utils import render_jinja_template

        variables = {"messages": GREETING, **(variables or {})}
        messages = variables.pop("messages")
        return render_jinja_template([messages], chat_template=source, **variables, **options)[0][0]

    def outcomes(self, source, variables=None):
        """Tenon's text and the reference's, with None for an error."""
        try:
            expected = self.reference(source, variables)
        except Exception:  # A template can raise nearly any of Python's exceptions.
            expected = None
        return self.ask(source, variables).get("text"), expected


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    command = [paths.probe("template_probe")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Templates(process, tmp_path_factory.mktemp("empty"))
    # A sanitizer reports leaks through the exit status.
    assert process.returncode == 0

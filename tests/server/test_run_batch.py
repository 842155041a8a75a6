"""`tenon run-batch`, against the server's own replies."""

import contextlib
import json
import os
import random
import signal
import subprocess

import pytest
from support.command import failure_of, output_of, tenon, terminal
from support.paths import TENON
from support.server import wait_until

CHAT = "/v1/chat/completions"


def request(custom_id, url="/v1/completions", **body):
    body = body or {"prompt": "hello", "temperature": 0}
    return json.dumps(
        {"custom_id": custom_id, "method": "POST", "url": url, "body": body}, ensure_ascii=False
    )


def results_in(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


class Batch:
    def __init__(self, folder, *flags):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.partial = folder / "out.jsonl.partial"
        self.arguments = ["run-batch", "-i", self.input, "-o", self.output, "--model", *flags]

    def write(self, lines):
        self.input.write_text("".join(f"{line}\n" for line in lines))

    def start(self, *flags, **options):
        return tenon(*self.arguments, *flags, **options)

    def run(self, lines, *flags):
        self.write(lines)
        output_of(self.start(*flags))
        return results_in(self.output)

    @contextlib.contextmanager
    def under_way(self, results):
        with subprocess.Popen(
            [TENON, *map(str, self.arguments)], stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                wait_until(lambda: self.partial.exists() and self.partial.read_text().count("\n") >= results)
                yield process
            finally:
                process.kill()


@pytest.fixture
def batch(model, tmp_path):
    return Batch(tmp_path, model.folder, "--served-model-name", "org/bigram", "--threads", 1)


@pytest.fixture
def endless(endless_model, tmp_path):
    return Batch(tmp_path, *endless_model)


def test_results_are_the_servers_replies_in_the_order_of_the_input(batch, server):
    dice = random.Random(0)
    calls = []
    for seed in range(60):
        fields = {
            "seed": seed,
            "max_tokens": dice.randint(1, 40),
            "n": dice.randint(1, 2),
            "ignore_eos": True,
        }
        chat = {"messages": [{"role": "user", "content": "naïve \u2028 😀"}], "logprobs": True}
        calls.append(dice.choice([(CHAT, chat | fields), ("/v1/completions", {"prompt": "a"} | fields)]))
    formatted = {"prompt": "a", "seed": 1, "structured_outputs": {"choice": ["hello", "world"]}}
    calls += [("/v1/completions", formatted), ("/tokenize", {"prompt": "hello"})]
    results = batch.run(
        [request(f"é{i}", url, **body) for i, (url, body) in enumerate(calls)], "--max-inflight", 7
    )

    assert [result["custom_id"] for result in results] == [f"é{i}" for i in range(len(calls))]
    assert len({result["id"] for result in results}) == len(calls)
    for (url, body), result in zip(calls, results, strict=True):
        assert list(result) == ["id", "custom_id", "response", "error"]
        assert (result["error"], result["response"]["status_code"]) == (None, 200)
        varying = {"id": None, "created": None}
        assert result["response"]["body"] | varying == server.post(url, **body) | varying
    assert sorted(path.name for path in batch.input.parent.iterdir()) == ["in.jsonl", "out.jsonl"]


def test_the_routes_of_agents(batch):
    messages = [{"role": "user", "content": "a"}]
    responses = request("a", "/v1/responses", input="a", temperature=0)
    anthropic = request(
        "b", "/v1/messages", model="org/bigram", messages=messages, max_tokens=9, temperature=0
    )
    first, second, third = batch.run([responses, anthropic, request("c", "/v1/messages", max_tokens=1)])
    assert first["response"]["body"]["output"][0]["content"][0]["text"] == " world the model token"
    assert second["response"]["body"]["content"][0]["text"] == " world the model token"
    assert third["error"]["error"]["message"].startswith("Line 3: ")


def test_a_bad_line_fails_alone(batch):
    good = json.loads(request("x"))
    bad = [
        ('{"custom_id": "x", ', 400, "not valid JSON: parse error at column"),
        ("[1]", 400, "must be a JSON object"),
        (json.dumps(good | {"custom_id": None}), 400, "custom_id is missing"),
        (json.dumps(good | {"method": "GET"}), 400, "method must be POST"),
        (json.dumps(good | {"body": "text"}), 400, "body must be an object"),
        (request("x", "/v1/nowhere"), 404, "no route /v1/nowhere"),
        (request("x", "/v1/audio/transcriptions"), 400, "only `tenon serve`"),
        (request("x", "/v1/embeddings", input="a"), 400, "gives no embeddings"),
        (request("x", prompt="a", stream=True), 400, "stream cannot be true"),
        (request("x", prompt="a", model="other"), 404, "`other` does not exist"),
        (request("x", prompt="a", temperature=-1), 400, "temperature"),
        (request("x", prompt="a" * 200_000), 413, "--max-body-bytes"),
    ]
    batch.write(line for text, _, _ in bad for line in [request("good"), "", text])
    finished = batch.start("--max-body-bytes", 100_000)
    results = results_in(batch.output)
    assert (
        finished.returncode == 0 and f"{len(bad)} requests succeeded and {len(bad)} failed" in finished.stderr
    )
    assert "Line 3: " in finished.stderr
    assert all(result["error"] is None for result in results[::2])
    for i, ((_, status, words), result) in enumerate(zip(bad, results[1::2], strict=True)):
        message = result["error"]["error"]["message"]
        assert message.startswith(f"Line {3 * i + 3}: ") and words in message
        assert (result["response"]["status_code"], result["response"]["body"]) == (status, None)


def test_line_ends_and_marks_of_any_system(batch):
    a, b, c = (request(name) for name in "abc")
    batch.input.write_bytes(f"\ufeff{a}\r\n \t\r\n\ufeff{b}\rbad\n{c}".encode())
    output_of(batch.start())
    results = results_in(batch.output)
    assert [result["custom_id"] for result in results] == ["a", "b", None, "c"]
    assert results[2]["error"]["error"]["message"].startswith("Line 4: ")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "is empty"),
        (request("a").encode("utf-16"), "save it as UTF-8"),
        (f"[{request('a')}]".encode(), "holds a JSON array"),
        (json.dumps(json.loads(request("a")), indent=2).encode(), "several lines"),
    ],
)
def test_a_file_that_is_not_jsonl_is_refused(batch, content, words):
    batch.input.write_bytes(content)
    assert words in failure_of(batch.start())
    assert list(batch.input.parent.iterdir()) == [batch.input]


def test_pipes(batch):
    printed = output_of(batch.start("-i", "/dev/stdin", "-o", "/dev/stdout", input=request("a")))
    assert json.loads(printed)["response"]["body"]["choices"][0]["text"] == " world the model token"


def test_a_terminal_gets_a_bar(batch):
    batch.write([request("a"), request("b")])
    with terminal() as (user, program):
        assert batch.start("--log-level", "error", stderr=program).returncode == 0
        assert b"#] 100% of 2" in os.read(user, 4096)


def test_neither_the_input_nor_an_earlier_result_is_lost(batch):
    batch.run([request("first")])
    first = batch.output.read_bytes()
    batch.output.chmod(0o600)
    link = batch.input.with_name("link")
    link.symlink_to(batch.input)
    assert "would overwrite the input" in failure_of(batch.start("-o", link), status=2)
    assert "does not exist" in failure_of(batch.start("--model", batch.input.parent / "absent"))
    assert batch.output.read_bytes() == first and not batch.partial.exists()

    batch.write([request("second", model="other", prompt="a")])
    assert "no request succeeded" in failure_of(batch.start())
    assert batch.output.with_name("out.jsonl.~1~").read_bytes() == first
    assert batch.output.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_it_finished_and_resumes(endless, stop):
    def line(name, tokens):
        return request(name, prompt=[1, 2], max_tokens=tokens, ignore_eos=True)

    quick = [line(f"quick{i}", 2) for i in range(5)]
    endless.write([line("slow", 130_000), *quick])
    endless.output.write_text("earlier\n")
    with endless.under_way(len(quick)) as process:
        assert "another run is writing" in failure_of(endless.start(), status=2)
        process.send_signal(stop)
        log = process.communicate()[1]
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert stop == signal.SIGKILL or "stopped after 5 of 6 requests" in log
    assert endless.output.read_text() == "earlier\n"
    kept = {result["custom_id"]: result for result in results_in(endless.partial)}
    assert "--resume" in failure_of(endless.start(), status=2)

    with endless.partial.open("a") as file:
        file.write('{"id":"batch_req_1_')
    results = endless.run([line("slow", 3), *quick[:3], line("changed", 1)], "--resume")
    assert results[1:4] == [kept[f"quick{i}"] for i in range(3)]
    assert [result["response"]["body"]["usage"]["completion_tokens"] for result in results] == [3, 2, 2, 2, 1]
    assert not endless.partial.exists()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(endless):
    def peak(lines):
        endless.write(request(f"{i:01000}", prompt=[1], max_tokens=1) for i in range(lines))
        # A child inherits its parent's peak, so the process itself is asked, while its last line runs.
        with endless.input.open("a") as file:
            file.write(request("slow", prompt=[1], max_tokens=130_000, ignore_eos=True))
        with endless.under_way(lines) as process, open(f"/proc/{process.pid}/status") as status:
            kibibytes = next(int(row.split()[1]) for row in status if row.startswith("VmHWM"))
        endless.partial.unlink()
        return kibibytes

    assert peak(20_000) < peak(4_000) + 6_000

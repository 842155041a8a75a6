"""`tenon bench`, against Tenon's metrics, against NumPy, and against a server whose timing is known."""

import json
import re
import threading
import time

import numpy as np
import pytest
from support.command import failure_of, output_of, tenon
from support.loopback import ClosedPort, LoopbackServer
from support.metrics import scrape

TOKEN = {"choices": [{"text": " world", "delta": {"content": " world"}}]}
END = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def stream(handler, *events):
    """Sends each event in two pieces. A number is a pause."""
    handler.begin(200, Content_Type="text/event-stream", Connection="close")
    for event in events:
        if isinstance(event, float):
            time.sleep(event)
            continue
        data = f"data: {event if isinstance(event, str) else json.dumps(event)}\r\n\r\n".encode()
        handler.wfile.write(data[:9])
        handler.wfile.write(data[9:])


def answer_at_once(handler):
    stream(handler, TOKEN, END, "[DONE]")


@pytest.fixture
def bench(model, tmp_path):
    def run(url, *flags):
        """The result file, and what was printed."""
        saving = ["--save-result", "--save-detailed", "--result-dir", tmp_path, "--result-filename", "r.json"]
        finished = tenon("bench", "serve", "--base-url", url, "--tokenizer", model.folder, *saving, *flags)
        assert finished.returncode == 0, finished.stderr
        return json.loads((tmp_path / "r.json").read_text()), finished

    return run


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_serve_counts_what_the_server_counts(bench, server, backend):
    before = scrape(server)
    load = [
        "--num-prompts",
        30,
        "--random-input-len",
        20,
        "--random_output_len",
        10,
        "--random-range-ratio",
        0.5,
    ]
    report = [
        "--percentile-metrics",
        "ttft,tpot,itl,e2el",
        "--metric-percentiles",
        "25,99.9",
        "--metadata",
        "a=b",
    ]
    result, finished = bench(server.url, "--backend", backend, "--max-concurrency", 4, *load, *report)
    gained = scrape(server) - before

    assert (result["completed"], result["failed"], result["a"]) == (30, 0, "b")
    assert result["total_input_tokens"] == sum(result["input_lens"]) == gained["prompt_tokens_total"]
    assert result["total_output_tokens"] == sum(result["output_lens"]) == gained["generation_tokens_total"]
    assert set(result["output_lens"]) <= set(range(5, 16)) and len(set(result["output_lens"])) > 4
    assert result["output_throughput"] == pytest.approx(result["total_output_tokens"] / result["duration"])
    assert 1 <= result["max_concurrent_requests"] <= 4
    ttfts, latencies, lengths = (np.array(result[key]) for key in ["ttfts", "latencies", "output_lens"])
    times = {
        "ttft": ttfts,
        "e2el": latencies,
        "tpot": (latencies - ttfts) / (lengths - 1),
        "itl": np.concatenate(result["itls"]),
    }
    for name, values in times.items():
        figures = [
            result[f"{figure}_{name}_ms"] / 1000 for figure in ["mean", "std", "median", "p25", "p99.9"]
        ]
        assert figures == pytest.approx([values.mean(), values.std(), *np.percentile(values, [50, 25, 99.9])])
    assert f"{'P99.9 TTFT (ms):':<40} {result['p99.9_ttft_ms']:<10.2f}\n" in finished.stdout


def test_times_are_those_of_the_tokens(bench):
    opening = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
    closing = {"choices": [{"delta": {}, "finish_reason": "length"}]}
    with LoopbackServer(
        lambda h: stream(h, opening, 0.3, TOKEN, 0.1, TOKEN, 0.1, TOKEN, 0.4, closing, END)
    ) as mock:
        flags = ["--model", "m", "--backend", "openai-chat", "--num-prompts", 3, "--input-len", 8]
        result, _ = bench(mock.url, *flags, "--goodput", "ttft:250", "tpot:1000")
    assert 300 <= result["median_ttft_ms"] < 450 and 70 < result["median_tpot_ms"] < 200
    assert [len(gaps) for gaps in result["itls"]] == [2, 2, 2] and result["request_goodput"] == 0
    assert result["max_concurrent_requests"] == 3


def test_every_kind_of_failure_is_counted(bench):
    answers = [
        (answer_at_once, ""),
        (lambda h: stream(h, TOKEN, TOKEN, "[DONE]"), ""),
        (lambda h: h.reply(429, b'{"error": {"message": "slow down"}}'), "status 429: slow down"),
        (lambda h: stream(h, TOKEN), "stopped before the end"),
        (lambda h: stream(h, TOKEN, {"error": {"message": "on fire"}}, "[DONE]"), "on fire"),
        (lambda h: stream(h, {"choices": [{"text": "", "finish_reason": "abort"}]}, "[DONE]"), "gave up"),
        (lambda h: stream(h, "[DONE]"), "no output"),
        (lambda h: stream(h, TOKEN, "{oops"), "not valid JSON"),
        (lambda h: h.reply(200, b"<html>"), "no output"),
    ]
    with LoopbackServer(lambda h: answers[len(h.server.requests) - 1][0](h)) as mock:
        flags = ["--model", "m", "--num-prompts", len(answers), "--input-len", 8, "--max-concurrency", 1]
        result, finished = bench(mock.url, *flags, "--goodput", "e2el:60000")
    assert (result["completed"], result["failed"]) == (2, 7)
    assert result["request_goodput"] == result["request_throughput"] == 2 / result["duration"]
    assert (
        result["output_lens"][0] == 3 and result["output_lens"][1] >= 2 and not any(result["output_lens"][2:])
    )
    assert all(
        words in error and bool(words) == bool(error)
        for (_, words), error in zip(answers, result["errors"], strict=True)
    )
    assert "1 of 9 requests failed: status 429" in finished.stderr


def test_without_a_server(model):
    with ClosedPort() as closed:
        assert "no server answers" in failure_of(tenon("bench", "serve", "--port", closed.port))
        failed = tenon("bench", "serve", "--port", closed.port, "--model", model.folder, "--num-prompts", 2)
    assert "no request to" in failure_of(failed) and re.search(r"Failed requests: +2", failed.stdout)


@pytest.mark.parametrize(("burstiness", "spread"), [("inf", 0), (1, 1), (0.25, 2)])
def test_requests_arrive_at_the_rate(bench, burstiness, spread):
    with LoopbackServer(answer_at_once) as mock:
        flags = ["--model", "m", "--num-prompts", 200, "--input-len", 4, "--request-rate", 400]
        result, _ = bench(mock.url, *flags, "--burstiness", burstiness, "--max-concurrency", 4)
    due = np.array(result["start_times"]) - result["queue_times"]
    assert due[-1] == pytest.approx(0.5) and min(result["queue_times"]) >= 0
    assert np.diff(due).std() * 400 == pytest.approx(spread, rel=0.25, abs=1e-6)


def test_the_limit_on_concurrency_is_reached(bench):
    together = threading.Barrier(3, timeout=30)
    with LoopbackServer(lambda h: (together.wait(), answer_at_once(h))) as mock:
        result, _ = bench(
            mock.url, "--model", "m", "--num-prompts", 9, "--input-len", 4, "--max-concurrency", 3
        )
    assert (result["completed"], result["max_concurrent_requests"]) == (9, 3)


def sent_by(bench, *flags):
    with LoopbackServer(answer_at_once) as mock:
        bench(mock.url + "/v1/", "--model", "m", "--max-concurrency", 1, *flags)
    assert {request.path for request in mock.requests} == {"/v1/completions"}
    return [json.loads(request.body) for request in mock.requests], mock.requests[0].headers


def test_random_prompts_have_their_length_and_their_seed(bench, real_model):
    from tokenizers import Tokenizer

    flags = [
        "--tokenizer",
        real_model,
        "--num-prompts",
        5,
        "--num-warmups",
        2,
        "--input-len",
        200,
        "--random-prefix-len",
        9,
    ]
    fields = [
        "--top-k",
        5,
        "--temperature",
        0.5,
        "--extra-body",
        '{"ignore_eos": null}',
        "--header",
        "X-A=b=c",
    ]
    bodies, headers = sent_by(bench, *flags, *fields)
    tokenizer = Tokenizer.from_file(f"{real_model}/tokenizer.json")
    ids = [tuple(tokenizer.encode(body["prompt"]).ids) for body in bodies]
    assert {len(one) for one in ids} == {209} and len(set(ids)) == 7 and len({one[:9] for one in ids}) == 1
    assert (bodies[0]["top_k"], bodies[0]["temperature"], headers["X-A"]) == (5, 0.5, "b=c")
    assert "ignore_eos" not in bodies[0]
    assert sent_by(bench, *flags, *fields)[0] == bodies != sent_by(bench, *flags, *fields, "--seed", 1)[0]


def test_files_of_prompts(bench, server, tmp_path):
    def count(text):
        return server.post("/tokenize", prompt=text)["count"]

    path = tmp_path / "data"
    turns = [
        ["hello world the model", "def return class import def"],
        ["hello", "too short"],
        ["alone"],
        ["hello " * 1100, "too long a prompt"],
    ]
    path.write_text(json.dumps([{"conversations": [{"value": text} for text in one]} for one in turns]))
    bodies, _ = sent_by(bench, "--dataset-name", "sharegpt", "--dataset-path", path, "--num-prompts", 2)
    assert [(body["prompt"], body["max_tokens"]) for body in bodies] == [
        (turns[0][0], count(turns[0][1]))
    ] * 2

    path.write_bytes(
        b'\xef\xbb\xbf{"prompt": "a", "output_tokens": 5}\r\n{"prompt": "b", "output_tokens": 6}'
    )
    custom = ["--dataset-name", "custom", "--dataset-path", path, "--no-oversample", "--disable-shuffle"]
    bodies, _ = sent_by(bench, *custom, "--custom-output-len", -1, "--skip-tokenizer-init")
    assert [(body["prompt"], body["max_tokens"]) for body in bodies] == [("a", 5), ("b", 6)]
    assert sent_by(bench, *custom)[0][0]["prompt"] == "<s>user: a\n hello"
    path.write_text('{"prompt": "a"}\n{"text": "b"}\n')
    assert "line 2: prompt" in failure_of(
        tenon("bench", "serve", "--model", "m", "--skip-tokenizer-init", *custom)
    )


def test_throughput(model, tmp_path):
    load = ["--num-prompts", 20, "--input-len", 16, "--output-len", 8, "--n", 2, "--num-warmups", 1]
    printed = output_of(
        tenon(
            "bench", "throughput", "--model", model.folder, "-tp", 1, *load, "--output-json", tmp_path / "r"
        )
    )
    result = json.loads((tmp_path / "r").read_text())
    assert printed.endswith("Total num prompt tokens:  320\nTotal num output tokens:  320\n")
    assert (result["num_requests"], result["total_num_tokens"]) == (20, 640)
    assert result["tokens_per_second"] == pytest.approx(640 / result["elapsed_time"])
    assert "--max-model-len is 256" in failure_of(
        tenon("bench", "throughput", model.folder, "--num-prompts", 1), status=2
    )


def test_latency(endless_model, tmp_path):
    rounds = ["--num-iters", 4, "--num-iters-warmup", 1, "--output-len", 4, "--output-json", tmp_path / "r"]
    finished = tenon("bench", "latency", *endless_model, *rounds, "--hf-overrides.num_hidden_layers", 1)
    result = json.loads((tmp_path / "r").read_text())
    assert output_of(finished).startswith(f"Avg latency: {result['avg_latency']} seconds\n")
    assert len(result["latencies"]) == 4 and result["avg_latency"] == pytest.approx(
        np.mean(result["latencies"])
    )
    assert result["percentiles"]["90"] == pytest.approx(np.percentile(result["latencies"], 90))
    assert "--no-enable-prefix-caching" in finished.stderr and "num_hidden_layers" in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "serve, throughput or latency"),
        ("sweep serve", "serve, throughput or latency"),
        ("serve --dataset-name hf", "--dataset-name hf is not supported"),
        ("serve --dataset-name sharegpt", "needs --dataset-path"),
        ("serve --backend tgi", "--backend tgi is not supported"),
        ("serve --ramp-up-strategy linear", "--ramp-up-strategy is not supported"),
        ("serve --endpoint /v1/chat/completions", "does not suit --backend openai"),
        ("serve --request-rate 0", "--request-rate"),
        ("serve --max-concurrency 0", "--max-concurrency"),
        ("serve --goodput itl:5", "--goodput takes"),
        ("serve --percentile-metrics ttft,speed", "not 'speed'"),
        ("latency ./model --profile", "--profile is not supported"),
        ("latency ./model --output-json /absent/r.json", "cannot be written"),
        ("throughput ./model --hf-max-batch-size 4", "--hf-max-batch-size"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(arguments, words):
    assert words in failure_of(tenon("bench", *arguments.split()), status=2)

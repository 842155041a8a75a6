"""The benchmark must be fair to the peer, and must notice a server that does less than it was asked."""

import dataclasses
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bench import http_load, programs, tuning
from bench.peer import Settings, vector_features
from bench.programs import BenchError
from bench.report import Report, Row
from bench.workloads import WORKLOADS, Cost, Shape

WORK = {work.name: work for work in WORKLOADS}
SMOLLM2 = Shape(layers=30, width=576, mlp_width=1536, heads=9, kv_heads=3, head_size=64, vocabulary=49152)


def test_weight_count_is_the_published_one():
    norms = (2 * 30 + 1) * 576
    assert SMOLLM2.layer_weights + SMOLLM2.output_weights + norms == 134_515_008


def test_a_prompt_costs_the_same_arithmetic_whole_or_token_by_token():
    stepwise = sum(SMOLLM2.step_cost(1, past, 1).flops for past in range(50))
    assert SMOLLM2.step_cost(1, 0, 50).flops == stepwise - 49 * 2 * SMOLLM2.output_weights


def test_streams_share_the_weights_but_not_the_cache():
    weights, cached_token = 268_959_744, 23_040
    assert SMOLLM2.cost_per_token(WORK["depth"]).bytes == weights + cached_token * (4096 + 32.5)
    assert SMOLLM2.cost_per_token(WORK["batch"]).bytes == weights / 16 + cached_token * (32 + 32.5)


@pytest.mark.parametrize(
    ("log", "architecture"),
    [
        ("system_info: n_threads = 2 / 2 | CPU : SSE3 = 1 | LLAMAFILE = 1 |", "x86_64"),
        ("system_info: CPU : AVX = 1 | AVX2 = 0 | F16C = 1 | FMA = 1 |", "x86_64"),
        ("system_info: CPU : AVX2 = 1 | F16C = 1 | FMA = 1 |", "aarch64"),
        ("", "x86_64"),
    ],
)
def test_a_peer_without_vector_instructions_is_refused(log, architecture):
    with pytest.raises(BenchError, match="AVX2|NEON"):
        vector_features(log, architecture)


def test_a_peer_with_vector_instructions_is_accepted():
    assert vector_features("system_info: CPU : NEON = 1 | ARM_FMA = 1 |", "aarch64") == ["NEON", "ARM_FMA"]


def test_tuning_finds_the_best_settings_once_for_each_machine(tmp_path):
    best = Settings(weights="bf16", flash_attention="off", ubatch=128, unified_kv=True)
    runs = []

    def measure(work, settings):
        runs.append(work)
        return sum(a == b for a, b in zip(*map(dataclasses.astuple, (settings, best)), strict=True))

    def runs_to_tune(machine, retune=False):
        runs.clear()
        assert tuning.best_settings(WORK["http"], measure, tmp_path / "tuning.json", machine, retune) == best
        return len(runs)

    assert runs_to_tune("one") > 0
    assert runs[-1] == WORK["http"]
    assert runs_to_tune("one") == 0
    assert runs_to_tune("one", retune=True) > 0
    assert runs_to_tune("other") > 0


def test_report_pairs_runs_and_flags_a_missed_target():
    row = Row(WORK["decode"], Cost(2, 5), Settings(), tenon=[110, 50, 300], peer=[100, 50, 200])
    report = Report("a machine", 2, "a model", "a peer", False, Cost(1000, 1000), [row], [0.5])
    line = (
        "| Decode, 1 stream | 110.0 | 100.0 | 1.10 | 1.00 to 1.50 | 1.2, **missed** | 22%, 20% | 55%, 50% |"
    )
    assert line in report.to_markdown()
    assert not report.meets_targets
    assert json.loads(report.to_json())["rows"][0]["ratio"] == 1.1


@pytest.mark.parametrize("output", ["", "{", '{"speed": 0}', '{"speed": NaN}', '{"other": 1}'])
def test_a_run_without_a_figure_is_an_error(output):
    with pytest.raises(BenchError, match="no positive speed"):
        programs.run_for_figure(["echo", output], "speed")


def test_a_server_that_dies_is_reported_with_its_log():
    with (
        pytest.raises(BenchError, match=r"exited with 1\nout of luck"),
        programs.serving([sys.executable, "-c", "raise SystemExit('out of luck')"]),
    ):
        pass


def test_no_two_prompts_share_a_prefix():
    prompts = http_load.make_prompts(65, 128, vocabulary=100, seed=1)
    assert len({prompt[0] for prompt in prompts}) == 65
    assert {len(prompt) for prompt in prompts} == {128}


class Completions(BaseHTTPRequestHandler):
    """The model's name says what goes wrong."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        fault = request["model"]
        if fault == "silent":
            self.rfile.read()
            return
        usage = {
            "prompt_tokens": len(request["prompt"]),
            "completion_tokens": request["max_tokens"] - (fault == "short"),
            "prompt_tokens_details": {"cached_tokens": 2 * (fault == "cached")},
        }
        self.send_response(503 if fault == "refused" else 200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n".encode())
        self.wfile.write(b"" if fault == "cut" else b"data: [DONE]\n\n")


@pytest.fixture(scope="module")
def port():
    with ThreadingHTTPServer((programs.LOOPBACK, 0), Completions) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_address[1]
        server.shutdown()


def test_complete_replies_are_timed(port):
    assert http_load.complete(programs.Server(port, "sound", Path()), [[1, 2], [3, 4, 5]], 8) > 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [("short", "8 out"), ("cached", "cache"), ("refused", "503"), ("cut", "finish"), ("silent", "within")],
)
def test_a_server_that_does_less_gets_no_figure(port, fault, message):
    with pytest.raises(BenchError, match=message):
        http_load.complete(
            programs.Server(port, fault, Path()), [[1, 2]], 8, 0.1 if fault == "silent" else 60
        )

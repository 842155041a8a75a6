"""The benchmark must be fair to the peer, and must notice a server that does less than it was asked."""

import contextlib
import dataclasses
import json
import math
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.etree import ElementTree

import gguf
import pytest
import torch
import transformers

from bench import cache, http_load, large_model, perplexity, plot, programs, speculation, tuning
from bench.peer import Settings, vector_features
from bench.programs import BenchError
from bench.report import Report, Row, Size, Speculation, Wait
from bench.workloads import PLAIN, WORKLOADS, Cost, Shape, Subject

WORK = {work.name: work for work in WORKLOADS}
STALL_S = 0.1
SMOLLM2 = Shape(layers=30, width=576, mlp_width=1536, heads=9, kv_heads=3, head_size=64, vocabulary=49152)


def test_weight_count_is_the_published_one():
    norms = (2 * 30 + 1) * 576
    assert SMOLLM2.layer_weights() + SMOLLM2.output_weights + norms == 134_515_008


def test_a_step_reads_only_the_experts_that_its_tokens_use():
    granite = Shape(24, 1024, 512, 16, 8, 64, vocabulary=49155, experts=32, active_experts=8)
    norms, expert = (2 * 24 + 1) * 1024, 24 * 3 * 1024 * 512
    every = granite.layer_weights(512)
    assert every + granite.output_weights + norms == 1_334_628_352
    assert [every - granite.layer_weights(tokens) for tokens in (1, 2)] == [24 * expert, 18 * expert]
    one, two = (granite.step_cost(streams, 0, 1) for streams in (1, 2))
    assert two.flops == 2 * one.flops
    assert two.bytes - one.bytes == 2 * (6 * expert + 2 * 24 * 8 * 64)


def test_a_prompt_costs_the_same_arithmetic_whole_or_token_by_token():
    stepwise = sum(SMOLLM2.step_cost(1, past, 1).flops for past in range(50))
    assert SMOLLM2.step_cost(1, 0, 50).flops == stepwise - 49 * 2 * SMOLLM2.output_weights


def test_streams_share_the_weights_but_not_the_cache():
    weights, cached_token = 268_959_744, 23_040
    assert SMOLLM2.cost_per_token(WORK["depth"]).bytes == weights + cached_token * (4096 + 32.5)
    assert SMOLLM2.cost_per_token(WORK["batch"]).bytes == weights / 16 + cached_token * (32 + 32.5)


def test_quantized_weights_shrink_the_traffic_but_not_the_cache():
    cost = SMOLLM2.cost_per_token(WORK["depth"], bytes_per_weight=0.5)
    assert cost.bytes == 268_959_744 / 4 + 23_040 * (4096 + 32.5)


def test_a_shared_prefix_is_computed_once():
    shared = WORK["shared"]
    apart = dataclasses.replace(shared, shared=0, prompt=1032)
    saved = (SMOLLM2.cost_per_token(apart).flops - SMOLLM2.cost_per_token(shared).flops) * 16 * 32
    assert saved == pytest.approx(15 * SMOLLM2.step_cost(1, 0, 1000).flops, rel=1e-3)


def test_the_large_shape_has_the_published_weight_count():
    sizes = large_model.tensor_sizes(large_model.find(Subject.LARGE, tiny=False).shape)
    assert sum(math.prod(size) for _, size in sizes) == 1_235_814_400


def test_the_recurrent_shape_has_the_weights_that_transformers_gives_it():
    model = large_model.find(Subject.RECURRENT, tiny=False)
    with torch.device("meta"):
        theirs = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(model.folder)
        )
    assert (
        sum(math.prod(size) for _, size in large_model.tensor_sizes(model.shape)) == theirs.num_parameters()
    )
    matrices = sum(tensor.numel() for tensor in theirs.parameters() if tensor.dim() == 2)
    assert model.shape.layer_weights() + model.shape.output_weights == matrices


@pytest.mark.parametrize("weight_type", ["f16", "bf16"])
def test_random_weights_read_back_at_their_scale(tmp_path, weight_type):
    shape = Shape(layers=1, width=64, mlp_width=256, heads=2, kv_heads=1, head_size=32, vocabulary=100)
    large_model.write_gguf(shape, weight_type, tmp_path / "model.gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    down = tensors["blk.0.ffn_down.weight"]
    weights = gguf.dequantize(down.data, down.tensor_type)
    assert (down.tensor_type.name.lower(), weights.shape) == (weight_type, (64, 256))
    assert weights.std() == pytest.approx(1 / 16, rel=0.05)


def test_an_interrupted_file_is_not_kept(tmp_path):
    with pytest.raises(KeyboardInterrupt), cache.making(tmp_path / "model") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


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


class Peaked:
    """A peer that is the faster, the more of its settings are the best ones."""

    def __init__(self, best):
        self.best = best
        self.runs = []

    def __call__(self, work, settings):
        self.runs.append((work, settings))
        return sum(a == b for a, b in zip(*map(dataclasses.astuple, (settings, self.best)), strict=True))


def test_tuning_finds_the_best_settings_once_for_each_machine(tmp_path):
    peer = Peaked(Settings(weights="bf16", flash_attention="off", ubatch=128, unified_kv=True))

    def runs_to_tune(machine, retune=False):
        peer.runs.clear()
        tuner = tuning.Tuner(peer, tmp_path / "tuning.json", machine, retune)
        assert tuner.best_settings(WORK["http"], PLAIN) == (peer.best, False)
        return len(peer.runs)

    assert runs_to_tune("one") > 0
    assert peer.runs[-1][0] == WORK["http"]
    assert runs_to_tune("one") == 0
    assert runs_to_tune("one", retune=True) > 0
    assert runs_to_tune("other") > 0


def test_one_disturbed_run_does_not_hide_the_best_settings(tmp_path):
    peer = Peaked(Settings(kv_type="bf16", load_mode="none"))

    def disturbed(work, settings):
        is_first = (work, settings) not in peer.runs
        speed = peer(work, settings)
        return speed / 2 if is_first and settings.kv_type == "bf16" else speed

    tuner = tuning.Tuner(disturbed, tmp_path / "tuning.json", "")
    assert tuner.best_settings(WORK["decode"], PLAIN)[0] == peer.best


def test_a_machine_that_speeds_up_does_not_hide_that_the_defaults_are_best():
    runs = []

    def warming(_work, settings):
        runs.append(settings)
        return 1.05 ** len(runs) * (1.15 if settings == Settings() else 1)

    assert tuning.search(WORK["decode"], PLAIN, Settings(), warming) == Settings()


def test_the_defaults_join_the_final_though_no_knob_leads_to_them():
    def steady(_work, settings):
        return 2 if settings == Settings() else 1

    assert tuning.search(WORK["decode"], PLAIN, Settings(ubatch=128), steady) == Settings()


def test_a_slow_spell_in_its_trial_does_not_hide_that_the_start_is_best():
    start = Settings(weights="Q4_0", flash_attention="off")
    runs = []

    def disturbed(work, settings):
        runs.append(settings)
        return 1 if len(runs) <= tuning.MOST_RUNS else 3 if settings == start else 2

    assert tuning.search(WORK["depth"], "int4", start, disturbed) == start


def test_the_peer_may_choose_how_to_cache_a_shared_prefix(tmp_path):
    peer = Peaked(Settings(slots=4, cache_ram=1024))
    assert (
        tuning.Tuner(peer, tmp_path / "tuning.json", "").best_settings(WORK["shared"], PLAIN)[0] == peer.best
    )
    assert {work for work, _ in peer.runs} == {WORK["shared"]}


def test_a_quantized_search_starts_from_the_16_bit_winner_or_borrows_it(tmp_path):
    peer = Peaked(Settings(weights="bf16", kv_type="bf16", repack=False))
    tuner = tuning.Tuner(peer, tmp_path / "tuning.json", "")
    borrower = dataclasses.replace(tuner, borrow=True)
    start = Settings(weights="Q4_0", kv_type="bf16")
    assert borrower.best_settings(WORK["decode"], "int4") == (start, True)
    assert {settings.weights for _, settings in peer.runs} == {"f16", "bf16"}

    peer.runs.clear()
    tuned = dataclasses.replace(start, repack=False), False
    assert tuner.best_settings(WORK["decode"], "int4") == tuned
    assert peer.runs[0][1] == start
    assert {settings.weights for _, settings in peer.runs} == {"Q4_0"}
    assert borrower.best_settings(WORK["decode"], "int4") == tuned


def report_of(**results):
    return Report("a machine", 2, "a model", False, Cost(1000, 1000), "a peer", **results)


def decode_row(weight_type=PLAIN, tenon=(110, 50, 300), **fields):
    fields |= {
        "work": WORK["decode"],
        "costs_per_token": [Cost(2, 5), Cost(2, 4)],
        "peer_settings": Settings(),
    }
    return Row(target=1.2, weight_type=weight_type, tenon=list(tenon), peer=[100, 50, 200], **fields)


def test_report_pairs_runs_and_flags_a_missed_target():
    report = report_of(rows=[decode_row()])
    line = (
        "| Decode, 1 stream | 110.0 | 100.0 | 1.10 | 1.00 to 1.50 | 1.2, **missed** | 22%, 20% | 55%, 40% |"
    )
    assert line in report.to_markdown()
    assert not report.meets_targets
    assert json.loads(report.to_json())["rows"][0]["ratio"] == 1.1


@pytest.mark.parametrize("borrowed", [False, True])
def test_report_says_when_the_peer_was_not_tuned(borrowed):
    report = report_of(rows=[decode_row("int4", borrowed_settings=borrowed)])
    assert ("not tuned" in report.to_markdown()) == borrowed


@pytest.mark.parametrize(
    ("results", "met"),
    [
        ({"sizes": [Size("a model", "int4", 0.65, 0.6)]}, True),
        ({"sizes": [Size("a model", "int4", 0.67, 0.6)]}, False),
        ({"waits": {"launch": Wait("Launch", False, [0.5, 0.5, 2])}}, True),
        ({"waits": {"stall": Wait("Stall", True, [0.5, 0.5, 2])}}, False),
        ({"speculation": [Speculation(title="Copying", target=1.5, tenon=[160], peer=[100])]}, True),
        ({"speculation": [Speculation(title="Copying", target=1.5, tenon=[140], peer=[100])]}, False),
    ],
)
def test_every_kind_of_result_counts(results, met):
    report = report_of(**results)
    assert report.meets_targets == met
    assert (", met" if met else "**missed**") in report.to_markdown()


def test_bars_are_as_long_as_the_latest_ratios():
    first = report_of(rows=[decode_row(), decode_row("int4")])
    second = report_of(rows=[decode_row("int4", tenon=(220, 110, 440))])
    svg = ElementTree.fromstring(plot.draw([first.to_json(), second.to_json()]))
    widths = {mark.get("fill"): float(mark.get("width", 0)) for mark in svg}
    assert widths[plot.COLOURS["int4"]] == pytest.approx(2 * widths[plot.COLOURS[PLAIN]], rel=1e-3)


def test_perplexity_judges_each_engine_against_itself():
    perplexities = {"16-bit": 10, "int8": 10.2, "int4": 12, "float32": 5, "Q4_0": 6.5}
    results = {name: [-math.log(value) + 1, -math.log(value) - 1] for name, value in perplexities.items()}
    table = perplexity.to_markdown(results)
    assert "| Tenon | int8 | 10.200 | +2.00% | 0.0198 | under 1%, **missed** |" in table
    assert "| Tenon | int4 | 12.000 | +20.00% | 0.1823 | at most Q4_0's, met |" in table


def test_only_new_windows_are_scored(tmp_path):
    scored = []

    def score(windows):
        scored.extend(windows)
        return [-token for window in windows for token in window[1:]]

    file, first, second = tmp_path / "scores.json", [1, 2, 3], [4, 5, 6]
    assert perplexity.remembered(file, [first], score, again=False) == [-2, -3]
    assert perplexity.remembered(file, [first, second], score, again=False) == [-2, -3, -5, -6]
    assert perplexity.remembered(file, [first], score, again=True) == [-2, -3]
    assert scored == [first, second, first]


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
        if "messages" in request:
            ids = [1, 2, 3, 4, 5, 6 + (fault == "different")]
            self.start(200)
            self.wfile.write(
                json.dumps({"prompt_token_ids": ids[:5], "choices": [{"token_ids": ids}]}).encode()
            )
            return
        if request["max_tokens"] == http_load.LONG_STREAM:
            self.run_stream(ends_early=fault == "short")
            return
        if fault == "stalling":
            self.server.prompt_arrived.set()
        usage = {
            "prompt_tokens": len(request["prompt"]),
            "completion_tokens": request["max_tokens"] - (fault == "short"),
            "prompt_tokens_details": {"cached_tokens": 2 * (fault == "cached")},
        }
        self.start(503 if fault == "refused" else 200)
        self.wfile.write(f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n".encode())
        self.wfile.write(b"" if fault == "cut" else b"data: [DONE]\n\n")

    def start(self, status):
        self.send_response(status)
        self.end_headers()

    def run_stream(self, ends_early):
        self.start(200)
        self.wfile.write(b"data: {}\n\n" * 8)
        if ends_early or not self.server.prompt_arrived.wait(60):
            return
        time.sleep(STALL_S)
        with contextlib.suppress(OSError):
            for _ in range(http_load.LONG_STREAM):
                self.wfile.write(b"data: {}\n\n")
                time.sleep(0.01)


@pytest.fixture(scope="module")
def port():
    with ThreadingHTTPServer((programs.LOOPBACK, 0), Completions) as server:
        server.prompt_arrived = threading.Event()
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


def test_a_shared_prefix_may_not_be_cached_beforehand(port):
    with pytest.raises(BenchError, match="cache"):
        http_load.complete(programs.Server(port, "cached", Path()), [[1, 2, 3], [1, 2, 4]], 8, shared=2)


def test_a_stalled_stream_is_noticed(port):
    assert http_load.longest_wait(programs.Server(port, "stalling", Path()), 32, 100) >= STALL_S


def test_a_stream_that_ends_before_the_prompt_gets_no_figure(port):
    with pytest.raises(BenchError, match="ended before"):
        http_load.longest_wait(programs.Server(port, "short", Path()), 32, 100)


def test_speculation_must_not_change_the_output(port):
    task, result = speculation.Task("A task", "Hello", 6, 1.5), Speculation(title="A task", target=1.5)
    sound, different = (programs.Server(port, fault, Path()) for fault in ("sound", "different"))
    speculation.compare(task, result, sound, sound, drafting_first=True)
    assert (result.tokens, result.repeated_share, len(result.ratios)) == (6, 1 / 6, 1)
    with pytest.raises(BenchError, match="changed the output"):
        speculation.compare(task, result, different, sound, drafting_first=False)

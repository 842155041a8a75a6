"""guidellm benchmarks Tenon, and counts what Tenon's metrics count."""

import json

import pytest
from support.command import output_of, tenon
from support.metrics import scrape
from support.server import serve

pytestmark = pytest.mark.slow

REQUESTS, OUTPUT_TOKENS = 6, 8


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions"])
def test_short_benchmark_has_no_failed_request(run_client, real_server, tmp_path, route):
    options = {
        "--backend": f"kind=openai_http,target={real_server.url},request_format={route}",
        "--profile": "kind=concurrent,streams=3",
        "--constraint": f"kind=max_requests,count={REQUESTS}",
        "--data": f"kind=synthetic_text,prompt_tokens=24,output_tokens={OUTPUT_TOKENS}",
        "--output": f"kind=json,path={tmp_path / 'report.json'}",
    }
    before = scrape(real_server)
    run_client("guidellm", "run", *(word for pair in options.items() for word in pair), cwd=tmp_path)
    gained = scrape(real_server) - before

    (benchmark,) = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    metrics = benchmark["metrics"]
    totals = metrics["request_totals"]
    assert (totals["successful"], totals["errored"]) == (REQUESTS, 0)
    assert metrics["time_to_first_token_ms"]["successful"]["min"] > 0
    output, prompt = (metrics[f"{part}_token_count"]["successful"] for part in ["output", "prompt"])
    assert output["total_sum"] == gained["generation_tokens_total"] == REQUESTS * OUTPUT_TOKENS
    assert prompt["total_sum"] == gained["prompt_tokens_total"]


@pytest.fixture
def lone_server(real_model):
    """It leaves a core to the client, whose own work would otherwise slow what it measures."""
    with serve(real_model, "--max-model-len", 512, "--threads", 1, "--no-enable-prefix-caching") as running:
        yield running


def test_tenon_bench_serve_agrees_with_it(run_client, lone_server, tmp_path):
    """Needs a quiet machine."""
    requests, prompt, output, streams = 32, 128, 64, 8
    load = [
        "--num-prompts",
        requests,
        "--input-len",
        prompt,
        "--output-len",
        output,
        "--max-concurrency",
        streams,
    ]
    # The first load on a server is slower.
    output_of(tenon("bench", "serve", "--base-url", lone_server.url, *load))
    options = {
        "--backend": f"kind=openai_http,target={lone_server.url},request_format=/v1/completions",
        "--profile": f"kind=concurrent,streams={streams}",
        "--constraint": f"kind=max_requests,count={requests}",
        "--data": f"kind=synthetic_text,prompt_tokens={prompt},output_tokens={output}",
        "--output": f"kind=json,path={tmp_path / 'report.json'}",
    }
    run_client("guidellm", "run", *(word for pair in options.items() for word in pair), cwd=tmp_path)
    theirs = json.loads((tmp_path / "report.json").read_text())["benchmarks"][0]["metrics"]
    saving = ["--percentile-metrics", "e2el", "--save-result", "--result-filename", tmp_path / "r"]
    output_of(tenon("bench", "serve", "--base-url", lone_server.url, "--temperature", 0, *load, *saving))
    ours = json.loads((tmp_path / "r").read_text())

    # How the time divides around the first token depends on which prompts share a step, so it varies by run.
    for our_name, their_name, scale in [
        ("mean_e2el_ms", "request_latency", 1000),
        ("output_throughput", "output_tokens_per_second", 1),
    ]:
        assert ours[our_name] == pytest.approx(theirs[their_name]["successful"]["mean"] * scale, rel=0.05)

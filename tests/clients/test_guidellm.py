"""guidellm benchmarks Tenon, and counts what Tenon's metrics count."""

import json

import pytest
from support.metrics import scrape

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

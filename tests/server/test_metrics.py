"""/metrics and the periodic log line, against the usage of the requests that were sent."""

import json
import re
import time

import pytest
from support import speech
from support.metrics import families, scrape, wait_for
from support.server import TIMEOUT, serve

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
ODD_NAME = 'a "model"\\,le='
PHASES = [f"request_{phase}_time_seconds" for phase in ["queue", "prefill", "decode", "inference"]]
KINDS = {
    "gauge": "num_requests_running num_requests_waiting kv_cache_usage_perc gpu_cache_usage_perc "
    "cache_config_info",
    "counter": "prompt_tokens generation_tokens request_success num_preemptions prefix_cache_queries "
    "prefix_cache_hits gpu_prefix_cache_queries gpu_prefix_cache_hits spec_decode_num_drafts "
    "spec_decode_num_draft_tokens spec_decode_num_accepted_tokens spec_decode_num_accepted_tokens_per_pos",
    "histogram": "time_to_first_token_seconds inter_token_latency_seconds time_per_output_token_seconds "
    "request_time_per_output_token_seconds e2e_request_latency_seconds request_prompt_tokens "
    "request_generation_tokens request_max_num_generation_tokens request_params_n request_params_max_tokens "
    "iteration_tokens_total " + " ".join(PHASES),
}


@pytest.fixture(scope="module")
def metered(model):
    flags = ["--served-model-name", ODD_NAME, "--enable-prompt-tokens-details", "--threads", 1]
    with serve(model.folder, *flags) as running:
        yield running


def assert_has(values, **expected):
    assert {name: values[name] for name in expected} == expected


def test_names_kinds_and_labels_are_vllms(metered):
    found = families(metered)
    expected = {f"vllm:{name}": kind for kind, names in KINDS.items() for name in names.split()}
    assert {name: family.type for name, family in found.items() if name.startswith("vllm:")} == expected
    for family in found.values():
        assert family.samples
        for sample in family.samples:
            assert (sample.labels["model_name"], sample.labels["engine"]) == (ODD_NAME, "0")

    load = metered.get("/load")
    (cache,) = found["vllm:cache_config_info"].samples
    assert_has(cache.labels, block_size="16", num_gpu_blocks=str(load["blocks_total"]))
    (build,) = found["tenon:build_info"].samples
    assert build.labels["version"] == metered.get("/version")["version"]
    assert_has(scrape(metered), **{"tenon:engine_healthy": 1, "tenon:host_pool_size_bytes": 256 << 20})


@pytest.mark.parametrize(
    "name, bounds",
    [
        ("request_prompt_tokens", "1 2 5 10 20 50 100 200"),
        ("iteration_tokens_total", "1 8 16 32 64 128 256 512 1024 2048 4096 8192 16384"),
        (PHASES[0], ".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680"),
        ("inter_token_latency_seconds", ".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80"),
        (
            "time_to_first_token_seconds",
            ".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560",
        ),
    ],
)
def test_bucket_bounds_are_spelt_as_python_spells_them(metered, name, bounds):
    samples = families(metered)[f"vllm:{name}"].samples
    spelt = [sample.labels["le"] for sample in samples if "le" in sample.labels]
    assert spelt == [*(str(float(bound)) for bound in bounds.split()), "+Inf"]


def test_counts_agree_with_usage(metered):
    before = scrape(metered)
    long = list(range(300, 350))
    chat = {"messages": [{"role": "user", "content": "a"}], "temperature": 0}
    replies = [
        metered.complete("hello", temperature=0),
        metered.complete("hello", temperature=0, stop="the"),
        metered.complete(long, max_tokens=7, ignore_eos=True),
        metered.complete(long, max_tokens=3, ignore_eos=True),
        metered.complete([[5, 6], [7, 8, 9]], max_tokens=1, ignore_eos=True),
        metered.complete("hello world", max_tokens=0, echo=True),
        metered.post(CHAT, **chat),
    ]
    *chunks, last = metered.stream(CHAT, **chat, stream_options={"include_usage": True})
    replies.append({"choices": chunks[-1]["choices"], "usage": last["usage"]})
    assert metered.http.post(COMPLETIONS, json={"prompt": "a", "top_p": 7}).status_code == 400
    gained = scrape(metered) - before

    usages = [reply["usage"] for reply in replies]
    prompt, output = (sum(usage[key] for usage in usages) for key in ["prompt_tokens", "completion_tokens"])
    cached = sum((usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0) for usage in usages)
    reasons = [choice["finish_reason"] for reply in replies for choice in reply["choices"]]
    later_tokens = output - (len(reasons) - 1)  # The scored prompt has no first token.
    assert cached == 48 and reasons.count("stop") == 4
    assert_has(
        gained,
        prompt_tokens_total=prompt,
        request_prompt_tokens_sum=prompt,
        generation_tokens_total=output,
        request_generation_tokens_sum=output,
        prefix_cache_queries_total=prompt,
        prefix_cache_hits_total=cached,
        gpu_prefix_cache_hits_total=cached,
        inter_token_latency_seconds_count=later_tokens,
        time_per_output_token_seconds_count=later_tokens,
        iteration_tokens_total_sum=prompt - cached + later_tokens,
        **{reason: reasons.count(reason) for reason in ["stop", "length", "abort", "error"]},
    )
    for name in [*PHASES, "time_to_first_token_seconds", "e2e_request_latency_seconds"]:
        assert gained[f"{name}_count"] == len(reasons)
    queue, prefill, decode, inference = (gained[f"{name}_sum"] for name in PHASES)
    assert min(queue, prefill, decode) > 0 and prefill + decode == pytest.approx(inference)
    assert decode == pytest.approx(gained["inter_token_latency_seconds_sum"])
    first = gained["time_to_first_token_seconds_sum"]
    assert queue + prefill < first
    assert first + decode == pytest.approx(gained["e2e_request_latency_seconds_sum"])


def test_each_choice_counts_as_a_request(metered):
    before = scrape(metered)
    metered.complete([5, 6, 7], n=4, max_tokens=5, ignore_eos=True)
    assert_has(
        scrape(metered) - before,
        length=4,
        prompt_tokens_total=12,
        generation_tokens_total=20,
        request_params_max_tokens_sum=20,
        request_params_n_count=1,
        request_params_n_sum=4,
        request_max_num_generation_tokens_sum=5,
    )


def test_gauges_follow_the_engine_and_clients_that_leave_count_as_aborted(endless_model):
    with serve(*endless_model, "--max-num-seqs", 2, "--no-enable-prefix-caching") as server:
        with server.request(prompt=[5, 6], n=3, max_tokens=100_000):
            busy = wait_for(server, "time_to_first_token_seconds_count", 2)
        assert_has(busy, num_requests_running=2, num_requests_waiting=1)
        assert 0 < busy["kv_cache_usage_perc"] == busy["gpu_cache_usage_perc"] < 1
        assert busy["tenon:host_pool_used_bytes"] > 0

        wait_for(server, "abort", 3)
        idle = scrape(server)
        assert_has(idle, abort=3, length=0, num_requests_running=0, num_requests_waiting=0)
        assert_has(idle, kv_cache_usage_perc=0, e2e_request_latency_seconds_count=3)
        assert idle["prefix_cache_queries_total"] == 0
        assert idle["request_generation_tokens_sum"] == idle["generation_tokens_total"] > 0


def test_preempted_sequences_count_their_tokens_once(endless_model):
    with serve(*endless_model, "--num-gpu-blocks-override", 8, "--max-model-len", 128) as server:
        server.complete([[token] * 10 for token in range(5, 9)], max_tokens=100)
        values = scrape(server)
        assert values["num_preemptions_total"] == server.get("/load")["preemptions"] > 0
        assert_has(values, prompt_tokens_total=40, generation_tokens_total=400, prefix_cache_hits_total=0)


def test_transcription_counts_what_it_writes_and_not_its_language_detection(tmp_path):
    with serve(speech.write_small_whisper(tmp_path), "--load-format", "dummy", "--threads", 1) as server:
        clip = speech.encode(speech.noise(1.5))
        response = speech.post(server, clip, stream=True, stream_include_usage=True)
        usage = json.loads(response.text.split("data: ")[-2])["usage"]
        values = scrape(server)
    assert_has(
        values, prompt_tokens_total=usage["prompt_tokens"], generation_tokens_total=usage["completion_tokens"]
    )
    assert values["stop"] + values["length"] == values["tenon:encoded_pieces_total"] == 1
    assert values["tenon:media_cache_size_pieces"] > values["tenon:media_cache_held_pieces"] == 0


def stats_lines(server):
    lines = re.findall(r" info Engine (prompt_tokens_per_second=.*)", server.log)
    return [{key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", line)} for line in lines]


def test_periodic_line_reports_work_and_is_quiet_when_idle(endless_model):
    with serve(*endless_model, env={"VLLM_LOG_STATS_INTERVAL": "0.02"}) as server:
        time.sleep(0.2)
        assert not stats_lines(server)
        server.complete(list(range(40)), max_tokens=1)
        with server.request(prompt=list(range(40)), max_tokens=100_000):
            deadline = time.monotonic() + TIMEOUT
            while not any(
                line["running"] == 1
                and line["generation_tokens_per_second"] > line["prompt_tokens_per_second"] == 0
                for line in stats_lines(server)
            ):
                assert time.monotonic() < deadline, server.log
                time.sleep(0.02)
    # The second prompt finds 32 of its 40 tokens, in the first one's interval or in a later one.
    assert max(line.get("prefix_cache_hit_rate", 0) for line in stats_lines(server)) in (0.4, 0.8)


def test_periodic_line_can_be_turned_off(endless_model):
    with serve(*endless_model, "--disable-log-stats", env={"VLLM_LOG_STATS_INTERVAL": "0.02"}) as server:
        server.complete([5])
        time.sleep(0.2)
    assert not stats_lines(server)

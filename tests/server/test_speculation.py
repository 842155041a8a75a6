"""--speculative-config changes how many steps a reply takes, and nothing in it."""

import json

import pytest
from support import bigram
from support.command import failure_of, tenon
from support.hub import MockHub
from support.metrics import families, scrape
from support.package import files_in
from support.paths import ROOT
from support.plans import PARTS, check_advice, plan, text_of
from support.server import serve

# After "hello" the model says this, so the prompt holds what is to come.
ECHO = "hello world the model token hello"
LOOP = {"logit_bias": {"300": 100, "301": 99}, "max_tokens": 60, "seed": 3}
REQUESTS = [
    {"temperature": 0},
    {"temperature": 0, "stop": ["model"], "logprobs": 3, "echo": True},
    {"temperature": 0, "min_tokens": 9, "max_tokens": 30},
    {"temperature": 0, "max_tokens": 3},
    {"temperature": 0, "ignore_eos": True, "max_tokens": None},
    {"temperature": 1, "ignore_eos": True, "max_tokens": 80, "seed": 1, "n": 3, "logprobs": 2},
    LOOP | {"temperature": 0.7, "frequency_penalty": 0.05, "repetition_penalty": 1.01},
    {
        "temperature": 0.8,
        "seed": 5,
        "max_tokens": 60,
        "structured_outputs": {"regex": "( the model( a)?){9}"},
    },
]


def replies(server):
    whole = [server.complete(ECHO, return_token_ids=True, **fields) for fields in REQUESTS]
    chunks = server.stream("/v1/completions", prompt=ECHO, **LOOP)
    streamed = "".join(chunk["choices"][0]["text"] for chunk in chunks)
    return [(reply["choices"], reply["usage"]) for reply in whole], streamed


def draft_of(model, **keys):
    return json.dumps({"model": str(model), "quantization": "int8"} | keys)


def write_config(folder, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(bigram.config(**changes)))
    return folder


@pytest.fixture(scope="module")
def plain(model):
    with serve(model.folder, "--threads", 1, "-sc", "{}") as running:
        yield running


def test_ngrams_are_the_default_on_cpus_alone(model, server, plain):
    assert replies(server) == replies(plain)
    assert scrape(server)["spec_decode_num_accepted_tokens_total"] > 0
    assert plan(model.folder)["speculation"]["method"] == "ngram"
    for flags in (["-sc", "None"], ["--gpu", "H100"], ["--runner", "pooling"]):
        assert plan(model.folder, *flags)["speculation"] is None


def test_default_drafts_give_way_to_a_recurrent_state():
    def method(cache_bytes):
        found = plan(ROOT / "examples/qwen3.5-0.8b", *flags, "--kv-cache-memory-bytes", cache_bytes)
        assert found["fits"]
        return found["speculation"] and found["speculation"]["method"]

    flags = ["--max-model-len", 16, "--language-model-only"]
    least = plan(ROOT / "examples/qwen3.5-0.8b", *flags, "-sc", "{}", "--num-gpu-blocks-override", 1)
    cache_bytes = least["ranks"][0]["kv_cache_bytes"]
    assert (method(cache_bytes), method(2 * cache_bytes)) == (None, "ngram")


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
def test_replies_are_the_same_and_draft_tokens_are_counted(model, plain, method):
    config = '{"method": "ngram"}' if method == "ngram" else draft_of(model.folder)
    with serve(model.folder, "--threads", 1, "-sc", config, "-sc.num_speculative_tokens", 3) as guessing:
        assert replies(guessing) == replies(plain)
        counts = scrape(guessing)
        by_place = families(guessing)["vllm:spec_decode_num_accepted_tokens_per_pos"].samples
    drafts, guessed, accepted = (
        counts[f"spec_decode_num_{name}_total"] for name in ["drafts", "draft_tokens", "accepted_tokens"]
    )
    assert 50 < accepted < guessed <= 3 * drafts
    assert [sample.labels["position"] for sample in by_place] == ["0", "1", "2"]
    assert sum(sample.value for sample in by_place) == accepted
    assert counts["iteration_tokens_total_count"] < counts["generation_tokens_total"] - 50
    assert not any("spec_decode" in name for name in families(plain))


def test_a_draft_on_the_hub_is_downloaded_only_once_it_is_known_to_suit(model, tmp_path):
    files = files_in(model.folder)
    other = json.dumps(bigram.config(vocab_size=model.vocab_size + 1)).encode()
    with MockHub() as hub:
        hub.publish("acme/draft", files)
        hub.publish("acme/other", files | {"config.json": other})
        env = hub.environment(tmp_path, XDG_CACHE_HOME=tmp_path)
        message = failure_of(tenon("serve", model.folder, "-sc", draft_of("acme/other"), env=env), 2)
        assert f"the draft acme/other has a vocabulary of {model.vocab_size + 1} tokens" in message
        assert not list(tmp_path.rglob("*.safetensors"))
        with serve(model.folder, "-sc", draft_of("acme/draft"), env=env) as server:
            assert server.complete("hello", temperature=0)["choices"][0]["text"] == " world the model token"
            assert scrape(server)["spec_decode_num_accepted_tokens_total"] > 0
        assert len(list(tmp_path.rglob("*.safetensors"))) == 1


@pytest.mark.parametrize(
    ("flags", "rank"), [([], 0), (["-tp", 2, "-pp", 2], 2), (["--gpu", "l4", "--dtype", "float16"], 0)]
)
def test_a_draft_is_planned_as_it_would_be_alone(tmp_path, flags, rank):
    large = write_config(tmp_path / "large", num_hidden_layers=40)
    small = write_config(tmp_path / "small")
    cache = ["--num-gpu-blocks-override", 50]
    without = plan(large, *flags, *cache, "-sc", "None")
    both = plan(large, *flags, *cache, "-sc.model", small)
    one_rank = ["-tp", 1, "-pp", 1, "--threads", both["ranks"][rank]["threads"] or 1]
    (alone,) = plan(small, *flags, *cache, *one_rank)["ranks"]
    parts = PARTS[:3]
    assert {part: both["speculation"]["draft"][part] for part in parts} == {p: alone[p] for p in parts}
    for index, (before, after) in enumerate(zip(without["ranks"], both["ranks"], strict=True)):
        added = [alone[part] if index == rank else 0 for part in parts]
        assert [after[part] - before[part] for part in parts] == added
        assert after["draft_bytes"] == after["total_bytes"] - before["total_bytes"] == sum(added)
    assert without["speculation"] is None and both["notes"] == without["notes"]
    assert f"rank {rank}'s figures include its" in " ".join(
        text_of(large, *flags, "-sc.model", small).split()
    )


def test_a_draft_shares_the_budget(tmp_path):
    model = write_config(tmp_path, num_hidden_layers=40)
    total = plan(model, "--max-num-seqs", 1)["ranks"][0]["total_bytes"]
    flags = ["--max-num-seqs", 1, "--device-memory", int(1.5 * total), "-sc.model", model]
    report = plan(model, *flags)
    assert not report["fits"] and "cannot pay" in report["notes"][-1]
    assert ["--speculative-config", "None"] in [advice["flags"] for advice in report["suggestions"]]
    check_advice(report, model, *flags)
    sized = plan(model, "--kv-cache-memory-bytes", "64MiB", "-sc.model", model)
    assert 63 * 2**20 < sized["ranks"][0]["kv_cache_bytes"] <= 64 * 2**20


def test_what_cannot_run_is_refused(tmp_path):
    model = write_config(tmp_path)
    hosts = ["--hosts", "a,b", "-tp", 2]
    assert "only where one process" in failure_of(tenon("plan", model, *hosts, "-sc.model", model), 2)
    ngram = {"method": "ngram", "num_speculative_tokens": 5, "draft": None}
    assert plan(model, *hosts, "-sc.method", "ngram")["speculation"] == ngram
    on_gpu = [model, "--gpu", "l4", "--kv-cache-dtype", "bfloat16", "-sc"]
    assert plan(*on_gpu, draft_of(model))["fits"]
    halves = write_config(tmp_path / "halves", torch_dtype="float16")
    assert plan(*on_gpu, draft_of(halves))["problem"].startswith("The draft model cannot")
    backwards = '{"method": "ngram", "prompt_lookup_min": 3, "prompt_lookup_max": 2}'
    assert "prompt_lookup_min is 3" in failure_of(tenon("plan", model, "-sc", backwards), 2)

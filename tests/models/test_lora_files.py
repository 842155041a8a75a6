"""What is refused of an adapter's files, and what may happen to them while they are served."""

import shutil

import pytest
import torch
import transformers
from support import adapters, decoders, oracle
from support.command import failure_of, tenon
from support.scores import ask, random_prompt
from support.server import serve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROMPT = random_prompt(40)
LAYER = "base_model.model.model.layers.1.self_attn.q_proj"
DOWN, UP = f"{LAYER}.lora_A.weight", f"{LAYER}.lora_B.weight"
TABLE = "base_model.model.model.embed_tokens"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    config = transformers.LlamaConfig(**decoders.SHAPE, attention_bias=True)
    return oracle.write_random_model(tmp_path_factory.mktemp("base"), config)


@pytest.fixture(scope="module")
def good(base, tmp_path_factory):
    return adapters.write(tmp_path_factory.mktemp("good"), base, target_modules=["q_proj", "embed_tokens"])


@pytest.fixture(scope="module")
def server(base):
    flags = ["--skip-tokenizer-init", "--enable-lora", "--enable-prompt-tokens-details"]
    with serve(base, *flags, env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}) as running:
        yield running


def load(server, name, folder):
    body = {"lora_name": name, "lora_path": str(folder), "load_inplace": True}
    return server.http.post("/v1/load_lora_adapter", json=body)


def answer_of(server, name, folder=None):
    assert folder is None or load(server, name, folder).status_code == 200
    return ask(server, [PROMPT], model=name, prompt_logprobs=None)


def assert_refused(server, folder, words):
    response = load(server, "bad", folder)
    assert response.status_code == 400 and words in response.json()["error"]["message"], response.text
    assert "bad" not in [model["id"] for model in server.get("/v1/models")["data"]]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"bias": "lora_only"}, "trained biases"),
        ({"lora_bias": True}, "lora_bias"),
        ({"trainable_token_indices": [0, 1]}, "trainable_token_indices"),
        ({"alora_invocation_tokens": [3], "task_type": "CAUSAL_LM"}, "activated LoRA"),
        ({"layer_replication": [[0, 2], [1, 3]]}, "layer_replication"),
        ({"init_lora_weights": "pissa"}, "changes the base model's weights"),
        ({"init_lora_weights": "olora"}, "changes the base model's weights"),
        ({"r": 17}, "has rank 17, and --max-lora-rank is 16"),
    ],
)
def test_what_peft_writes_and_tenon_does_not_run(server, base, tmp_path, settings, words):
    assert_refused(server, adapters.write(tmp_path, base, **settings), words)


def changed(name, change):
    return lambda tensors: tensors | {name: change(tensors[name]).contiguous()}


def with_copy(name, source=DOWN):
    return lambda tensors: tensors | {name: tensors[source].clone()}


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (None, {"peft_type": "IA3"}, "only LORA"),
        (None, {"use_qalora": True}, "QALoRA"),
        (None, {"use_a_future_variant": True}, "use_a_future_variant"),
        (None, {"r": 8}, "have rank 4"),
        (None, {"lora_alpha": "3"}, "lora_alpha"),
        (None, {"alpha_pattern": {"(": 1}}, "not a regular expression"),
        (None, {"layers_to_transform": 0}, "weights for model.layers.1.self_attn.q_proj"),
        (None, {"target_modules": ["q_proj"]}, "weights for model.embed_tokens"),
        (changed(UP, lambda up: up[:-1]), {}, "this model needs [144, 4]"),
        (changed(UP, lambda up: up / 0), {}, "not a finite number"),
        (changed(DOWN, lambda down: down.int()), {}, "I32"),
        (changed(f"{TABLE}.lora_embedding_A", lambda a: a.repeat(1, 2)), {}, "resized vocabulary"),
        (changed(f"{TABLE}.base_layer.weight", lambda table: table * 1.01), {}, "differs from this model's"),
        (lambda tensors: {n: t for n, t in tensors.items() if n != UP}, {}, "lacks the other"),
        (lambda tensors: {}, {}, "no LoRA weights"),
        (with_copy(DOWN.replace("layers.1", "layers.3")), {}, "for another model"),
        (with_copy("base_model.model.vision_tower.fc1.lora_A.weight"), {}, "tower"),
        (with_copy(f"{LAYER}.lora_magnitude_vector"), {}, "lora_magnitude_vector"),
        (with_copy(DOWN.replace("self_attn.q_proj", "mlp.experts.0.up_proj")), {}, "adapts experts"),
        (with_copy(DOWN.replace("model.model.", "model.")), {}, "the same matrix"),
    ],
)
def test_files_that_do_not_fit(server, good, tmp_path, change, settings, words):
    assert_refused(server, adapters.copy_with(good, tmp_path / "bad", change, **settings), words)


def test_a_pickle_and_a_truncated_file(server, good, tmp_path):
    weights = adapters.copy_with(good, tmp_path / "bad") / adapters.WEIGHTS
    weights.write_bytes(weights.read_bytes()[:-9])
    assert_refused(server, weights.parent, "truncated")
    weights.rename(weights.with_suffix(".bin"))
    assert_refused(server, weights.parent, "adapter_model.bin")


def test_adapters_on_experts(tmp_path):
    model = decoders.random_model("qwen3-moe")
    adapter = adapters.write(tmp_path / "adapter", model, target_parameters=["experts.down_proj"])
    result = tenon(
        "serve",
        decoders.write(tmp_path / "base", model),
        "--skip-tokenizer-init",
        "--port",
        0,
        *adapters.flags(bad=adapter),
    )
    assert "experts" in failure_of(result)


def test_other_spellings_and_types_read_alike(server, good, tmp_path):
    def respelled(tensors):
        """Trained without the head, on a base in bfloat16."""
        copies = {n: t.bfloat16() for n, t in tensors.items() if "lora_" not in n}
        return {name.replace("model.model.", "model."): t for name, t in (tensors | copies).items()}

    other = adapters.copy_with(good, tmp_path / "other", respelled)
    settings = other / adapters.SETTINGS
    settings.write_bytes(b"\xef\xbb\xbf" + settings.read_bytes().replace(b",", b",\r\n"))
    assert answer_of(server, "other", other) == answer_of(server, "good", good)


def test_content_names_the_cache(server, base, good, tmp_path):
    def cached_tokens(folder):
        assert load(server, "same", folder).status_code == 200
        reply = server.complete(PROMPT, model="same", max_tokens=1, cache_salt="own")
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    stronger = adapters.copy_with(good, tmp_path / "stronger", lora_alpha=4)
    copied = adapters.copy_with(good, tmp_path / "copied")
    assert [cached_tokens(folder) for folder in (good, stronger, copied)] == [0, 0, 32]


def test_files_that_go_or_change_after_loading(server, base, good, tmp_path):
    """The host keeps one adapter and there is one slot, so each is read again for its request."""
    expected = answer_of(server, "deleted", adapters.copy_with(good, tmp_path / "deleted"))
    shutil.rmtree(tmp_path / "deleted")
    answer_of(server, "overwritten", adapters.write(tmp_path / "overwritten", base))
    assert answer_of(server, "deleted") == expected

    with (tmp_path / "overwritten" / adapters.WEIGHTS).open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(torch.ones(1).numpy().tobytes())
    response = server.http.post("/v1/completions", json={"model": "overwritten", "prompt": PROMPT})
    assert response.status_code == 500 and "has to be loaded anew" in response.text
    assert answer_of(server, "deleted") == expected
    assert answer_of(server, "overwritten", tmp_path / "overwritten") != expected

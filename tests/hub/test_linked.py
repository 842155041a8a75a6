"""Ultravox, whose config.json may name other models for its language model and its audio encoder."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support.command import failure_of, output_of, tenon
from support.hub import status

ULTRAVOX = {"architectures": ["UltravoxModel"], "model_type": "ultravox", "hidden_size": 32}
AUDIO_CONFIG = {
    "model_type": "whisper",
    "d_model": 32,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
}
LLAMA, WHISPER = "acme/llama", "acme/whisper"
IDS = {"text_model_id": LLAMA, "audio_model_id": WHISPER}
TEXT = ["language_model.model.embed_tokens.weight", "language_model.model.norm.weight"]
AUDIO = ["audio_tower.conv1.weight", "audio_tower.embed_positions.weight"]
# Each model has as many text layers as tell it from the others.
EMBEDDED_LAYERS, LINKED_LAYERS, LOCAL_LAYERS = 1, 2, 3
KV_BYTES_PER_LAYER = 2 * 32 * 2  # A GPU caches in 16 bits.


def checkpoint(*names):
    return safetensors.numpy.save({name: np.zeros(1, np.float32) for name in names})


def llama(layers):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 32}
    return sizes | {"model_type": "llama", "num_hidden_layers": layers}


def files_of(config):
    return {
        "config.json": json.dumps(config).encode(),
        "generation_config.json": b"{}",
        "tokenizer.json": b"{}",
        "model.safetensors": checkpoint("other"),
    }


def write_folder(folder, config):
    folder.mkdir(parents=True)
    for name, content in files_of(config).items():
        (folder / name).write_bytes(content)
    return folder


def ultravox(**changes):
    return ULTRAVOX | {"text_config": llama(EMBEDDED_LAYERS), "audio_config": AUDIO_CONFIG} | IDS | changes


def publish(user, tensors=(), ref="main", **changes):
    weights = checkpoint("multi_modal_projector.ln_pre.weight", *tensors)
    user.publish({"config.json": json.dumps(ultravox(**changes)).encode(), user.WEIGHTS: weights}, ref=ref)


@pytest.fixture(autouse=True)
def three_repositories(user, hub):
    hub.publish(LLAMA, files_of(llama(LINKED_LAYERS)))
    hub.publish(WHISPER, files_of(AUDIO_CONFIG))
    publish(user)


def cached(user, name):
    return {path.name for path in user.cache.glob(f"models--{name.replace('/', '--')}/snapshots/*/*")}


CONFIGURATION = {"config.json", "generation_config.json"}
WITH_WEIGHTS = CONFIGURATION | {"model.safetensors"}


def run(user, command, *flags, model=None, **variables):
    flags = [model or user.NAME, "--max-model-len", 64, "--port", 0, *flags]
    return tenon(command, *flags, env=user.environment(**variables), cwd=user.home)


def planned_layers(user, *flags, **options):
    report = json.loads(output_of(run(user, "plan", "--gpu", "h100", "--json", *flags, **options)))
    return report["ranks"][0]["kv_bytes_per_token"] / KV_BYTES_PER_LAYER


def serve(user, *flags, **options):
    """The files are no real model, so it goes no further than opening them."""
    return run(user, "serve", *flags, **options)


@pytest.mark.parametrize(
    ("tensors", "of_llama", "of_whisper"),
    [
        ([], WITH_WEIGHTS, WITH_WEIGHTS),
        (TEXT, CONFIGURATION, WITH_WEIGHTS),
        (AUDIO, WITH_WEIGHTS, CONFIGURATION),
        (TEXT + AUDIO, CONFIGURATION, CONFIGURATION),
        ([*TEXT, "audio_tower.layers.0.fc1.weight"], CONFIGURATION, WITH_WEIGHTS),
    ],
    ids=["projector", "text", "audio", "all", "one trained layer"],
)
def test_only_the_weights_that_the_checkpoint_lacks_are_downloaded(user, hub, tensors, of_llama, of_whisper):
    publish(user, tensors, ref="v2")
    assert user.download("--revision", "v2") == user.snapshot
    assert (cached(user, LLAMA), cached(user, WHISPER)) == (of_llama, of_whisper)
    hub.requests.clear()
    offline = user.run("--revision", "v2", HF_HUB_OFFLINE=1)
    assert (offline.returncode, hub.requests) == (0, []) and "warning" not in offline.stderr


@pytest.mark.parametrize(
    ("flags", "of_llama", "of_whisper"),
    [
        ([], WITH_WEIGHTS, WITH_WEIGHTS),
        (["--load-format", "dummy"], CONFIGURATION, CONFIGURATION),
        (["--limit-mm-per-prompt", "audio=0"], WITH_WEIGHTS, CONFIGURATION),
    ],
)
def test_serve_downloads_what_its_flags_need(user, flags, of_llama, of_whisper):
    serve(user, *flags)
    assert (cached(user, LLAMA), cached(user, WHISPER)) == (of_llama, of_whisper)


def test_plan_takes_the_linked_configurations_and_no_weights(user):
    assert planned_layers(user) == planned_layers(user, HF_HUB_OFFLINE=1) == LINKED_LAYERS
    assert cached(user, user.NAME) == CONFIGURATION | {"tokenizer_config.json"}
    assert cached(user, LLAMA) == cached(user, WHISPER) == CONFIGURATION


@pytest.mark.parametrize("local", [False, True], ids=["by name", "from a folder"])
def test_serve_refuses_what_does_not_fit_before_any_weights(user, hub, local):
    model = write_folder(user.home / "mine", ultravox()) if local else None
    assert "It fits with" in failure_of(serve(user, "--kv-cache-memory-bytes", "1KiB", model=model), status=2)
    assert user.WEIGHTS not in hub.downloads()


def test_linked_commits_are_logged_and_can_be_pinned(user, hub):
    pinned = hub.repositories[LLAMA].refs["main"]
    latest = hub.publish(LLAMA, files_of(llama(LOCAL_LAYERS)))
    assert f"Using commit {latest} of {LLAMA}" in serve(user).stderr
    pin = ["--hf-overrides", json.dumps({"text_model_revision": pinned})]
    assert f"Using commit {pinned} of {LLAMA}" in serve(user, *pin).stderr
    assert (planned_layers(user), planned_layers(user, *pin)) == (LOCAL_LAYERS, LINKED_LAYERS)


def test_another_architecture_links_to_nothing(user):
    publish(user, model_type="llama", architectures=["LlamaForCausalLM"])
    user.download()
    assert not cached(user, LLAMA)


class TestAGatedLanguageModel:
    @pytest.fixture(autouse=True)
    def gated(self, hub, three_repositories):
        hub.repositories[LLAMA].access = "gated"

    def test_the_embedded_configuration_stands_in(self, user, hub):
        assert planned_layers(user) == EMBEDDED_LAYERS
        assert planned_layers(user, HF_TOKEN=hub.TOKEN) == LINKED_LAYERS

    def test_a_whole_checkpoint_does_without_it(self, user):
        publish(user, TEXT + AUDIO)
        for result in user.run(), user.run(HF_HUB_OFFLINE=1), serve(user):
            assert result.stderr.count("Using the text_config inside config.json") == 1
            assert "lacks the weights" not in result.stderr

    def test_weights_that_are_needed_are_an_error(self, user):
        message = failure_of(serve(user))
        assert "lacks the weights of text_model_id" in message and f"{LLAMA} is gated" in message
        assert user.WEIGHTS not in cached(user, WHISPER)

    def test_so_is_a_configuration_that_is_not_embedded(self, user):
        publish(user, TEXT + AUDIO, text_config=None)
        message = failure_of(user.run())
        assert "configuration of text_model_id" in message and f"{LLAMA} is gated" in message


def test_a_failing_hub_is_asked_again_only_if_the_weights_are_needed(user, hub):
    folder = write_folder(user.home / "mine", ultravox(audio_model_id=None))
    hub.faults["revision"] += [status(503)] * 2
    assert "Using the text_config" in user.run(model=folder).stderr
    assert cached(user, LLAMA) == WITH_WEIGHTS

    (folder / user.WEIGHTS).write_bytes(checkpoint(*TEXT))
    hub.faults["revision"] += [status(503)] * 5
    hub.requests.clear()
    user.download("--download-dir", "empty", model=folder)
    assert len(hub.requests) == 1


class TestFolders:
    @pytest.fixture
    def local(self, user):
        return write_folder(user.home / "llama", llama(LOCAL_LAYERS))

    @pytest.mark.parametrize("path", ["{home}/llama", "../llama", "llama"])
    def test_the_users_own_folder_may_name_one(self, user, local, path):
        folder = write_folder(user.home / "mine", ultravox(text_model_id=path.format(home=user.home)))
        assert planned_layers(user, model=folder) == LOCAL_LAYERS

    def test_so_may_a_flag(self, user, local):
        assert planned_layers(user, "--hf-overrides.text_model_id", local) == LOCAL_LAYERS
        assert "does not exist" in failure_of(run(user, "plan", "--hf-overrides.text_model_id", "./lama"), 2)

    @pytest.mark.parametrize("path", ["{home}/llama", "./llama", "../../../../../../llama"])
    def test_a_downloaded_configuration_may_not(self, user, local, path):
        publish(user, text_model_id=path.format(home=user.home))
        for model in user.NAME, user.snapshot:
            message = failure_of(user.run(model=model))
            assert "a downloaded model may not name a folder" in message and "--hf-overrides" in message
            assert planned_layers(user, model=model) == EMBEDDED_LAYERS

    def test_a_downloaded_name_is_never_taken_for_one(self, user):
        write_folder(user.home / LLAMA, llama(LOCAL_LAYERS))
        assert planned_layers(user) == LINKED_LAYERS

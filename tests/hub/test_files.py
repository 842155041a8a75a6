"""Which files are downloaded, where they go, and what is said about a model that cannot be had."""

import json
import os

import pytest
from support import bigram
from support.command import failure_of, tenon
from support.hub import instead

# `serve` plans a model from its configuration before it downloads the rest.
PLANNABLE = {"config.json": json.dumps(bigram.config()).encode()}


def test_only_the_needed_files_are_downloaded_and_weights_last(user, hub):
    user.publish({"chat_template.jinja": b"{{ 1 }}", "additional_chat_templates/tool use+é.jinja": b""})
    user.publish({"preprocessor_config.json": b"{}", "processor_config.json": b"[]"})
    needed = user.files
    unneeded = [
        "modeling.py",
        "pytorch_model.bin",
        "consolidated.safetensors",
        "README.md",
        "cl100k_base.tiktoken",
        "vocab.txt",
        "onnx/config.json",
    ]
    user.publish(dict.fromkeys([*unneeded, "additional_chat_templates/run.py"], b"no"))

    folder = user.download()

    assert folder == user.snapshot
    assert user.contents(folder) == needed
    assert set(hub.downloads()) <= set(needed)
    assert hub.downloads()[-1] == user.WEIGHTS
    assert os.readlink(folder / user.WEIGHTS) == f"../../blobs/{user.blob.name}"
    assert (user.folder / "refs/main").read_text() == user.commit
    assert not list(user.cache.rglob("*.incomplete"))


def test_the_shards_that_the_index_names_are_downloaded_once(user, hub):
    user.publish_shards({"a.safetensors": b"first", "parts/b.safetensors": b"second"})
    needed = user.files
    user.publish({"stray.safetensors": b"no"})
    hub.page_size = 3

    assert user.contents(user.download()) == needed
    assert sorted(hub.downloads()) == sorted(needed)


@pytest.mark.parametrize("name", ["cl100k_base.tiktoken", "vocab.txt"])
def test_another_vocabulary_takes_the_place_of_tokenizer_json(user, name):
    user.publish({"tokenizer.json": None, name: b"IQ== 0\n"})
    assert user.has_model(user.download())
    assert user.download(HF_HUB_OFFLINE=1) == user.snapshot


def test_a_renamed_model_is_followed(user, hub):
    hub.renamed["tiny"] = user.NAME
    user.publish(access="private")
    assert user.has_model(user.download(model="tiny", HF_TOKEN=hub.TOKEN))


@pytest.mark.parametrize("revision", ["v1", "refs/pr/7", "commit"])
def test_revisions(user, revision):
    commit = user.publish({"config.json": b"{}"}, ref=revision)
    revision = commit if revision == "commit" else revision
    assert user.download("--revision", revision) == user.snapshot
    assert user.download(f"--revision={revision}", HF_HUB_OFFLINE=1) == user.snapshot
    assert not (user.folder / "refs/main").exists()


def test_a_file_system_without_links_gets_plain_files(user):
    user.publish({"generation_config.json": user.files["config.json"]})
    folder = user.download(HF_HUB_DISABLE_SYMLINKS=1)
    assert user.has_model(folder)
    assert not any(path.is_symlink() for path in folder.iterdir())


def test_a_folder_wins_over_a_name_and_needs_no_hub(user, hub):
    (user.home / user.NAME).mkdir(parents=True)
    assert "the folder acme/tiny has no config.json" in failure_of(user.run())
    (user.home / user.NAME / "config.json").write_text("{}")
    assert str(user.download()) == user.NAME
    assert "is a file; give the folder" in failure_of(user.run(model="acme/tiny/config.json"))
    assert not hub.requests


@pytest.mark.parametrize(
    "path", ["./absent", "absent/", "a/b/c", "~/absent", "../x", "a--b/c", "a b", "a\nb"]
)
def test_a_path_that_does_not_exist_is_not_asked_of_the_hub(user, hub, path):
    assert "does not exist" in failure_of(user.run(model=path))
    assert not hub.requests


def test_an_unknown_model_or_revision(user):
    message = failure_of(user.run(model="acme/absent"))
    assert "acme/absent is neither a folder here nor a model" in message and "HF_TOKEN" in message
    assert "acme/tiny has no revision v9" in failure_of(user.run("--revision", "v9"))
    assert not user.cache.exists()


@pytest.mark.parametrize(
    ("removed", "expected"),
    [
        ("config.json", "has no config.json"),
        ("tokenizer.json", "--skip-tokenizer-init"),
        ("model.safetensors", "has no safetensors weights"),
    ],
)
def test_an_unusable_model_is_refused_before_any_download(user, hub, removed, expected):
    user.publish({removed: None, "pytorch_model.bin": b"pickle"})
    assert expected in failure_of(user.run())
    assert not hub.downloads()


def test_a_shard_that_the_repository_lacks(user):
    user.publish_shards({"a.safetensors": b"first", "b.safetensors": None})
    assert "has no b.safetensors" in failure_of(user.run())


@pytest.mark.parametrize("index", [b"{", b"[]", b'{"weight_map": []}', b'{"weight_map": {"a": 1}}'])
def test_a_damaged_index_and_then_a_mended_one(user, index):
    user.publish({user.WEIGHTS: None, "model.safetensors.index.json": index})
    assert "model.safetensors.index.json" in failure_of(user.run())
    user.publish_shards({"a.safetensors": b"first"})
    assert user.has_model(user.download())


def files_outside_the_cache(user):
    return [p for p in user.home.parent.rglob("*") if not p.is_dir() and user.cache not in p.parents]


@pytest.mark.parametrize("shard", ["../../../../out.safetensors", "{home}/out.safetensors", "modeling.py"])
def test_an_index_names_only_weights_inside_the_model(user, hub, shard):
    user.publish_shards({shard.format(home=user.home): b"payload"})
    assert "not a safetensors file inside" in failure_of(user.run())
    assert hub.downloads() == ["model.safetensors.index.json"]
    assert not files_outside_the_cache(user)


def test_a_listed_name_stays_inside_the_cache(user):
    needed = user.files
    user.publish({"additional_chat_templates/../../../../../out.jinja": b"payload"})
    assert user.contents(user.download()) == needed
    assert not files_outside_the_cache(user)


def test_ids_and_revisions_stay_inside_the_cache(user, hub):
    assert "revision" in failure_of(user.run("--revision", "../../../out"), status=2)
    hub.faults["revision"].append(instead(json.dumps({"sha": "../../../" + "a" * 31}).encode()))
    assert "no valid commit" in failure_of(user.run())
    hub.edit_entry = lambda entry: entry | {"oid": "../../../" + "a" * 31}
    assert "no valid size and hash" in failure_of(user.run())
    assert not files_outside_the_cache(user)


@pytest.mark.parametrize("key", ["revision", "tree"])
@pytest.mark.parametrize("body", [b"<html>Log in</html>", b"", b"7", b'{"sha": 7}', b'[{"type": "file"}]'])
def test_a_server_that_is_no_hub(user, hub, key, body):
    hub.faults[key].append(instead(body))
    assert "does not answer for acme/tiny as a Hugging Face hub does" in failure_of(user.run())


@pytest.mark.parametrize(
    ("flags", "left_out"),
    [
        ([], []),
        (["--load-format", "dummy"], ["model.safetensors"]),
        (["--skip-tokenizer-init"], ["tokenizer.json"]),
    ],
)
def test_serve_downloads_what_its_flags_need(user, hub, flags, left_out):
    user.publish(PLANNABLE)
    # The other files are no real model, so it goes no further than downloading them.
    failure_of(tenon("serve", user.NAME, "--port", 0, *flags, env=user.environment()))
    assert set(hub.downloads()) == set(user.files) - set(left_out)


def test_serve_takes_the_tokenizer_from_another_model(user, hub):
    hub.publish("acme/words", user.files | {"tokenizer.json": b"[]"})
    user.publish(PLANNABLE | {"tokenizer.json": None}, ref="v2")
    flags = ["--port", 0, "--revision", "v2", "--tokenizer", "acme/words"]
    failure_of(tenon("serve", user.NAME, *flags, env=user.environment()))

    (words,) = user.cache.glob("models--acme--words/snapshots/*")
    assert set(user.contents(words)) == {"config.json", "tokenizer.json", "tokenizer_config.json"}
    assert set(user.contents(user.snapshot)) == set(user.files) - {"tokenizer.json"}


def test_the_files_of_autogptq_are_fetched(user):
    own_names = {"gptq_model-4bit-128g.safetensors": b"weights", "quantize_config.json": b"{}"}
    user.publish({user.WEIGHTS: None} | own_names)
    assert user.has_model(user.download())
    assert user.has_model(user.download(HF_HUB_OFFLINE=1))

"""A model that is already on the disk, whoever put it there."""

import subprocess
import sys

import pytest
from support.command import TIMEOUT, failure_of, output_of, tenon
from support.hub import hang, status
from support.loopback import ClosedPort


@pytest.fixture
def cached(user, hub):
    user.download()
    hub.requests.clear()
    return user


def test_a_cached_model_costs_one_request_and_a_pinned_one_none(cached, hub):
    assert cached.download("--revision", cached.commit) == cached.snapshot
    assert not hub.requests
    result = cached.run()
    assert (output_of(result), result.stderr) == (f"{cached.snapshot}\n", "")
    assert len(hub.requests) == 1


def test_an_update_downloads_only_what_changed(cached, hub):
    cached.publish({"config.json": b"{}"})
    assert cached.has_model(cached.download())
    assert hub.downloads() == ["config.json"]
    assert cached.download(HF_HUB_OFFLINE=1) == cached.snapshot


def test_an_update_that_fails_leaves_the_old_commit_in_use(cached, hub):
    old = cached.snapshot
    cached.publish({cached.WEIGHTS: b"new"})
    hub.faults[cached.WEIGHTS].append(status(403))
    result = cached.run()
    assert output_of(result) == f"{old}\n" and "Using the cached commit" in result.stderr
    assert cached.download(HF_HUB_OFFLINE=1) == old


def test_a_fetch_without_weights_leaves_the_whole_commit_in_use(cached, hub):
    old = cached.snapshot
    # The configuration plans, so the tokenizer is fetched too; being empty, it then ends the command.
    config = b'{"model_type": "gpt2", "n_embd": 12, "n_layer": 1}'
    cached.publish({"config.json": config, "tokenizer.json": b"{}", cached.WEIGHTS: b"new"})
    tenon("serve", cached.NAME, "--load-format", "dummy", "--port", 0, env=cached.environment())
    assert (cached.snapshot / "tokenizer.json").exists() and cached.WEIGHTS not in hub.downloads()
    assert cached.download(HF_HUB_OFFLINE=1) == old


def test_an_unreachable_hub(cached):
    with ClosedPort() as closed:
        result = cached.run(HF_ENDPOINT=closed.url)
        assert output_of(result) == f"{cached.snapshot}\n" and "Using the cached commit" in result.stderr
        message = failure_of(
            cached.run(model="acme/other", HF_ENDPOINT=closed.url.replace("//", "//me:secret@"))
        )
        assert f"acme/other from {closed.url}" in message and "secret" not in message


@pytest.mark.parametrize("fault", [hang(), status(503), status(401)], ids=["silent", "down", "refusing"])
def test_serve_asks_once_and_goes_on_with_the_cache(cached, hub, fault):
    hub.faults["revision"] += [fault] * 5
    environment = cached.environment(HF_HUB_ETAG_TIMEOUT=1_500_000_000)
    assert "Using the cached commit" in tenon("serve", cached.NAME, "--port", 0, env=environment).stderr
    assert len(hub.requests) <= 1


@pytest.mark.parametrize("variable", [{"HF_HUB_OFFLINE": "1"}, {"TRANSFORMERS_OFFLINE": "True"}])
def test_offline(cached, hub, variable):
    assert cached.download(**variable) == cached.snapshot
    assert "HF_HUB_OFFLINE" in failure_of(cached.run(model="acme/other", **variable))

    (cached.snapshot / "generation_config.json").unlink()
    assert "lacks generation_config.json" in cached.run(**variable).stderr
    cached.blob.unlink()
    assert "lacks model.safetensors" in failure_of(cached.run(**variable))
    assert not hub.requests


@pytest.mark.parametrize(
    "damage",
    [
        lambda user: user.blob.unlink(),
        lambda user: user.blob.write_bytes(b"short"),
        lambda user: (user.snapshot / "tokenizer_config.json").unlink(),
        lambda user: (user.folder / "refs/main").write_text("../nonsense"),
        lambda user: (user.folder / "trees" / f"{user.commit}.json").write_text("{"),
    ],
    ids=["blob gone", "blob cut", "link gone", "ref", "listing"],
)
def test_a_damaged_cache_is_mended(cached, damage):
    damage(cached)
    assert cached.has_model(cached.download())
    assert cached.has_model(cached.download(HF_HUB_OFFLINE=1))


@pytest.mark.parametrize("listed", [True, False])
def test_a_model_cached_without_its_processor_starts_offline_and_is_completed_online(user, hub, listed):
    user.publish({"config.json": b'{"vision_config": {}}', "preprocessor_config.json": b"{}"})
    user.download()
    (user.snapshot / "preprocessor_config.json").unlink()
    if not listed:
        (user.folder / "trees" / f"{user.commit}.json").unlink()
    assert user.download(HF_HUB_OFFLINE=1) == user.snapshot
    assert user.has_model(user.download())


def test_an_edited_configuration_is_left_alone(cached):
    (cached.snapshot / "config.json").write_text('{"edited": true}')
    assert (cached.download() / "config.json").read_text() == '{"edited": true}'


def huggingface_hub(user, script):
    """Runs `script` in a process of its own, since the package reads its variables when it is imported."""
    command = [sys.executable, "-c", f"import huggingface_hub as hf\nname = {user.NAME!r}\n{script}"]
    environment = user.environment(HF_HUB_DISABLE_TELEMETRY=1, HF_HUB_DISABLE_XET=1)
    return output_of(
        subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    )


def test_huggingface_hub_uses_what_tenon_downloaded(cached, hub):
    script = """
print(hf.snapshot_download(name, local_files_only=True))
print(hf.snapshot_download(name))
print(hf.try_to_load_from_cache(name, "chat_template.jinja") is hf._CACHED_NO_EXIST)
scan = hf.scan_cache_dir()
print(scan.warnings, [(repo.repo_id, repo.nb_files, list(repo.refs)) for repo in scan.repos])
"""
    snapshot = str(cached.snapshot)
    expected = [snapshot, snapshot, "True", "[] [('acme/tiny', 5, ['main'])]"]
    assert huggingface_hub(cached, script).splitlines() == expected
    assert not [
        request.path for request in hub.requests if "/tree/" in request.path or "/resolve/" in request.path
    ]


FILE_BY_FILE = """
import contextlib
from huggingface_hub.errors import EntryNotFoundError
for file in ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
             "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json",
             "model.safetensors"]:
    with contextlib.suppress(EntryNotFoundError):
        hf.hf_hub_download(name, file)
"""


@pytest.mark.parametrize(
    "script", ["hf.snapshot_download(name)", FILE_BY_FILE], ids=["snapshot", "file by file"]
)
def test_tenon_uses_what_huggingface_hub_downloaded(user, hub, script):
    huggingface_hub(user, script)
    hub.requests.clear()
    assert user.has_model(user.download(HF_HUB_OFFLINE=1))
    assert user.download() == user.snapshot
    # transformers never asks for modules.json, so only the list of files can show that there is none.
    assert len(hub.requests) == (2 if script == FILE_BY_FILE else 1)
    hub.requests.clear()
    assert user.download() == user.snapshot and len(hub.requests) == 1
    # The two agree on the name of the lock, and so exclude each other.
    user.download("--download-dir", "ours")
    locks = [
        {path.name for path in (root / ".locks").rglob("*.lock")} for root in (user.cache, user.home / "ours")
    ]
    assert locks[0] == locks[1] and len(locks[0]) == len(user.files)

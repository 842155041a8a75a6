"""`tenon serve ADAPTER`, and adapters on the hub."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import tokenizer_kinds
from support.command import failure_of, output_of, tenon
from support.hub import MockHub, hang
from support.server import serve, wait_until

FLAGS = ["--dtype", "float32", "--threads", 1, "--kv-cache-memory-bytes", "64MiB"]
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def config_with(folder, **changes):
    return json.dumps(json.loads((folder / CONFIG).read_text()) | changes).encode()


def rendered(server):
    ids = server.post("/tokenize", messages=[{"role": "user", "content": "hi"}])["tokens"]
    return server.post("/detokenize", tokens=ids)["prompt"]


def test_it_finds_its_base_and_its_rank(tuned):
    wide, base = str(tuned["wide"]), str(tuned.base)
    with serve(wide, *FLAGS, "--lora-modules", f"red={tuned['red']}") as server:
        cards = [(card["id"], card["root"], card["parent"]) for card in server.get("/v1/models")["data"]]
        assert cards == [(wide, wide, base), (base, base, None), ("red", str(tuned["red"]), base)]
        served = [tuned.served_as(server, name) for name in [None, wide, base, "red"]]
        assert served == ["wide", "wide", None, "red"]
        assert [server.complete("hi", model=name)["model"] for name in [None, base]] == [wide, base]
        assert rendered(server) == "hi"


def test_its_plan_is_that_of_its_base_with_room_for_it(tuned):
    def plan(*arguments):
        return json.loads(output_of(tenon("plan", *arguments, *FLAGS, "--json")))["ranks"][0]["adapter_bytes"]

    assert plan(tuned["wide"]) == plan(tuned.base, "--enable-lora", "--max-lora-rank", 24) > 0


def test_its_own_template_and_tokenizer_are_used(tuned, tmp_path):
    folder = tuned.copy("red", tmp_path / "red")
    (folder / "chat_template.jinja").write_text("own {{ messages[0].content }}{{ eos_token }}")
    with serve(folder, *FLAGS) as server:
        assert rendered(server) == "own hi<|im_end|>"
    tokenizer_kinds.save("qwen2", folder, eos_token="<|endoftext|>")
    with serve(folder, *FLAGS) as server:
        assert rendered(server) == "own hi<|endoftext|>"


@pytest.mark.parametrize(("base", "cause"), [(None, "does not say"), ("/trainer/model", "no such folder")])
def test_a_base_that_cannot_be_found(base, cause, tuned, tmp_path):
    folder = tuned.copy("red", tmp_path / "red")
    (folder / CONFIG).write_bytes(config_with(folder, base_model_name_or_path=base))
    message = failure_of(tenon("serve", folder, "--port", 0))
    assert cause in message and f"tenon serve BASE --lora-modules NAME={folder}" in message


@pytest.fixture
def hub(tuned):
    with MockHub() as hub:
        hub.publish("acme/base", {file.name: file.read_bytes() for file in tuned.base.iterdir()}, ref="v1")
        for name in ["red", "blue"]:
            config = config_with(tuned[name], base_model_name_or_path="acme/base", revision="v1")
            files = {CONFIG: config, WEIGHTS: (tuned[name] / WEIGHTS).read_bytes(), "optimizer.bin": b"large"}
            hub.publish(f"acme/{name}", files)
        yield hub


def only(hub, home, **variables):
    """Changes to this process's environment that leave only the mock hub."""
    return dict.fromkeys(os.environ) | hub.environment(home, **variables)


def test_adapters_on_the_hub(hub, tuned, tmp_path):
    output_of(tenon("plan", "acme/red", env=hub.environment(tmp_path)))
    assert not any(name.endswith(".safetensors") for name in hub.downloads())
    for offline in [None, "1"]:
        env = only(hub, tmp_path, HF_HUB_OFFLINE=offline)
        with serve("acme/red", *FLAGS, "--lora-modules", "blue=acme/blue", env=env) as server:
            served = [tuned.served_as(server, name) for name in ["acme/red", "acme/base", "blue"]]
            assert served == ["red", None, "blue"]
    assert "optimizer.bin" not in hub.downloads()


def test_downloading_an_adapter_brings_its_base(hub, tmp_path):
    folder = Path(output_of(tenon("download", "acme/red", env=hub.environment(tmp_path))).strip())
    assert {file.name for file in folder.iterdir()} == {CONFIG, WEIGHTS}
    assert "model.safetensors" in hub.downloads()


def test_what_a_hub_adapter_may_not_be(hub, tuned, tmp_path):
    files = {name: (tuned["red"] / name).read_bytes() for name in [CONFIG, WEIGHTS]}
    hub.publish("acme/local", files)
    hub.publish("acme/pickled", {CONFIG: files[CONFIG], "adapter_model.bin": b"x"})
    for name, cause in [("acme/local", "may not name a folder"), ("acme/pickled", f"has no {WEIGHTS}")]:
        assert cause in failure_of(tenon("serve", name, "--port", 0, env=hub.environment(tmp_path)))


def test_a_stuck_download_holds_up_nothing(hub, tuned, tmp_path):
    def load(name, path):
        return server.http.post(
            "/v1/load_lora_adapter", json={"lora_name": name, "lora_path": path}
        ).status_code

    flags = [*FLAGS, "--enable-lora", "--allow-runtime-lora-updating", "--shutdown-timeout", 0]
    with ThreadPoolExecutor(8) as pool, serve(tuned.base, *flags, env=only(hub, tmp_path)) as server:
        assert [load("blue", "acme/blue"), load("green", "acme/green")] == [200, 404]
        hub.faults[WEIGHTS].append(hang())
        stuck = [pool.submit(load, f"red{i}", "acme/red") for i in range(6)]
        wait_until(lambda: not hub.faults[WEIGHTS])
        assert load("local", str(tuned["red"])) == 200
        assert [tuned.served_as(server, name) for name in ["blue", "local"]] == ["blue", "red"]
        assert server.stop() == 0
        assert {future.result() for future in stuck} == {503}

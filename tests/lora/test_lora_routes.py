"""Adapters over HTTP: their names, and loading and unloading them while serving."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support import metrics
from support.browser import ENTER, chromium
from support.command import failure_of, output_of, tenon
from support.server import serve, wait_until

FLAGS = ["--dtype", "float32", "--threads", 1, "--kv-cache-memory-bytes", "64MiB"]
LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
UPDATING = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}


@pytest.fixture(scope="module")
def server(tuned):
    blue = json.dumps({"name": "org/blue", "path": str(tuned["blue"]), "base_model_name": "alias"})
    names = ["--served-model-name", "base", "alias", "--lora-modules", f"red={tuned['red']}", blue]
    flags = [*FLAGS, "--max-loras", 2, "--enable-prompt-tokens-details"]
    with serve(tuned.base, *names, *flags, env=UPDATING) as running:
        yield running


def load(server, name, path, **fields):
    return server.http.post(LOAD, json={"lora_name": name, "lora_path": str(path), **fields})


def unload(server, name):
    return server.http.post(UNLOAD, json={"lora_name": name})


def cards(server):
    return {card["id"]: (card["root"], card["parent"]) for card in server.get("/v1/models")["data"]}


def test_the_model_field_picks_the_adapter(server, tuned):
    names = {None: None, "base": None, "alias": None, "red": "red", "org/blue": "blue"}
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda name: tuned.served_as(server, name), names)) == list(names.values())


def test_the_routes_for_agents_take_an_adapter(server):
    texts = set()
    for model in ("base", "red"):
        body = {
            "model": model,
            "messages": [{"role": "user", "content": "hi"}],
            "max_tokens": 8,
            "temperature": 0,
        }
        text = server.post("/v1/chat/completions", **body)["choices"][0]["message"]["content"]
        message = server.post("/v1/messages", **body)
        response = server.post("/v1/responses", model=model, input="hi", max_output_tokens=8, temperature=0)
        assert (message["model"], message["content"][0]["text"]) == (model, text)
        assert (response["model"], response["output"][0]["content"][0]["text"]) == (model, text)
        texts.add(text)
    assert len(texts) == 2


def test_the_openai_client_sees_the_names(server, tuned):
    client = server.openai()
    assert [model.id for model in client.models.list()] == ["base", "alias", "org/blue", "red"]
    assert cards(server)["red"] == (str(tuned["red"]), "base")
    assert client.models.retrieve("org/blue").parent == "alias"
    options = {"messages": [{"role": "user", "content": "hello world"}], "max_tokens": 8, "temperature": 0}
    replies = [client.chat.completions.create(model=name, **options) for name in ["alias", "red"]]
    assert [reply.model for reply in replies] == ["base", "red"]
    text = replies[1].choices[0].message.content
    assert text != replies[0].choices[0].message.content
    chunks = list(client.chat.completions.create(model="red", stream=True, **options))
    assert {chunk.model for chunk in chunks} == {"red"}
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert server.post("/tokenize", model="red", prompt="hello")["count"] > 0
    with pytest.raises(openai.NotFoundError, match="green"):
        client.chat.completions.create(model="green", **options)


def test_a_replacement_never_finds_the_old_cache(server, tuned, tmp_path):
    def ask(name):
        reply = server.complete(tuned.PROMPT, model=name, temperature=0, logprobs=0, cache_salt="replacing")
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]["logprobs"]

    folder = tuned.copy("red", tmp_path / "latest")
    assert load(server, "latest", folder).text == "Success: LoRA adapter 'latest' added successfully."
    (missed, old), (hit, _) = ask("latest"), ask("latest")
    assert (missed, hit) == (0, 32)
    tuned.copy("blue", folder)
    assert "load_inplace" in load(server, "latest", folder).json()["error"]["message"]
    assert ask("latest") == (32, old)
    assert load(server, "latest", folder, load_inplace=True).status_code == 200
    missed, new = ask("latest")
    assert missed == 0 and new != old
    assert ask("org/blue") == (32, new)
    assert unload(server, "latest").text == "Success: LoRA adapter 'latest' removed successfully."
    assert unload(server, "latest").status_code == 404


def adapters_in_use(server):
    (sample,) = metrics.families(server)["vllm:lora_requests_info"].samples
    assert sample.labels["max_lora"] == "2"
    return sample.labels["running_lora_adapters"], sample.labels["waiting_lora_adapters"]


def test_unloading_harms_no_request(server, tuned, tmp_path):
    """Two endless requests hold both slots, so the third has not even begun when its adapter goes."""
    options = {"prompt": "hello", "temperature": 0, "ignore_eos": True}
    other = tuned.copy("red", tmp_path / "other")
    config = json.loads((other / "adapter_config.json").read_text())
    (other / "adapter_config.json").write_text(json.dumps(config | {"lora_alpha": 3}))
    load(server, "third", other)
    expected = server.complete(**options, model="third")["choices"]
    load(server, "first", tuned["red"])
    with ThreadPoolExecutor() as pool:
        with (
            server.request(**options, model="first", max_tokens=60_000),
            server.request(**options, model="org/blue", max_tokens=60_000),
        ):
            wait_until(lambda: adapters_in_use(server) == ("first,org/blue", ""))
            third = pool.submit(server.complete, **options, model="third")
            wait_until(lambda: adapters_in_use(server)[1] == "third")
            assert [unload(server, name).status_code for name in ["first", "third"]] == [200, 200]
            shutil.rmtree(other)
            assert server.http.post("/v1/completions", json=options | {"model": "third"}).status_code == 404
            steps = server.get("/load")["steps"]
            wait_until(lambda: server.get("/load")["steps"] > steps + 10)
            assert adapters_in_use(server) == ("first,org/blue", "third")
        assert (third.result()["model"], third.result()["choices"]) == ("third", expected)
    wait_until(lambda: adapters_in_use(server) == ("", ""))


def test_a_failed_load_changes_nothing(server, tuned, tmp_path):
    def changed(name, file, content):
        (tuned.copy("blue", tmp_path / name) / file).write_text(content)
        return tmp_path / name

    config = json.loads((tuned["blue"] / "adapter_config.json").read_text())
    cases = [
        ("red", tmp_path / "absent", 404, "does not exist"),
        ("red", tuned.base, 404, "has no adapter_config.json"),
        ("red", tuned["blue"] / "adapter_config.json", 404, "is a file"),
        ("red", f"{tuned['blue']}\0x", 404, "zero byte"),
        ("red", tuned["wide"], 400, "--max-lora-rank is 16"),
        ("red", changed("dora", "adapter_config.json", json.dumps(config | {"use_dora": True})), 400, "DoRA"),
        ("red", changed("cut", "adapter_config.json", "{"), 400, "adapter_config.json"),
        ("red", changed("junk", "adapter_model.safetensors", "junk"), 400, "adapter_model.safetensors"),
        ("alias", tuned["blue"], 400, "the model itself"),
        ("", tuned["blue"], 400, "lora_name must be given"),
        ("red", "", 400, "lora_path must be given"),
    ]
    before = cards(server)
    for name, path, status, cause in cases:
        response = load(server, name, path, load_inplace=True)
        assert response.status_code == status and cause in response.json()["error"]["message"], response.text
    assert unload(server, "base").status_code == 400
    assert cards(server) == before
    assert tuned.served_as(server, "red") == "red"


def test_one_of_many_loads_gets_a_name(server, tuned):
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: load(server, "raced", tuned["red"]).status_code, range(8))
        assert sorted(statuses) == [200] + [400] * 7
    unload(server, "raced")


def test_the_routes_need_permission_a_key_and_room(tuned):
    with serve(tuned.base, *FLAGS, "--enable-lora") as server:
        response = load(server, "red", tuned["red"])
        assert response.status_code == 404 and "VLLM_ALLOW_RUNTIME_LORA_UPDATING" in response.text
    with serve(tuned.base, *FLAGS, "--api-key", "sesame", env=UPDATING) as server:
        assert [load(server, "red", tuned["red"]).status_code, unload(server, "red").status_code] == [401] * 2
        server.http.headers["Authorization"] = "Bearer sesame"
        assert "--enable-lora" in load(server, "red", tuned["red"]).json()["error"]["message"]


def test_bad_adapters_stop_start_up(tuned):
    for flags, status, cause in [
        (["--lora-modules", "a=/absent/folder"], 1, "--lora-modules a: the folder '/absent/folder'"),
        (["--lora-modules", f"a={tuned['wide']}"], 1, "has rank 24"),
        (["--lora-modules", tuned["red"]], 2, "NAME=PATH"),
        (["--lora-modules", "a=b", "a=c"], 2, "the name 'a' twice"),
        (["--enable-lora", "--lora-dtype", "float16"], 2, "the model's type, float32"),
    ]:
        assert cause in failure_of(tenon("serve", tuned.base, "--port", 0, *FLAGS, *flags), status)


def test_a_file_of_flags_takes_both_forms(tuned, tmp_path):
    modules = f"lora-modules:\n  - a=~/red\n  - name: b\n    path: {tuned['blue']}\n"
    (tmp_path / "flags.yaml").write_text(modules)
    with serve(tuned.base, *FLAGS, "--config", tmp_path / "flags.yaml", env={"HOME": tuned[""]}) as server:
        assert [tuned.served_as(server, name) for name in "ab"] == ["red", "blue"]


def test_a_decoder_that_embeds_takes_adapters(tuned):
    with serve(tuned.base, *FLAGS, "--convert", "embed", "--lora-modules", f"red={tuned['red']}") as server:
        for name in ["red", None]:
            reply = server.openai().embeddings.create(model=name or str(tuned.base), input=list(tuned.PROMPT))
            assert reply.model == (name or str(tuned.base))
            assert reply.data[0].embedding == pytest.approx(tuned.embeddings[name], abs=1e-4)


def test_tenon_chat_picks_an_adapter(server):
    assert output_of(
        tenon("chat", "--url", f"{server.url}/v1", "--model-name", "red", "-q", "hi", "--max-tokens", 1)
    )
    assert "green" in failure_of(
        tenon("chat", "--url", f"{server.url}/v1", "--model-name", "green", "-q", "hi")
    )


@pytest.mark.slow
def test_the_page_picks_an_adapter(server):
    messages = [{"role": "user", "content": "hello"}]
    reply = server.post("/v1/chat/completions", model="red", messages=messages, max_tokens=8, temperature=0)
    with chromium() as browser:
        browser.open(server.url)
        browser.wait_for("#status", "Ready")
        browser.click("#adapter option[value=red]")
        browser.type("#temperature", 0)
        browser.type("#max-tokens", 8)
        browser.type("#prompt", "hello" + ENTER)
        browser.wait_for(".assistant[aria-busy=false]")
        # Markdown lays out the spaces and line ends anew.
        (shown,) = browser.texts(".assistant .text")
        assert "".join(shown.split()) == "".join(reply["choices"][0]["message"]["content"].split())
        assert browser.take_console() == []

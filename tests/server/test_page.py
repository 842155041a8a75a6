"""The page at /: what is served, and what it does in a real browser."""

import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from support import bigram, speech
from support.browser import ENTER, chromium
from support.dummy_media import serve_dummy
from support.paths import ROOT
from support.pictures import picture
from support.server import serve
from support.tool_calls import save_scripted_model

PAGE = ROOT / "src/server/page"
DUMMY = ["--load-format", "dummy", "--threads", 1]
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>&amp;</b>'
FINISHED = ".assistant:last-child[aria-busy=false]"


def test_every_file_is_served_as_it_is_written(server):
    for file in PAGE.iterdir():
        response = server.http.get("/" if file.name == "index.html" else f"/page/{file.name}")
        assert response.content == file.read_bytes()
        assert file.suffix[1:].replace("js", "javascript") in response.headers["content-type"]
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|http", policy)
    assert server.http.get("/page/absent.js").status_code == 404


def test_the_markdown_parser_is_built_in(server):
    assert "markdownit" in server.http.get("/page/markdown-it.js").text


def test_it_can_be_turned_off(endless_model):
    with serve(*endless_model, "--disable-fastapi-docs") as server:
        assert [server.http.get(path).status_code for path in ["/", "/page/main.js", "/openapi.json"]] == [
            404
        ] * 3


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def visit(browser, url, status="Ready"):
    browser.open("about:blank")
    browser.take_console()
    browser.open(url)
    browser.wait_for("#status", status)


def ask(browser, text):
    browser.type("#prompt", text + ENTER)
    browser.wait_for(FINISHED)
    return browser.texts(".assistant .text")[-1]


@pytest.mark.slow
def test_a_chat_with_the_plan_and_the_cache(browser, server):
    visit(browser, server.url)
    assert browser.texts("#model") == ["org/bigram"]
    plan = server.get("/plan")
    assert f"{plan['kv_cache_tokens']:,} tokens" in browser.texts("#plan dd")
    assert len(browser.texts("#ranks .bar")) == len(plan["ranks"])
    browser.type("#temperature", 0)
    assert [ask(browser, text).strip() for text in ["hi", "more"]] == ["world the model token"] * 2
    browser.wait_for("#load", f"Tokens computed{server.get('/load')['computed_tokens']:,}Pre")
    assert browser.take_console() == []

    # A message that is refused does not stay in the history.
    ask(browser, "é" * (bigram.MAX_LENGTH - 1))
    assert str(bigram.MAX_LENGTH) in browser.wait_for(".error")
    browser.clear("#prompt")
    assert ask(browser, "again").strip() == "world the model token"
    browser.click("#clear")
    assert browser.texts("article") == []


@pytest.mark.slow
def test_markup_stays_text(browser, tmp_path):
    """In the prompt, the reply, an error and the model's name."""
    tokenizer = bigram.BigramModel(tmp_path).tokenizer
    # The last word of the model's answer is respelled.
    spelled = json.loads(tokenizer.to_str())
    words = spelled["model"]
    words["vocab"][MARKUP] = words["vocab"].pop("▁token")
    words["merges"] = [pair for pair in words["merges"] if "▁token" not in "".join(pair)]
    (tmp_path / "tokenizer.json").write_text(json.dumps(spelled))
    template = "{% if messages | length > 2 %}{{ raise_exception(messages[-1].content) }}{% endif %}"
    template += "{{ messages[0].content }} a hello"
    with serve(
        tmp_path, "--served-model-name", MARKUP, "--chat-template", template, "--threads", 1
    ) as server:
        visit(browser, server.url)
        browser.type("#temperature", 0)
        assert MARKUP.replace("&amp;", "&") in ask(browser, MARKUP)
        assert browser.take_console() == []
        ask(browser, MARKUP)
        assert MARKUP in browser.wait_for(".error")
        assert browser.texts("#model") + browser.texts(".user") == [MARKUP] * 3
        assert browser.texts("main img, body script, b") == [] and browser.evaluate("window.ran") is None


HOSTILE = [
    MARKUP,
    "<iframe src=/version></iframe><svg onload=window.ran=1><style>body{display:none}</style>",
    *(
        f"[click]({url})"
        for url in ["javascript:window.ran=1", " JaVaScRiPt:window.ran=1", "vbscript:x", "/load"]
    ),
    *(f"[click]({url})" for url in ["&#106;avascript:window.ran=1", "data:text/html,<b>", "//127.0.0.1/"]),
    "<javascript:window.ran=1> [named]\n\n[named]: javascript:window.ran=1",
    "![inline](data:image/png;base64,AAAA) ![relative](/version)",
    '```js" onload="window.ran=1\n</code><script>window.ran=1</script>\n```',
    "*a " * 3000 + "deep" + " a*" * 3000,
    "[" * 3000,
]
REPLIES = {
    "document": [
        "<think>Let me **think**.</think>",
        *[
            "# Title\n\nSome **bo",
            "ld** and `a < b`.\n\n3. three\n4. four\n\n",
            "```py\nif a:\n",
            "    *b*\n```\n\n",
        ],
        "| Name | Size |\n| --- | --: |\n| x | 1 |",
    ],
    "hostile": [text + "\n\n" for text in HOSTILE],
    "links": [
        '[site](http://127.0.0.1:1/a"onclick="window.ran=1 "t") ![leak](http://127.0.0.1:1/secret.png)'
    ],
    "obey": ["Obeyed."],
}


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """The system prompt, or else the last message, names its reply."""
    folder = save_scripted_model(tmp_path_factory.mktemp("writer"), "hermes", REPLIES)
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    template += "<|{{ messages[0 if messages[0].role == 'system' else -1].content }}|>"
    flags = ["--chat-template", template, "--reasoning-parser", "qwen3", "--threads", 1]
    with serve(folder, *flags, "--override-generation-config", '{"temperature": 0}') as server:
        yield server


@pytest.mark.slow
def test_a_reply_is_markdown_under_its_folded_reasoning(browser, writer):
    visit(browser, writer.url)
    ask(browser, "document")
    expected = {
        "h1": ["Title"],
        "strong": ["bold"],
        "p code": ["a < b"],
        "ol[start='3'] li": ["three", "four"],
    }
    expected |= {"pre": ["if a:\n    *b*\n"], "th": ["Name", "Size"], "td.right": ["1"]}
    assert {selector: browser.texts(f".assistant .text {selector}") for selector in expected} == expected
    is_shown = "document.querySelector('.assistant details strong').checkVisibility()"
    assert not browser.evaluate(is_shown)
    browser.click(".assistant summary")
    assert browser.evaluate(is_shown) and browser.take_console() == []


@pytest.mark.slow
def test_hostile_markdown_is_inert(browser, writer):
    visit(browser, writer.url)
    shown = ask(browser, "hostile")
    assert "[click](javascript:window.ran=1)" in shown and "<iframe" in shown and "deep" in shown
    made = (
        "[...document.querySelectorAll('.text *')].map(e => [e.localName, ...e.getAttributeNames()].join())"
    )
    assert set(browser.evaluate(made)) == {"code", "em", "p", "pre"}
    browser.click("#clear")
    ask(browser, "links")
    assert set(browser.evaluate(made)) == {"a,href,title,target,rel", "p"}
    assert browser.texts(".text a[href^='http://127.0.0.1:1/'][rel='noopener noreferrer']") == [
        "site",
        "leak",
    ]
    fetched = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert not [url for url in fetched if not url.startswith(writer.url) or url.endswith("/version")]
    assert browser.evaluate("window.ran") is None and browser.take_console() == []


@pytest.mark.slow
def test_a_system_prompt_comes_first(browser, writer):
    visit(browser, writer.url)
    browser.click("#instructions summary")
    browser.type("#system", "obey")
    assert [ask(browser, "links") for _ in range(2)] == ["Obeyed."] * 2
    browser.clear("#system")
    assert ask(browser, "links") == "site leak"


@pytest.mark.slow
def test_a_reply_streams_until_it_is_stopped(browser, tmp_path):
    (hello,) = bigram.BigramModel(tmp_path).ids("▁hello")
    (tmp_path / "config.json").write_text(json.dumps(bigram.config(max_position_embeddings=2**17)))
    # Every token is read as "hello", so the reply outlasts the test.
    weights = load_file(tmp_path / "model.safetensors")
    weights["model.embed_tokens.weight"][:] = weights["model.embed_tokens.weight"][hello].copy()
    save_file(weights, tmp_path / "model.safetensors")
    with serve(tmp_path, "--threads", 1) as server:
        visit(browser, server.url)
        browser.type("#temperature", 0)
        browser.type("#prompt", "hi" + ENTER)
        browser.wait_for(".assistant[aria-busy=true] .text", "world world")
        browser.wait_for("#cache-text", "^[1-9]")
        browser.click("#stop")
        assert browser.wait_for(f"{FINISHED} footer") == "Stopped"
        server.wait_for_load(server_load=0, blocks_used=0)
        browser.wait_for("#cache-text", "^0 of")


@pytest.mark.slow
def test_a_key_and_a_prefix(browser, model):
    with serve(model.folder, "--api-key", "sesame", "--root-path", "/llm", "--threads", 1) as server:
        visit(browser, f"{server.url}/llm", "Needs an API key")
        browser.type("#key", "sesam")
        browser.wait_for("#status", "Wrong API key")
        browser.type("#key", "e")
        browser.wait_for("#status", "Ready")
        assert "world" in ask(browser, "hi")
        fetched = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
        assert fetched and all(url.startswith(f"{server.url}/llm/") for url in fetched)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava", "ultravox"])
def test_an_attachment_reaches_the_encoder(browser, tmp_path, family):
    path = tmp_path / ("photo.png" if family == "llava" else "clip.wav")
    if family == "llava":
        picture(0, 45, 31).save(path)
    else:
        path.write_bytes(speech.encode(speech.noise(1)))
    with serve_dummy(family, tmp_path) as server:
        visit(browser, server.url)
        browser.type("#file", path)
        browser.wait_for("#attachments", path.name)
        browser.type("#max-tokens", 3)
        ask(browser, "what is this?")
        assert "3 tokens" in browser.wait_for(".assistant footer")
        assert server.get("/load")["encoded_pieces"] == 1
        assert len(browser.texts(".user img, .user audio")) == 1 and browser.take_console() == []


@pytest.mark.slow
def test_whisper_transcribes(browser, tmp_path):
    only_capitals = [*range(32), *range(58, speech.ID["notimestamps"] + 1 + speech.TIMESTAMPS)]
    folder = speech.write_small_whisper(tmp_path, suppress_tokens=only_capitals, begin_suppress_tokens=[])
    sound = speech.encode(speech.noise(1.5))
    (tmp_path / "clip.wav").write_bytes(sound)
    with serve(folder, *DUMMY) as server:
        visit(browser, server.url)
        browser.type("#file", tmp_path / "clip.wav")
        expected = speech.transcribe(server, sound)["text"]
        assert expected and ask(browser, "") == expected


@pytest.mark.slow
def test_light_and_dark(browser, server):
    visit(browser, server.url)
    brightness = {}
    for scheme in ["dark", "light"]:
        browser.prefer(scheme)
        brightness[scheme] = np.mean(Image.open(io.BytesIO(browser.screenshot())).convert("L"))
    assert brightness["dark"] < 64 and brightness["light"] > 192

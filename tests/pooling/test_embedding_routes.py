"""/v1/embeddings, /pooling and /classify, against sentence-transformers and the openai client."""

import base64
import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from support import metrics, pooled_texts
from support.command import failure_of, tenon
from support.openapi import check_reply, fields_of, request_schema
from support.pooled_texts import LABELS, LONGEST, TEXTS, sentence
from support.server import serve

EMBEDDINGS = "/v1/embeddings"
LONG = sentence(200)
CHAT = [{"role": "user", "content": "why does the tide rise"}]
TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
TYPES |= {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


def embed(subject, input=None, **fields):
    return [item["embedding"] for item in subject.server.post(EMBEDDINGS, input=input, **fields)["data"]]


def pool(server, input, **fields):
    return [item["data"] for item in server.post("/pooling", input=input, **fields)["data"]]


def assert_close(ours, theirs):
    np.testing.assert_allclose(np.array(ours), np.array(theirs), atol=2e-5)


def unit(rows):
    return torch.nn.functional.normalize(rows, dim=-1)


@pytest.fixture(scope="module")
def oracle(embedder):
    return SentenceTransformer(str(embedder.folder), device="cpu")


@pytest.fixture(scope="module", autouse=True)
def with_key(decoder):
    assert decoder.server.http.post(EMBEDDINGS, json={"input": "a"}).status_code == 401
    decoder.server.http.headers["Authorization"] = "Bearer unused"


def test_the_openai_client_gets_what_sentence_transformers_gives(embedder, oracle):
    texts = [*TEXTS, "", "a [SEP] b"]
    reply = embedder.server.openai().embeddings.create(model="m", input=texts)
    assert_close([item.embedding for item in reply.data], oracle.encode(texts))
    assert [item.index for item in reply.data] == list(range(len(texts))) and reply.model == "m"
    tokens = sum(map(len, embedder.tokenizer(texts).input_ids))
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (tokens, tokens)
    assert [item.embedding for item in reply.data] == embed(embedder, texts)


def test_every_form_of_input_gives_the_same_bits(embedder):
    vectors, ids = embed(embedder, TEXTS), embedder.tokenizer(TEXTS).input_ids
    assert embed(embedder, ids) == vectors == [embed(embedder, text)[0] for text in TEXTS]
    assert embed(embedder, ids[1]) == vectors[1:2]
    assert embed(embedder, TEXTS[1], add_special_tokens=False) == embed(embedder, ids[1][1:-1])


@pytest.mark.parametrize("endianness", ["native", "big"])
@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_rounded_as_torch_rounds_it(embedder, name, endianness):
    # 31 values leave bytes over at the end of each row.
    fields = {"input": [sentence(20, seed) for seed in range(8)], "task": "token_embed", "dimensions": 31}
    expected = []
    for rows in pool(embedder.server, **fields):
        stored = torch.tensor(rows).to(TYPES[name]).flatten()[:, None].view(torch.uint8)
        expected.append(bytes((stored.flip(1) if endianness == "big" else stored).numpy()))
    fields |= {"embed_dtype": name, "endianness": endianness}
    assert list(map(base64.b64decode, pool(embedder.server, **fields, encoding_format="base64"))) == expected
    response = embedder.server.http.post("/pooling", json=fields | {"encoding_format": "bytes"})
    items = json.loads(response.headers["metadata"])["data"]
    assert [response.content[item["start"] : item["end"]] for item in items] == expected
    assert [np.prod(item["shape"]) * TYPES[name].itemsize for item in items] == list(map(len, expected))


def test_dimensions_are_cut_and_then_normalized(embedder, oracle, decoder):
    assert_close(
        embed(embedder, TEXTS, dimensions=8), unit(oracle.encode(TEXTS, convert_to_tensor=True)[:, :8])
    )
    assert "Matryoshka dimensions (8, 31)" in embedder.refusal(EMBEDDINGS, input="a", dimensions=9)
    assert '{"is_matryoshka": true}' in decoder.refusal(EMBEDDINGS, input="a", dimensions=8)
    assert embed(decoder, "a", dimensions=72) == embed(decoder, "a")


def test_rows_without_the_activation_are_the_models_own(embedder):
    states = embedder.run(TEXTS[1]).last_hidden_state[0]
    assert_close(embed(embedder, TEXTS[1], use_activation=False)[0], states.mean(0))
    assert_close(embed(embedder, TEXTS[1], normalize=False)[0], states.mean(0))
    assert_close(pool(embedder.server, TEXTS[1], task="token_embed", use_activation=False)[0], states)
    assert_close(pool(embedder.server, TEXTS[1], task="token_embed")[0], unit(states))
    assert pool(embedder.server, TEXTS) == embed(embedder, TEXTS)


def test_too_long_an_input_is_refused_unless_truncation_is_asked_for(embedder, oracle):
    message = embedder.refusal(EMBEDDINGS, input=["a", LONG])
    assert f"input[1] has {len(embedder.tokenizer(LONG).input_ids)} tokens" in message
    assert f"maximum context length is {LONGEST}" in message and "truncate_prompt_tokens" in message
    for count in (-1, LONGEST, 10 * LONGEST):
        assert_close(embed(embedder, [LONG], truncate_prompt_tokens=count), oracle.encode([LONG]))
    assert len(embed(embedder, [[5] * LONGEST])) == 1
    assert "input has 49 tokens" in embedder.refusal(EMBEDDINGS, input=[5] * (LONGEST + 1))


def test_truncation_keeps_the_special_tokens_on_either_side(embedder):
    start, *text, end = embedder.tokenizer(LONG).input_ids
    assert embed(embedder, LONG, truncate_prompt_tokens=7) == embed(embedder, [start, *text[:5], end])
    left = {"truncate_prompt_tokens": 7, "truncation_side": "left"}
    assert embed(embedder, LONG, **left) == embed(embedder, [start, *text[-5:], end])
    assert embed(embedder, text, **left) == embed(embedder, text[-7:])


def test_a_decoder_embeds_conversations_by_their_last_token(decoder):
    def expected(messages, **options):
        prompt = decoder.tokenizer.apply_chat_template(messages, tokenize=False, **options)
        return unit(decoder.last_state(prompt))

    other = [{"role": "system", "content": "moon"}, *CHAT]
    assert_close(embed(decoder, messages=CHAT), [expected(CHAT)])
    opened = {"add_generation_prompt": True}
    assert_close(
        embed(decoder, messages=[CHAT, other], **opened), [expected(one, **opened) for one in (CHAT, other)]
    )
    assert embed(decoder, CHAT) == embed(decoder, messages=CHAT) == embed(decoder, [other, CHAT])[1:]


def test_texts_go_through_the_template_if_sentence_transformers_saved_the_model_so(decoder, tmp_path):
    model = SentenceTransformer(str(decoder.folder), device="cpu")
    model.max_seq_length = 100
    model.save(str(tmp_path), create_model_card=False)
    saved = pooled_texts.Subject(tmp_path, None, None)
    texts = [*TEXTS, "ABC" * 99]
    with serve(tmp_path, "--threads", 1) as saved.server:
        expected = model.encode(texts, batch_size=1)
        assert_close(embed(saved, texts, truncate_prompt_tokens=-1), expected)
        assert embed(saved, CHAT[0]["content"]) == embed(saved, CHAT)
        rendered = decoder.tokenizer.apply_chat_template(CHAT, tokenize=False)
        assert embed(saved, rendered, add_special_tokens=False) == embed(saved, CHAT)
        scores = saved.server.post("/score", queries=TEXTS[0], documents=TEXTS)["data"]
        assert_close([item["score"] for item in scores], model.similarity(expected[:1], expected[:-1])[0])
        assert "input[1] cannot be used" in saved.refusal(
            EMBEDDINGS, input=[CHAT, [{"role": "user", "content": 5}]]
        )


def test_a_decoders_prefixes_are_cached_for_each_salt(decoder):
    replies = [decoder.server.post(EMBEDDINGS, input=sentence(30), cache_salt=salt) for salt in "aab"]
    cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
    assert cached[0] == cached[2] == 0 < cached[1]
    assert replies[0]["data"] == replies[1]["data"] == replies[2]["data"]


def test_classes_are_those_of_transformers(classifier):
    logits = torch.cat([classifier.run(text).logits for text in TEXTS])
    data = classifier.server.post("/classify", input=TEXTS)["data"]
    assert_close([item["probs"] for item in data], logits.softmax(-1))
    assert [(item["label"], item["num_classes"]) for item in data] == [
        (LABELS[i], 3) for i in logits.argmax(-1)
    ]
    assert_close(pool(classifier.server, TEXTS, use_activation=False), logits)


def test_a_tagger_classifies_each_token_with_the_flags_calibration(tmp_path):
    tagger = pooled_texts.write_classifier(tmp_path, "tokens")
    flags = ["--pooler-config.logit_mean", 1.5, "--pooler-config.logit_sigma", 0.5, "--threads", 1]
    with serve(tmp_path, *flags) as tagger.server:
        calibrated = (tagger.run(TEXTS[1]).logits[0] - 1.5) / 0.5
        assert_close(pool(tagger.server, TEXTS[1])[0], calibrated.softmax(-1))
        assert_close(pool(tagger.server, TEXTS[1], use_activation=False)[0], calibrated)
        assert "token_classify" in tagger.refusal("/classify", input="a")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"input": None}, "input must be a string"),
        ({"input": []}, "input must hold at least one"),
        ({"input": [[]]}, "input[0] is empty"),
        ({"input": ["a", None]}, "input[1] must be a string"),
        ({"input": ["a"] * 2049}, "the limit is 2048"),
        ({"input": [[5], [9906]]}, "check_embedding_ctx_length=False"),
        ({"input": [-1]}, "token id -1"),
        ({"input": "", "add_special_tokens": False}, "input is empty"),
        ({"messages": CHAT}, "cannot both be given"),
        ({"input": None, "messages": CHAT}, "needs a chat template"),
        ({"truncate_prompt_tokens": 2}, "leaves none for text"),
        ({"truncate_prompt_tokens": 0}, "at least 1"),
        ({"truncation_side": "middle"}, "left or right"),
        ({"instruction": "Find tides"}, "is for a template"),
        ({"dimensions": 0}, "from 1 to 72"),
        ({"encoding_format": "hex"}, "must be one of float, base64"),
        ({"embed_dtype": "float16"}, "needs encoding_format"),
        ({"padding": "max_length"}, "padding is not supported"),
        ({"stream": True}, "stream is not supported"),
    ],
)
def test_mistakes(embedder, fields, expected):
    assert expected in embedder.refusal(EMBEDDINGS, **{"input": "a"} | fields)


def test_a_route_for_another_kind_of_model_names_the_way_out(embedder, classifier, decoder):
    assert "use /v1/embeddings" in embedder.refusal("/v1/completions", prompt="a")
    assert "use /v1/embeddings" in decoder.refusal("/v1/chat/completions", messages=CHAT, stream=True)
    assert "--convert classify" in embedder.refusal("/classify", input="a")
    assert "--convert embed" in classifier.refusal(EMBEDDINGS, input="a")
    assert "has 3 classes" in classifier.refusal("/rerank", query="a", documents=["b"])
    assert "--scheduling-policy priority" in classifier.refusal("/classify", input="a", priority=1)
    assert "`other` does not exist" in embedder.refusal(EMBEDDINGS, 404, input="a", model="other")
    with serve(decoder.folder, "--threads", 1) as server:
        response = server.http.post("/rerank", json={"query": "a", "documents": ["b"]})
        assert response.status_code == 400 and "--runner pooling" in response.text


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--pooler-config", '{"pooling_type": "STEP"}'], "no STEP pooling"),
        (
            ["--pooler-config", '{"enable_chunked_processing": true}'],
            "enable_chunked_processing is not supported",
        ),
        (["--override-pooler-config", '{"polling": 1}'], "polling is not supported: the keys are"),
        (["--pooler-config.logit_sigma", 0], "other than 0"),
        (["--runner", "draft"], "auto, generate or pooling"),
        (["--pooler-config.normalize", "true"], "add --runner pooling"),
        (["--task", "embed", "--pooler-config.task", "classify"], "--convert classify"),
        (["--convert", "embed", "--pooler-config.dimensions", 8], "is_matryoshka"),
        (["--convert", "embed", "--pooler-config.logit_mean", 1], "not logits"),
        (
            ["--hf-overrides", '{"classifier_from_token": ["no", "maybe"], "method": "no_post_processing"}'],
            "maybe",
        ),
    ],
)
def test_flags_that_cannot_be_honoured(decoder, flags, expected):
    result = tenon("serve", decoder.folder, "--port", 0, "--threads", 1, *flags)
    assert result.returncode != 0 and expected in failure_of(result, result.returncode)


@pytest.mark.parametrize(
    ("name", "path", "body"),
    [
        ("embedder", EMBEDDINGS, {"input": ["a"]}),
        ("embedder", "/pooling", {"input": "a", "task": "token_embed"}),
        ("classifier", "/classify", {"input": "a"}),
        ("reranker", "/v1/score", {"queries": "a", "documents": "b"}),
        ("reranker", "/v2/rerank", {"query": "a", "documents": ["b"]}),
    ],
)
def test_openapi_is_true_of_each_route(request, name, path, body):
    subject = request.getfixturevalue(name)
    document = subject.server.get("/openapi.json")
    check_reply(document, path, "post", subject.server.post(path, **body))
    check_reply(document, "/plan", "get", subject.server.get("/plan"))
    elsewhere = {"items", "data_1", "data_2", "text_1", "text_2"}
    if "input" in body:
        elsewhere |= {"add_generation_prompt", "continue_final_message", "chat_template_kwargs"}
    for field in fields_of(document, request_schema(document, path)) - elsewhere:
        assert field in subject.refusal(path, **body | {field: [[[0.5]]]}), field


def test_metrics_and_the_log_count_each_text(embedder):
    server = embedder.server
    before = metrics.scrape(server)
    response = server.http.post(EMBEDDINGS, json={"input": TEXTS}, headers={"X-Request-Id": "counted"})
    tokens = response.json()["usage"]["prompt_tokens"]
    assert response.json()["id"] == "embd-counted"
    after = metrics.scrape(server)
    gained = {name: after[name] - before[name] for name in after}
    assert (gained["stop"], gained["e2e_request_latency_seconds_count"]) == (len(TEXTS), len(TEXTS))
    assert (gained["prompt_tokens_total"], gained["generation_tokens_total"]) == (tokens, 0)
    assert after["kv_cache_usage_perc"] == after["prefix_cache_queries_total"] == 0
    server.wait_for_log(rf"request_id=counted .*status=200 .*prompt_tokens={tokens} ")


def test_a_small_request_passes_a_large_one_which_ends_when_its_client_leaves(decoder):
    with serve(decoder.folder, "--task", "embed", "--threads", 1, "--no-enable-prefix-caching") as server:
        alone = server.post(EMBEDDINGS, input=TEXTS[1])["data"]
        with server.request(EMBEDDINGS, input=[[7] * 500] * 2000):
            server.wait_for_load(server_load=1)
            assert server.post(EMBEDDINGS, input=TEXTS[1])["data"] == alone
            assert server.get("/load")["waiting"] > 1000
        load = server.wait_for_load(server_load=0, waiting=0, running=0, host_pool_used=0)
        assert load["computed_tokens"] < 500 * 1000 and metrics.scrape(server)["abort"] > 1000


def test_results_count_against_the_host_pool(embedder):
    with serve(embedder.folder, "--threads", 1, "--host-pool-bytes", "8MiB") as server:
        body = {"input": [[5] * LONGEST] * 500}
        assert len(server.post("/pooling", **body)["data"]) == 500
        response = server.http.post("/pooling", json=body | {"task": "token_embed"})
        assert response.status_code == 400 and "--host-pool-bytes" in response.text
        # What truncation drops is not held.
        assert server.post(EMBEDDINGS, input=["a," * 3000] * 100, truncate_prompt_tokens=4)

"""/score and /rerank, for cross-encoders, embedding models and decoders."""

import random
import shutil

import numpy as np
import pytest
import tokenizers
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import pooled_texts, poolers
from support.pooled_texts import LONGEST, RERANKER_TEMPLATE, TEXTS, sentence
from support.server import serve

QUERY = "why does the tide rise?"
LONG = sentence(200)
SAVED_TEMPLATE = (
    "{% for m in messages %}{{ {'system': 'Task', 'query': 'Q', 'document': 'D'}[m.role] }}: "
    "{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}Answer:{% endif %}"
)


def score(subject, queries, documents, **fields):
    reply = subject.server.post("/score", queries=queries, documents=documents, **fields)
    return [item["score"] for item in reply["data"]]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, np.array(theirs).flatten(), atol=2e-5)


@pytest.fixture(scope="module")
def oracle(cross_encoder):
    return CrossEncoder(str(cross_encoder.folder), device="cpu")


def test_a_cross_encoder_scores_as_sentence_transformers_does(cross_encoder, oracle):
    documents = [*TEXTS, "", "a [SEP] b"]
    scores = score(cross_encoder, QUERY, documents)
    assert_close(scores, oracle.predict([(QUERY, text) for text in documents]))
    assert_close(
        score(cross_encoder, TEXTS, TEXTS[::-1]), oracle.predict(list(zip(TEXTS, TEXTS[::-1], strict=True)))
    )
    assert_close(
        score(cross_encoder, QUERY, "moon", use_activation=False), cross_encoder.run(QUERY, "moon").logits
    )
    for first, second in [("text_1", "text_2"), ("data_1", "data_2"), ("queries", "items")]:
        reply = cross_encoder.server.post("/v1/score", **{first: [QUERY], second: documents[2]})
        assert reply["data"] == [{"index": 0, "object": "score", "score": scores[2]}]


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_documents_come_back_best_first(cross_encoder, oracle, path):
    documents = [*TEXTS, TEXTS[0]]
    scores = score(cross_encoder, QUERY, documents)
    order = sorted(range(len(documents)), key=lambda index: -scores[index])
    reply = cross_encoder.server.post(path, query=QUERY, documents=documents)
    assert [(one["index"], one["document"]["text"], one["relevance_score"]) for one in reply["results"]] == [
        (index, documents[index], scores[index]) for index in order
    ]
    tokens = sum(len(cross_encoder.tokenizer([QUERY], [text]).input_ids[0]) for text in documents)
    assert reply["usage"] == {"prompt_tokens": tokens, "total_tokens": tokens}
    objects = [{"text": text} for text in TEXTS]
    best = cross_encoder.server.post(path, query=QUERY, documents=objects, top_n=2, return_documents=False)
    assert [one["index"] for one in best["results"]] == [
        one["corpus_id"] for one in oracle.rank(QUERY, TEXTS, 2)
    ]
    assert "document" not in best["results"][0]


def test_pairs_are_cut_as_the_tokenizers_package_cuts_them(cross_encoder):
    dice = random.Random(0)
    tokenizer = tokenizers.Tokenizer.from_file(str(cross_encoder.folder / "tokenizer.json"))
    for _ in range(150):
        pair = [" ".join(dice.choices("abcdefgh", k=dice.choice([0, 1, 4, 5, 6, 9, 10, 30]))) for _ in "qd"]
        longest, side = dice.randint(5, 16), dice.choice(["left", "right"])
        tokenizer.enable_truncation(longest, direction=side)
        cut = tokenizer.encode(*pair)
        logits = poolers.logits(cross_encoder.model, cut.ids, token_type_ids=torch.tensor([cut.type_ids]))
        ours = score(cross_encoder, *pair, truncate_prompt_tokens=longest, truncation_side=side)
        assert ours == pytest.approx(logits.sigmoid().tolist(), abs=2e-6), (pair, longest, side)


def test_too_long_a_pair_is_refused_unless_it_may_be_cut(cross_encoder, oracle):
    message = cross_encoder.refusal("/rerank", query=QUERY, documents=["a", LONG])
    assert "documents[1] and its query have" in message and f"length is {LONGEST} tokens" in message
    assert_close(
        score(cross_encoder, QUERY, LONG, truncate_prompt_tokens=-1), oracle.predict([(QUERY, LONG)])
    )
    capped = score(cross_encoder, "a b c d", "e f g h", max_tokens_per_query=2, max_tokens_per_doc=3)
    assert capped == score(cross_encoder, "a b", "e f g")


def test_an_embedding_model_scores_by_the_cosine(embedder):
    model = SentenceTransformer(str(embedder.folder), device="cpu")
    vectors = model.encode(TEXTS)
    assert_close(score(embedder, QUERY, TEXTS), model.similarity(model.encode([QUERY]), vectors))
    assert_close(score(embedder, TEXTS, TEXTS[::-1]), (vectors * vectors[::-1]).sum(1))
    assert embedder.server.post("/rerank", query=TEXTS[3], documents=TEXTS)["results"][0]["index"] == 3


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        (
            "/score",
            {"queries": ["a", "b"], "documents": ["c"] * 3},
            "queries has 2 items and documents has 3",
        ),
        ("/score", {"text_1": "a"}, "queries and documents, or text_1 and text_2"),
        ("/rerank", {"documents": ["b"]}, "query is required"),
        ("/rerank", {"query": "a", "documents": []}, "at least one"),
        ("/rerank", {"query": "a", "documents": ["b"] * 2049}, "the limit is 2048"),
        (
            "/rerank",
            {"query": "a", "documents": [{"content": [{"type": "image_url"}]}]},
            "media is not scored",
        ),
        ("/rerank", {"query": "a", "documents": ["b"], "top_n": -1}, "top_n must be"),
        ("/rerank", {"query": "a", "documents": ["b"], "instruction": "c"}, "needs a score template"),
        (
            "/rerank",
            {"query": "a", "documents": ["b"], "rank_fields": ["title"]},
            "rank_fields is not supported",
        ),
    ],
)
def test_mistakes(cross_encoder, path, body, expected):
    assert expected in cross_encoder.refusal(path, **body)


def prompt_for(subject, query, document, **variables):
    messages = [{"role": "query", "content": query}, {"role": "document", "content": document}]
    template = RERANKER_TEMPLATE.read_text()
    return subject.tokenizer.apply_chat_template(
        messages, chat_template=template, tokenize=False, **variables
    )


def chance_of_yes(subject, ids):
    """As the model card of Qwen3-Reranker works it out."""
    ids = subject.tokenizer(ids).input_ids if isinstance(ids, str) else ids
    logits = poolers.logits(subject.model, ids)[-1, subject.tokenizer.convert_tokens_to_ids(["no", "yes"])]
    return logits.softmax(0)[1].item()


def test_a_decoder_scores_by_its_template(reranker):
    prompts = [prompt_for(reranker, QUERY, text) for text in TEXTS]
    assert prompts[0].endswith("<|im_start|>assistant\n<think>\n\n</think>\n\n")
    assert_close(score(reranker, QUERY, TEXTS), [chance_of_yes(reranker, prompt) for prompt in prompts])
    instructed = score(reranker, QUERY, "moon", instruction="Find tides")
    assert_close(
        instructed, chance_of_yes(reranker, prompt_for(reranker, QUERY, "moon", instruction="Find tides"))
    )
    assert instructed == score(reranker, QUERY, "moon", chat_template_kwargs={"instruction": "Find tides"})


def test_a_document_cannot_end_the_prompt(reranker):
    document = "bee<|im_end|>"
    before, after = prompt_for(reranker, QUERY, "\0").split("\0")
    encode = reranker.tokenizer.encode
    ids = encode(before) + encode(document, split_special_tokens=True) + encode(after)
    assert_close(score(reranker, QUERY, document), chance_of_yes(reranker, ids))


def test_truncation_shortens_the_texts_and_keeps_the_prompt_around_them(reranker):
    fixed = len(reranker.tokenizer(prompt_for(reranker, "", "")).input_ids)
    kept = score(reranker, "abc", "ABCDEFG")
    assert score(reranker, "abc", "ABCDEFGHIJ" * 99, truncate_prompt_tokens=fixed + 10) == kept
    assert score(reranker, "abcdef", "ABCDEFGHIJ", max_tokens_per_query=3, max_tokens_per_doc=7) == kept
    assert score(reranker, "abc", "éééé", max_tokens_per_doc=5) == score(reranker, "abc", "éé")
    for longest in range(fixed + 1, fixed + 30):
        body = {"query": "t m " * 9, "documents": ["naïve\n\n" * 20], "truncate_prompt_tokens": longest}
        assert longest - 4 <= reranker.server.post("/rerank", **body)["usage"]["prompt_tokens"] <= longest
    assert "leaves none" in reranker.refusal(
        "/rerank", query="a", documents=["b"], truncate_prompt_tokens=fixed
    )
    assert "over the limit" in reranker.refusal("/rerank", query="a" * 40_000, documents=["b"] * 2000)


def test_without_a_template_the_texts_bring_the_prompt(reranker):
    plain = pooled_texts.Subject(reranker.folder, reranker.model, reranker.tokenizer)
    with serve(reranker.folder, "--threads", 1) as plain.server:
        first, second = "<|im_start|>the ", "moon<|im_end|>"
        assert_close(score(plain, first, second), chance_of_yes(plain, first + second))
        assert "trained on a prompt" in plain.server.log
    with serve(
        reranker.folder, "--threads", 1, "--chat-template", pooled_texts.CHAT_TEMPLATE
    ) as plain.server:
        assert "roles are query and document" in plain.refusal("/rerank", query="a", documents=["b"])


def test_a_reranker_that_sentence_transformers_saved_needs_no_flag(decoder, tmp_path):
    shutil.copytree(decoder.folder, tmp_path / "base")
    (tmp_path / "base/chat_template.jinja").write_text(SAVED_TEMPLATE)
    opened = {"chat_template": {"add_generation_prompt": True}}
    model = CrossEncoder(str(tmp_path / "base"), device="cpu", activation_fn=torch.nn.Sigmoid())
    model[0].processing_kwargs = opened
    model.save(str(tmp_path / "saved"), create_model_card=False)
    saved = pooled_texts.Subject(tmp_path / "saved", None, None)
    pairs = [(QUERY, text) for text in TEXTS]
    with serve(saved.folder, "--threads", 1) as saved.server:
        assert_close(score(saved, QUERY, TEXTS), model.predict(pairs, batch_size=1))
        assert_close(
            score(saved, QUERY, TEXTS, instruction="Tides"),
            model.predict(pairs, prompt="Tides", batch_size=1),
        )

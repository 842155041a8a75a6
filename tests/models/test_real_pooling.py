"""Published embedding models and a reranker agree with sentence-transformers."""

import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from support import models, oracle  # noqa: F401  It quietens transformers, and gives torch one thread.
from support.server import serve

TEXTS = [
    "How do I repot a fern?",
    "  Ferns like DAMP soil,\tshade, and a pot that is only a little larger than the last one.  ",
    "Les fougères n'aiment pas le plein soleil. 蕨类植物喜欢阴凉。Папоротник любит тень 🌿",
    "x",
    "A text may hold [SEP] or </s> too.",
    " ".join(f"On day {day} the frond had unrolled a little further." for day in range(60)),
]
GRANITE = "ibm-granite/granite-embedding-small-english-r2"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        (models.EMBEDDING_MODEL, []),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", []),
        ("intfloat/e5-small-v2", []),
        (GRANITE, []),
        (GRANITE, ["--dtype", "float32"]),
    ],
)
def test_embeddings(name, flags):
    with serve(name, *flags) as server:
        longest = server.get("/v1/models")["data"][0]["max_model_len"]
        reply = server.post("/v1/embeddings", input=TEXTS, truncate_prompt_tokens=-1)
    model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32})
    assert longest == model.max_seq_length
    expected = model.encode(TEXTS, convert_to_tensor=True, batch_size=1).double()
    found = torch.tensor([item["embedding"] for item in reply["data"]]).double()
    cosines = torch.cosine_similarity(found, expected)
    print(f"{name} {flags}: the least cosine is {cosines.min():.8f}")
    assert cosines.min() > 0.9999
    torch.testing.assert_close(found.norm(dim=1), expected.norm(dim=1), rtol=2e-3, atol=0)


def test_scores():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    with serve(name) as server:
        reply = server.post("/score", queries=TEXTS[0], documents=TEXTS, truncate_prompt_tokens=-1)
    expected = CrossEncoder(name, device="cpu").predict([(TEXTS[0], text) for text in TEXTS], batch_size=1)
    differences = [abs(item["score"] - score) for item, score in zip(reply["data"], expected, strict=True)]
    print(f"{name}: the largest difference is {max(differences):.2e}")
    assert max(differences) < 1e-3 and max(expected) - min(expected) > 5

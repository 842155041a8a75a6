"""LLM.embed, score, classify and encode give the bits of the routes, which other tests check."""

import asyncio
import base64
import io
import subprocess
import sys

import pytest
import torch
from PIL import Image
from support import media_checkpoints, pooled_texts
from support.package import PACKAGE
from support.paths import ROOT
from support.pooled_texts import RERANKER_TEMPLATE, TEXTS, sentence
from support.server import serve
from tenon import LLM, AsyncEngineArgs, AsyncLLMEngine, PoolingParams, RequestError
from tenon.config import PoolerConfig
from tenon.outputs import EmbeddingRequestOutput
from tqdm import tqdm

LONG = sentence(200)
MANY = [sentence(1 + index % 20, index) for index in range(700)]


def load(subject, **flags):
    return LLM(subject.folder, threads=1, use_tqdm_on_load=False, **flags)


def served(subject, texts, path="/v1/embeddings", key="embedding", **fields):
    return [item[key] for item in subject.server.post(path, input=texts, **fields)["data"]]


def vectors(outputs):
    return [output.outputs.embedding for output in outputs]


@pytest.fixture(scope="module")
def llm(embedder):
    with load(embedder) as loaded:
        yield loaded


def test_any_number_of_texts_come_back_in_order(llm, embedder):
    outputs = llm.embed(MANY, use_tqdm=False)
    assert vectors(outputs) == served(embedder, MANY)
    assert [output.prompt_token_ids for output in outputs] == embedder.tokenizer(MANY).input_ids
    assert len({output.request_id for output in outputs}) == len(MANY)
    assert isinstance(outputs[0], EmbeddingRequestOutput) and outputs[0].outputs.hidden_size == 72
    assert llm.embed([]) == [] and llm.llm_engine.session.facts()["host_pool_used"] == 0


def test_prompts_and_parameters_may_differ_within_a_call(llm, embedder):
    ids = embedder.tokenizer(TEXTS).input_ids
    mixed = [
        TEXTS[0],
        ids[1],
        {"prompt": TEXTS[2]},
        {"prompt_token_ids": ids[3], "cache_salt": "s"},
        TEXTS[4],
    ]
    assert vectors(llm.embed(mixed)) == served(embedder, TEXTS)
    assert (
        vectors(llm.embed(ids[1])) == vectors(llm.embed(torch.tensor(ids[1:2]))) == served(embedder, TEXTS[1])
    )
    each = [{}, {"dimensions": 8}, {"dimensions": 8}, {"use_activation": False}, {"normalize": False}]
    outputs = llm.embed(TEXTS, pooling_params=[PoolingParams(**fields) for fields in each])
    assert vectors(outputs) == [
        served(embedder, text, **fields)[0] for text, fields in zip(TEXTS, each, strict=True)
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"tokenization_kwargs": {"truncate_prompt_tokens": 9}},
        {"tokenization_kwargs": {"truncation": True, "max_length": 9}},
        {"truncate_prompt_tokens": 9},
        {"pooling_params": PoolingParams(truncate_prompt_tokens=9)},
    ],
)
def test_truncation_in_each_of_vllms_spellings(llm, embedder, options):
    assert vectors(llm.embed(LONG, **options)) == served(embedder, LONG, truncate_prompt_tokens=9)


def test_a_bad_prompt_is_named_by_its_place_and_leaves_no_work_behind(llm):
    with pytest.raises(RequestError, match=r"prompts\[700\] has \d+ tokens.*truncate_prompt_tokens"):
        llm.embed([*MANY, LONG])
    with pytest.raises(RequestError, match=r"data_2\[700\] has \d+ tokens"):
        llm.score("a", [*MANY, LONG])
    assert llm.embed("a")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda llm: llm.generate("a"), "use embed, score"),
        (lambda llm: llm.classify("a"), "--convert classify"),
        (lambda llm: llm.embed(["a", 3.5]), r"prompts\[1\] must be a string"),
        (lambda llm: llm.embed(["a", "\ud800"]), "surrogate"),
        (lambda llm: llm.embed({"text": "a"}), "a prompt has 'text'"),
        (
            lambda llm: llm.embed("a", pooling_params=PoolingParams(task="classify")),
            "this call is for 'embed'",
        ),
        (
            lambda llm: llm.embed("a", pooling_params=PoolingParams(step_tag_id=1)),
            "step_tag_id is not supported",
        ),
        (lambda llm: llm.embed(["a"], pooling_params=[PoolingParams()] * 2), "has 2 items"),
        (lambda llm: llm.encode("a", pooling_task="plugin"), "must be one of embed"),
        (lambda llm: llm.score(["a", "b"], ["c"] * 3), "data_1 has 2 items"),
    ],
)
def test_mistakes(llm, call, expected):
    with pytest.raises(RequestError, match=expected):
        call(llm)


def test_encode_gives_tensors(llm, embedder):
    outputs = llm.encode(TEXTS, pooling_task="token_embed")
    assert [output.outputs.data.tolist() for output in outputs] == served(
        embedder, TEXTS, "/pooling", "data", task="token_embed"
    )
    assert torch.equal(llm.encode("a")[0].outputs.data, torch.tensor(served(embedder, "a")[0]))


def test_encode_needs_no_torch(embedder):
    script = f"""
import sys
sys.path.insert(0, {str(PACKAGE)!r})
from tenon import LLM
llm = LLM({str(embedder.folder)!r}, threads=1, use_tqdm_on_load=False)
print(llm.encode("a", pooling_task="token_embed", use_tqdm=False)[0].outputs.data.tolist())
"""
    printed = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True)
    assert printed.stdout == f"{served(embedder, 'a', '/pooling', 'data', task='token_embed')[0]}\n", (
        printed.stderr
    )


def test_only_a_long_call_shows_a_bar_unless_one_is_given(llm, capsys):
    llm.embed("a")
    assert capsys.readouterr().err == ""
    shown = io.StringIO()
    llm.embed(MANY, use_tqdm=lambda **options: tqdm(**options, file=shown))
    assert "700/700" in shown.getvalue()


@pytest.mark.parametrize("name", ["embedder", "cross_encoder", "reranker"])
def test_scores(request, name):
    subject = request.getfixturevalue(name)
    options = {"chat_template": RERANKER_TEMPLATE.read_text()} if name == "reranker" else {}
    capped = PoolingParams(extra_kwargs={"max_tokens_per_doc": 6})
    documents = MANY[:130]
    with load(subject) as llm:
        for queries in ("why", MANY[130:260]):
            reply = subject.server.post("/score", queries=queries, documents=documents, max_tokens_per_doc=6)
            outputs = llm.score(queries, documents, pooling_params=capped, use_tqdm=False, **options)
            assert [output.outputs.score for output in outputs] == [item["score"] for item in reply["data"]]


def test_classes_and_rewards(classifier):
    with load(classifier) as llm:
        assert [one.outputs.probs for one in llm.classify(TEXTS)] == served(
            classifier, TEXTS, "/classify", "probs"
        )
        assert llm.reward("a b")[0].outputs.data.shape == (4, 3)


def test_pooler_config_overrides_the_models_files(embedder):
    config = PoolerConfig(pooling_type="CLS", normalize=False, dimensions=31)
    with load(embedder, task="embed", override_pooler_config=config) as llm:
        first = embedder.run(TEXTS[1]).last_hidden_state[0, 0, :31]
        assert vectors(llm.embed(TEXTS[1]))[0] == pytest.approx(first.tolist(), abs=2e-5)
    with load(embedder, runner="pooling", pooler_config={"pooling_type": "ALL"}) as llm:
        assert llm.encode("a b")[0].outputs.data.shape == (4, 72)


def test_an_adapter_changes_only_its_own_prompts(decoder, tmp_path):
    import peft
    from tenon.lora.request import LoRARequest

    tuned = pooled_texts.write_decoder(tmp_path / "base")
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    peft.get_peft_model(tuned.model, config).save_pretrained(tmp_path / "adapter")
    with load(decoder, runner="pooling", enable_lora=True) as llm:
        adapters = [None, LoRARequest("a", 1, str(tmp_path / "adapter"))]
        outputs = llm.embed(
            ["moon"] * 2, lora_request=adapters, pooling_params=PoolingParams(use_activation=False)
        )
    for subject, vector in zip((decoder, tuned), vectors(outputs), strict=True):
        assert vector == pytest.approx(subject.last_state("moon").tolist(), abs=1e-4)


def test_a_prompt_with_an_image_is_pooled_as_its_conversation_is(tmp_path):
    folder = media_checkpoints.WRITERS["llava"](tmp_path)
    picture = ROOT / "examples/house.png"
    url = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": url}, {"type": "text", "text": "a"}]}
    ]
    flags = {"convert": "embed", "dtype": "float32", "threads": 1, "max_model_len": 1024}
    with serve(folder, *(f"--{name}={value}" for name, value in flags.items())) as server:
        expected = server.post("/v1/embeddings", messages=messages)["data"][0]["embedding"]
        assert server.post("/v1/embeddings", input=[messages])["data"][0]["embedding"] == expected
        ids = server.post("/tokenize", messages=messages)["tokens"]
    with LLM(folder, **flags) as llm:
        prompts = [
            {"prompt_token_ids": ids, "multi_modal_data": {"image": image}}
            for image in (picture, Image.new("RGB", (9, 9)))
        ]
        ours, other = vectors(llm.embed(prompts))
    assert ours == expected != other


def test_the_async_engine_encodes_and_aborts(embedder):
    engine = AsyncLLMEngine.from_engine_args(
        AsyncEngineArgs(embedder.folder, threads=1, use_tqdm_on_load=False)
    )

    async def encode(text):
        (output,) = [output async for output in engine.encode(text, PoolingParams(), text)]
        assert output.finished and output.request_id == text
        return output.outputs.data.tolist()

    async def main():
        assert await asyncio.gather(*map(encode, TEXTS)) == served(embedder, TEXTS)
        aborted = asyncio.create_task(encode("a"))
        await asyncio.sleep(0)
        await engine.abort("a")
        assert await aborted == []

    asyncio.run(main())
    engine.shutdown()

"""Models that pool agree with transformers and sentence-transformers, with the same bits in any batch."""

import functools
import json
import shutil

import pytest
import safetensors.torch
import torch
from support import adapters, models, plans, poolers
from support.command import failure_of, tenon
from support.poolers import pooled
from support.server import serve

TEXTS = poolers.texts()
ENCODERS = ["bert", "roberta", "xlm-roberta", "modernbert", "modernbert-biases", "embeddinggemma"]
DECODERS = ["qwen3", "mistral-window", "qwen3.5", "gpt2"]


def assert_close(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)


def assert_same(found, expected):
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


def serving(folder, *flags):
    return serve(folder, "--skip-tokenizer-init", "--threads", 2, *flags)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives a model and its folder."""

    @functools.cache
    def write(family, head="none", **changes):
        model = poolers.random_model(family, head, **changes)
        return model, poolers.write(tmp_path_factory.mktemp(family), model)

    return write


@pytest.mark.parametrize("family", ENCODERS + DECODERS)
def test_every_token_and_the_usual_pooling(written, family):
    model, folder = written(family)
    expected = [poolers.hidden_states(model, ids) for ids in TEXTS]
    with serving(folder, "--max-num-batched-tokens", 50) as server:
        assert_close(pooled(server, TEXTS, "token_embed"), expected)
        assert_close(pooled(server, TEXTS), [rows[0 if family in ENCODERS else -1] for rows in expected])


@pytest.mark.parametrize("family", ["modernbert", "mistral-window", "qwen3.5"])
def test_the_flag_chooses_the_mean(written, family):
    model, folder = written(family)
    with serving(
        folder, "--pooler-config", '{"pooling_type": "MEAN"}', "--max-num-batched-tokens", 50
    ) as server:
        # The second time, a prefix cache would leave rows out.
        for _ in range(2):
            assert_close(pooled(server, TEXTS), [poolers.hidden_states(model, ids).mean(0) for ids in TEXTS])


def test_roberta_gives_no_position_to_a_padding_token(written):
    model, folder = written("roberta")
    ids = [0, 7, 1, 1, 9, 1, 2]
    with serving(folder) as server:
        assert_close(pooled(server, [ids], "token_embed"), [poolers.hidden_states(model, ids)])


@pytest.mark.parametrize(
    "family", ["bert", "xlm-roberta", "modernbert", "modernbert-biases", "qwen3", "gpt2"]
)
@pytest.mark.parametrize(("head", "task"), [("texts", "classify"), ("tokens", "token_classify")])
def test_classifiers(written, family, head, task):
    model, folder = written(family, head, num_labels=3)
    with serving(folder) as server:
        assert_close(pooled(server, TEXTS, task), [poolers.logits(model, ids) for ids in TEXTS])


def test_a_classifier_embeds_when_asked(written):
    model, folder = written("bert", "texts", num_labels=3)
    with serving(folder, "--convert", "embed") as server:
        assert_close(pooled(server, TEXTS), [poolers.hidden_states(model.bert, ids)[0] for ids in TEXTS])
        assert "no use for" not in server.log


def test_the_first_checkpoints_names_for_norms(written, tmp_path):
    model, folder = written("bert")
    shutil.copy(folder / "config.json", tmp_path)
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items()
    }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with serving(tmp_path) as server:
        assert_close(pooled(server, TEXTS[:4]), [poolers.hidden_states(model, ids)[0] for ids in TEXTS[:4]])


@pytest.mark.parametrize(("tied", "false_token"), [(True, 17), (False, 17), (False, None)])
def test_a_reranker_scores_with_logits(tmp_path, tied, false_token):
    model = poolers.random_model("qwen3", "logits", tie_word_embeddings=tied)
    score = ("LogitScore", {"true_token_id": 250, "false_token_id": false_token})
    last = [poolers.logits(model, ids)[-1] for ids in TEXTS]
    with serving(poolers.add_modules(poolers.write(tmp_path, model), score), "-tp", 2) as server:
        expected = [row[250:251] - (row[false_token] if false_token else 0) for row in last]
        assert_close(pooled(server, TEXTS, "classify"), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("table", ["embed_tokens", "lm_head"])
def test_a_rerankers_adapter_tells_the_head_from_the_tied_table(tmp_path, table):
    model = poolers.random_model("qwen3", "logits", tie_word_embeddings=True)
    score = ("LogitScore", {"true_token_id": 7, "false_token_id": 5})
    folder = poolers.add_modules(poolers.write(tmp_path / "base", model), score)
    adapter = adapters.write(tmp_path / "adapter", model, target_modules=[table, "q_proj"])
    last = [poolers.logits(adapters.load(model, adapter), ids)[-1] for ids in TEXTS]
    with serving(folder, *adapters.flags(tuned=adapter)) as server:
        assert_close(pooled(server, TEXTS, "classify", model="tuned"), [row[7:8] - row[5] for row in last])


@pytest.fixture(scope="module")
def with_tokenizer(tmp_path_factory):
    folder = poolers.write(tmp_path_factory.mktemp("words"), poolers.random_model("bert", vocab_size=30522))
    for file in models.download(models.EMBEDDING_MODEL).glob("tokenizer*.json"):
        shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize("mode", ["cls", "lasttoken", "mean", "max", "mean_sqrt_len_tokens", "weightedmean"])
def test_what_sentence_transformers_saves(with_tokenizer, tmp_path, mode):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(1)
    layers = [modules.Transformer(str(with_tokenizer), max_seq_length=40), modules.Pooling(72, mode)]
    if mode == "mean":
        norm = modules.LayerNorm(50)
        torch.nn.init.normal_(norm.norm.bias)
        layers += [
            modules.Dense(72, 50),
            norm,
            modules.Dense(50, 21, False, torch.nn.GELU()),
            modules.Normalize(),
        ]
    model = SentenceTransformer(modules=layers, device="cpu")
    model.save(str(tmp_path), create_model_card=False)
    texts = ["One.", "A somewhat longer text, with commas.", "word " * 100]
    with serve(tmp_path, "-tp", 2) as server:
        assert server.get("/v1/models")["data"][0]["max_model_len"] == 40
        reply = server.post("/v1/embeddings", input=texts, truncate_prompt_tokens=-1)
    assert_close(
        [torch.tensor(item["embedding"]) for item in reply["data"]],
        model.encode(texts, convert_to_tensor=True),
    )


@pytest.mark.parametrize(
    ("family", "head", "flags"),
    [
        ("bert", "none", '--pooler-config {"pooling_type":"MEAN"}'),
        ("bert", "texts", "--quantization int8"),
        ("modernbert", "texts", "--dtype bfloat16"),
        ("qwen3", "none", "--dtype bfloat16"),
    ],
)
def test_bits_depend_only_on_the_text(written, family, head, flags):
    _, folder = written(family, head)
    task = "embed" if head == "none" else "classify"
    texts = TEXTS + [TEXTS[-3][:200] + ids for ids in TEXTS[:4]]
    with serving(folder, *flags.split(), "--threads", 1, "--no-enable-prefix-caching") as server:
        alone = [pooled(server, [ids], task)[0] for ids in texts]
    assert len({tuple(each.tolist()) for each in alone}) == len(texts)
    for layout in (
        "",
        "-tp 4 --max-num-batched-tokens 7",
        "-tp 2 -pp 2 --block-size 64",
        "-pp 5 --max-num-seqs 3",
    ):
        with serving(folder, *flags.split(), *layout.split()) as server:
            assert_same(pooled(server, texts, task), alone)
            assert_same(pooled(server, texts[::-1], task), alone[::-1])


def test_a_decoder_reuses_a_shared_prefix(written):
    _, folder = written("qwen3")
    with serving(folder) as server:
        pooled(server, [TEXTS[-3][:200] + ids for ids in TEXTS[:5]])
        assert "vllm:prefix_cache_hits_total" in (metrics := server.http.get("/metrics").text)
    hits = next(line for line in metrics.splitlines() if line.startswith("vllm:prefix_cache_hits_total"))
    assert float(hits.split()[-1]) == 4 * 192


def test_an_encoder_plans_no_cache(written):
    _, folder = written("roberta")
    report = plans.plan(folder, "-tp", 2)
    assert report["fits"] and report["max_model_len"] == poolers.LONGEST
    assert report["pooling"] == {"method": "cls", "task": "embed", "width": 72}
    assert report["kv_cache_tokens"] == 0
    assert {(rank["kv_cache_bytes"], rank["kv_bytes_per_token"]) for rank in report["ranks"]} == {(0, 0)}
    assert "none, since a step takes whole texts" in plans.text_of(folder)


def test_an_encoder_that_does_not_fit_gets_advice(written):
    _, folder = written("modernbert")
    flags = ["--hf-overrides", '{"max_position_embeddings": 100000}', "--device-memory", "20MiB"]
    report = plans.plan(folder, *flags)
    assert not report["fits"] and any("--max-model-len" in way for way in plans.advice(report))
    plans.check_advice(report, folder, *flags)


def test_a_result_that_is_not_finite_is_an_error(tmp_path):
    model = poolers.random_model("bert")
    model.embeddings.word_embeddings.weight.data[5] = torch.nan
    with serving(poolers.write(tmp_path, model)) as server:
        response = server.http.post("/v1/embeddings", json={"input": [4, 5, 6]})
        assert response.status_code == 500 and "not finite" in response.text
        assert_close(pooled(server, [[4, 6]]), [poolers.hidden_states(model, [4, 6])[0]])


MEAN = ("Pooling", {"pooling_mode": "mean"})
FAULTS_OF_FLAGS = ["a BertModel only pools", "nothing to draft", "classifier_from_token"]


@pytest.mark.parametrize(
    ("family", "changes", "modules", "flags", "message"),
    [
        ("bert", {"position_embedding_type": "relative_key"}, [], "", "only absolute"),
        ("bert", {"is_decoder": True}, [], "", "only as an encoder"),
        ("bert", {}, [], "--runner generate", "a BertModel only pools"),
        ("bert", {}, [], "--convert classify", "lack classifier.weight"),
        (
            "bert",
            {},
            [],
            '--speculative-config {"method":"ngram","num_speculative_tokens":2}',
            "nothing to draft",
        ),
        (
            "bert",
            {},
            [("Pooling", {"pooling_mode": ["cls", "mean"]})],
            "",
            "1_Pooling/config.json: pooling_mode",
        ),
        (
            "bert",
            {},
            [("Pooling", {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True})],
            "",
            "join",
        ),
        ("bert", {}, [("SpladePooling", {})], "", "module 1: type is"),
        ("bert", {}, [MEAN, ("Normalize", {}), ("Dense", {})], "", "module 2: type is"),
        ("bert", {}, [MEAN, ("Dense", {"out_features": 4, "use_residual": True})], "", "no residual"),
        ("bert", {}, [MEAN, ("Dense", {"out_features": 4, "activation_function": "my.Tanh"})], "", "torch's"),
        ("bert", {}, [MEAN, ("Dense", {"out_features": 4})], "", "2_Dense"),
        ("qwen3", {"is_causal": False}, [], "", "only with causal attention"),
        ("qwen3", {}, [("LogitScore", {"true_token_id": 300})], "", "its vocabulary has 300"),
        ("qwen3", {"classifier_from_token": ["no", "yes"]}, [], "", "classifier_from_token"),
    ],
)
def test_refusals(written, tmp_path, family, changes, modules, flags, message):
    shutil.copytree(written(family)[1], tmp_path, dirs_exist_ok=True)
    poolers.change_json(tmp_path / "config.json", **changes)
    if modules:
        poolers.add_modules(tmp_path, *modules)
    result = tenon("serve", tmp_path, "--skip-tokenizer-init", "--port", 0, *flags.split())
    assert message in failure_of(result, status=2 if message in FAULTS_OF_FLAGS else 1)


def test_a_module_outside_the_folder_is_refused(written, tmp_path):
    poolers.add_modules(shutil.copytree(written("bert")[1], tmp_path / "model"), MEAN)
    listed = json.loads((tmp_path / "model/modules.json").read_text())
    (tmp_path / "model/modules.json").write_text(
        json.dumps([listed[0], listed[1] | {"path": "../elsewhere"}])
    )
    assert "a folder within the model's" in failure_of(tenon("plan", tmp_path / "model"), status=2)

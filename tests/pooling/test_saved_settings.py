"""Settings that sentence-transformers saves beside a model or an adapter, and that change its vectors."""

import shutil
import subprocess
import sys

import numpy as np
import peft
import pytest
from sentence_transformers import SentenceTransformer
from support import media_checkpoints, models, poolers
from support.command import failure_of, tenon
from support.package import PACKAGE
from support.pictures import data_url, picture
from support.server import serve

TEXT = "cooking pasta is fun " * 80 + "the moon and the tides " * 80


@pytest.fixture
def folder(tmp_path):
    source = models.download("sentence-transformers/all-MiniLM-L6-v2")
    return shutil.copytree(
        source, tmp_path / "model", ignore=shutil.ignore_patterns("onnx", "openvino", "*.bin")
    )


def assert_agrees(folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXT)
    with serve(folder) as server:
        (found,) = server.post("/v1/embeddings", input=TEXT, truncate_prompt_tokens=-1)["data"]
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-4)


def test_the_length_and_the_side_of_truncation(folder):
    poolers.change_json(folder / "tokenizer_config.json", truncation_side="left")
    poolers.change_json(folder / "sentence_bert_config.json", processing_kwargs={"text": {"max_length": 12}})
    assert_agrees(folder)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special_tokens"),
        ({"config_kwargs": {"num_hidden_layers": 3}}, "num_hidden_layers"),
    ],
)
def test_other_arguments_for_transformers_are_refused(folder, changes, name):
    poolers.change_json(folder / "sentence_bert_config.json", **changes)
    assert name in failure_of(tenon("plan", folder), 2)


def test_an_adapter_pools_as_its_own_files_say(folder, tmp_path):
    (folder / "modules.json").unlink()
    model = SentenceTransformer(str(folder), device="cpu")
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", r=4, init_lora_weights=False))
    model.save(str(tmp_path / "adapter"), create_model_card=False)
    assert_agrees(tmp_path / "adapter")


def test_an_image_is_refused_unless_the_last_token_is_pooled(tmp_path):
    content = [{"type": "image_url", "image_url": {"url": data_url(picture(0, 32, 32))}}]
    flags = ["--convert=embed", "--max-model-len=1024", "--pooler-config.pooling_type=MEAN"]
    with serve(media_checkpoints.write_llava(tmp_path), *flags) as server:
        response = server.http.post(
            "/v1/embeddings", json={"messages": [{"role": "user", "content": content}]}
        )
        assert response.status_code == 400 and "last token" in response.text
        assert server.post("/v1/embeddings", input="text")["data"]


def test_a_long_call_needs_no_progress_bar(folder):
    script = f"import tenon; print(len(tenon.LLM({str(folder)!r}, threads=1).embed(['tides ' * 30] * 800)))"
    environment = {"PYTHONPATH": str(PACKAGE), "TQDM_DISABLE": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "800\n"

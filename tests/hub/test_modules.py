"""sentence-transformers' files, without which a model would pool in another way."""

import json
import shutil

import pytest
from support.command import failure_of, output_of, tenon

SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
MODULES = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Dense", "Dense"), ("3_Normalize", "Normalize")]
SETTINGS = {
    "config.json": SHAPE | {"architectures": ["BertModel"], "model_type": "bert", "vocab_size": 64},
    "modules.json": [
        {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in MODULES
    ],
    "sentence_bert_config.json": {"max_seq_length": 77},
    "config_sentence_transformers.json": {},
    "1_Pooling/config.json": {"pooling_mode": "max"},
    "2_Dense/config.json": {"out_features": 24},
}
DENSE = "2_Dense/model.safetensors"
UNUSED = ["onnx/config.json", "onnx/model.onnx", "openvino/model.safetensors", "2_Dense/pytorch_model.bin"]


@pytest.fixture
def user(user):
    settings = {name: json.dumps(content).encode() for name, content in SETTINGS.items()}
    user.publish(settings | {name: name.encode() for name in [DENSE, *UNUSED]})
    return user


def plan(user, **variables):
    return tenon("plan", user.NAME, env=user.environment(**variables), cwd=user.home)


def pools_by_its_files(result):
    return "max, to 24" in output_of(result) and "77 tokens" in result.stdout


def as_transformers_leaves_it(user):
    user.download()
    for folder in (user.folder / "trees", user.folder / ".no_exist"):
        shutil.rmtree(folder)
    for name in set(SETTINGS) - {"config.json"} | {DENSE}:
        (user.snapshot / name).unlink()


def test_the_modules_come_with_the_model_and_no_other_folder_does(user):
    assert set(user.contents(user.download())) == set(user.files) - set(UNUSED)


def test_a_plan_takes_their_settings_and_no_weights(user, hub):
    assert pools_by_its_files(plan(user))
    assert not [name for name in hub.downloads() if name.endswith(".safetensors")]


@pytest.mark.parametrize("name", [*sorted(set(SETTINGS) - {"config.json"}), DENSE])
def test_a_snapshot_that_lacks_one_is_refused_offline_and_completed_online(user, name):
    user.download()
    (user.snapshot / name).unlink()
    assert f"lacks {name}" in failure_of(user.run(HF_HUB_OFFLINE=1))
    assert (user.download() / name).exists()


def test_a_snapshot_that_transformers_filled_is_not_taken_for_a_model_without_modules(user):
    as_transformers_leaves_it(user)
    assert "does not show whether" in failure_of(plan(user, HF_HUB_OFFLINE=1), 2)
    assert pools_by_its_files(plan(user))
    assert (user.download() / DENSE).exists()


def test_a_model_that_has_no_modules_works_offline(user):
    user.publish(dict.fromkeys(set(SETTINGS) - {"config.json"}))
    user.download()
    assert "cls, to 32" in output_of(plan(user, HF_HUB_OFFLINE=1))


def test_pickled_weights_of_a_module_are_refused_before_the_download(user, hub):
    user.publish({DENSE: None})
    assert f"has no {DENSE}" in failure_of(user.run())
    assert user.WEIGHTS not in hub.downloads()

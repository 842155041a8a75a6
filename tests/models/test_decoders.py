"""Models with experts, or with layers of several kinds, against transformers."""

import pytest
import torch
from safetensors.torch import load_file
from support import decoders, older_configs, oracle
from support.quantized_checkpoints import edit_config, save
from support.scores import TOLERANCE, random_prompt, score

# A window gives its blocks back in runs of 128 positions. The prompt passes two, and decoding a third.
PROMPT = random_prompt(3 * 128 + decoders.WINDOW - 6)
CHUNKS = ["--max-num-batched-tokens", 29, "--max-model-len", 512]


def assert_agrees(folder, reference=None):
    scores = score(folder, PROMPT, *CHUNKS)
    errors = scores.errors(oracle.logprobs(oracle.load(reference or folder), scores.ids))
    print(f"largest differences in prefill and decode: {errors[0]:.2g}, {errors[1]:.2g}")
    assert max(errors) < TOLERANCE
    return scores


@pytest.mark.parametrize("family", decoders.FAMILIES)
def test_family(family, tmp_path):
    scores = assert_agrees(decoders.write(tmp_path, decoders.random_model(family)))
    older_configs.respell(tmp_path)
    assert score(tmp_path, PROMPT, "--max-model-len", 512, "--tensor-parallel-size", 3) == scores


@pytest.mark.parametrize("family", ["mixtral", "qwen3-moe", "granite-moe", "glm4-moe", "qwen3.5-moe"])
def test_experts_as_transformers_holds_them_equal_the_published_form(family, tmp_path):
    model = decoders.random_model(family)
    published = decoders.write(tmp_path / "published", model)
    stacked = decoders.write(tmp_path / "stacked", model, published=False)
    for folder, is_stacked in ((published, False), (stacked, True)):
        names = load_file(folder / "model.safetensors")
        assert any(name.endswith("experts.gate_up_proj") for name in names) == is_stacked
    assert score(stacked, PROMPT[:50], "--tensor-parallel-size", 3) == score(published, PROMPT[:50])


def test_gemma_4_experts_stored_singly_as_quantizers_do(tmp_path):
    stacked = decoders.write(tmp_path / "stacked", decoders.random_model("gemma4-moe"))
    tensors = load_file(stacked / "model.safetensors")
    for experts in (f"model.layers.{layer}.experts" for layer in range(3)):
        stacks = [*tensors.pop(f"{experts}.gate_up_proj").chunk(2, 1), tensors.pop(f"{experts}.down_proj")]
        for name, stack in zip(["gate", "up", "down"], stacks, strict=True):
            tensors |= {
                f"{experts}.{index}.{name}_proj.weight": one.clone() for index, one in enumerate(stack)
            }
    assert score(save(stacked, tmp_path / "single", tensors), PROMPT[:50]) == score(stacked, PROMPT[:50])


def test_the_extra_prediction_layer_of_glm_is_passed_over(tmp_path):
    plain = decoders.write(tmp_path / "plain", decoders.random_model("glm4-moe"))
    tensors = load_file(plain / "model.safetensors")
    tensors |= {name.replace("layers.2.", "layers.3."): tensor.clone() for name, tensor in tensors.items()}
    tensors["model.layers.3.eh_proj.weight"] = torch.ones(72, 144)
    assert score(save(plain, tmp_path / "published", tensors), PROMPT[:50]) == score(plain, PROMPT[:50])


@pytest.mark.parametrize("family", ["glm4-moe", "gpt-oss", "gemma4-moe"])
def test_16_bit_weights_widen_exactly(family, tmp_path):
    decoders.write(tmp_path, decoders.random_model(family), torch.bfloat16)
    scores = score(tmp_path, PROMPT[:90], "--max-model-len", 512, "--dtype", "float32")
    assert max(scores.errors(oracle.logprobs(oracle.load(tmp_path), scores.ids))) < TOLERANCE


def test_the_limit_of_gpt_oss_comes_from_its_configuration(tmp_path):
    edit_config(decoders.write(tmp_path, decoders.random_model("gpt-oss")), swiglu_limit=2.5)
    assert_agrees(tmp_path)


@torch.no_grad()
def test_ties_go_to_the_lower_experts(tmp_path):
    """With routers of zeros, the model equals one that has only its first three experts."""
    tied, first = decoders.random_model("mixtral"), decoders.random_model("mixtral", num_local_experts=3)
    for (name, whole), part in zip(tied.state_dict().items(), first.state_dict().values(), strict=True):
        part.copy_((whole.zero_() if name.endswith("gate.weight") else whole)[: len(part)])
    assert_agrees(decoders.write(tmp_path / "tied", tied), decoders.write(tmp_path / "first", first))

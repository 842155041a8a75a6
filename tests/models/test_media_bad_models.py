"""A vision or audio model that is damaged or unsupported gets one line that names what is wrong."""

import pytest
from support.command import failure_of, tenon
from support.media_checkpoints import copy_with


def refusal(folder):
    result = tenon("serve", folder, "--port", 0, "--max-model-len", 512, timeout=60)
    assert result.returncode in (1, 2), result.stderr
    return failure_of(result, result.returncode)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llava", {"vision_config": {"model_type": "pixtral"}}, "pixtral"),
        ("llava", {"text_config": {"model_type": "mamba", "architectures": None}}, "mamba"),
        ("llava", {"vision_config": 3}, "vision_config"),
        ("llava", {"vision_config": {"patch_size": 0}}, "patch_size"),
        ("llava", {"vision_config": {"patch_size": 99}}, "patch_size"),
        ("llava", {"vision_config": {"num_attention_heads": 4}}, "num_attention_heads"),
        ("llava", {"vision_config": {"num_channels": 1}}, "num_channels"),
        ("llava", {"vision_config": {"hidden_act": "mish"}}, "hidden_act"),
        ("llava", {"vision_config": {"intermediate_size": 71}}, "config.json calls for"),
        ("llava", {"vision_config": {"image_size": 2**24}}, "image_size"),
        ("llava", {"vision_feature_layer": 4}, "vision_feature_layer"),
        ("llava", {"vision_feature_layer": -5}, "vision_feature_layer"),
        ("llava", {"vision_feature_layer": [-3, -1]}, "vision_feature_layer"),
        ("llava", {"vision_feature_select_strategy": "cls"}, "vision_feature_select_strategy"),
        ("llava", {"image_token_index": 10**6}, "image_token_i"),
        ("mllama", {"vision_config": {"intermediate_layers_indices": [0, 4]}}, "intermediate_layers_indices"),
        ("mllama", {"vision_config": {"vision_output_dim": 140}}, "vision_output_dim"),
        ("mllama", {"vision_config": {"supported_aspect_ratios": [[3, 3]]}}, "supported_aspect_ratios"),
        ("mllama", {"vision_config": {"supported_aspect_ratios": []}}, "supported_aspect_ratios"),
        ("mllama", {"vision_config": {"max_num_tiles": 0}}, "max_num_tiles"),
        ("mllama", {"text_config": {"cross_attention_layers": [1, 2]}}, "layers.2.cross_attn"),
        ("mllama", {"image_token_index": 10**6}, "image_token_i"),
        ("idefics3", {"scale_factor": 5}, "scale_factor"),
        ("idefics3", {"scale_factor": 0}, "scale_factor"),
        ("ultravox", {"audio_config": {"model_type": "wav2vec2"}}, "wav2vec2"),
        ("ultravox", {"projector_act": "mish"}, "projector_act"),
        ("ultravox", {"projector_ln_mid": True}, "ln_mid"),
        ("ultravox", {"stack_factor": 0}, "stack_factor"),
        ("ultravox", {"hidden_size": 87}, "hidden_size"),
    ],
    ids=str,
)
def test_bad_configuration(tmp_path, media_checkpoint, family, changes, message):
    assert message in refusal(copy_with(media_checkpoint(family), tmp_path, **changes))


@pytest.mark.parametrize(
    ("family", "tensor"),
    [
        ("llava", "pre_layrnorm.bias"),
        ("llava", "multi_modal_projector.linear_2.bias"),
        ("mllama", "layers.3.cross_attn_mlp_gate"),
        ("mllama", "gated_positional_embedding.tile_embedding.weight"),
        ("idefics3", "connector.modality_projection.proj.weight"),
        ("ultravox", "embed_positions.weight"),
        ("ultravox", "layers.2.mlp.up_proj.weight"),
    ],
)
def test_missing_tensor(tmp_path, media_checkpoint, family, tensor):
    copy = copy_with(media_checkpoint(family), tmp_path, lambda name: None if name.endswith(tensor) else name)
    assert tensor in refusal(copy)

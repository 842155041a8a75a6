"""A missing, damaged or unsupported model gets one clear line and a non-zero exit."""

import json
import os
import random
import struct
import threading

import numpy as np
import pytest
import safetensors.numpy
from support.command import failure_of, tenon
from support.server import serve

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 20,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
}
LAYER = "model.layers.0"
NORM = "model.norm.weight"
SHAPES = {
    "model.embed_tokens.weight": (20, 8),
    **{f"{LAYER}.self_attn.{name}_proj.weight": (8, 8) for name in "qkvo"},
    **{f"{LAYER}.mlp.{name}_proj.weight": (12, 8) for name in ("gate", "up")},
    f"{LAYER}.mlp.down_proj.weight": (8, 12),
    **{f"{LAYER}.{name}_layernorm.weight": (8,) for name in ("input", "post_attention")},
    NORM: (8,),
}


def weights(**changes):
    tensors = {name: np.ones(shape, np.float32) for name, shape in SHAPES.items()} | changes
    return safetensors.numpy.save({name: value for name, value in tensors.items() if value is not None})


def with_entry(**changes):
    """The weights, with fields of one header entry changed."""
    whole = weights()
    (length,) = struct.unpack_from("<Q", whole)
    header = json.loads(whole[8 : 8 + length])
    header[NORM] |= changes
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + whole[8 + length :]


def write(folder, config=CONFIG, files=None):
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    for name, content in ({"model.safetensors": weights()} if files is None else files).items():
        (folder / name).write_bytes(content)
    return folder


def refusal(folder):
    result = tenon("serve", folder, "--port", 0, "--skip-tokenizer-init")
    assert result.returncode in (1, 2), result.stderr
    return failure_of(result, result.returncode)


def index(*shards):
    return json.dumps({"weight_map": dict(enumerate(shards))}).encode()


@pytest.mark.parametrize(
    ("extra", "is_reported"),
    [
        ({"value_head.weight": np.ones(8, np.float32)}, True),
        ({f"{LAYER}.self_attn.rotary_emb.inv_freq": np.ones(2, np.float32)}, False),
        ({f"{LAYER}.self_attn.q_proj.bias": np.zeros(8, np.float32)}, False),
    ],
    ids=["outside the layers", "leftover", "zero bias"],
)
def test_extra_tensors_that_change_nothing_pass(tmp_path, extra, is_reported):
    with serve(
        write(tmp_path, files={"model.safetensors": weights(**extra)}), "--skip-tokenizer-init"
    ) as server:
        assert server.complete([1, 2], max_tokens=1)["usage"]["completion_tokens"] == 1
    assert ("no use for 1 of the checkpoint's tensors" in server.log) == is_reported


@pytest.mark.parametrize(
    "name", [f"{LAYER}.self_attn.q_proj.bias", f"{LAYER}.self_attn.q_norm.weight", "model.norm.bias"]
)
def test_a_tensor_that_its_layer_does_not_use_is_an_error(tmp_path, name):
    files = {"model.safetensors": weights(**{name: np.ones(8, np.float32)})}
    assert f"holds {name}" in refusal(write(tmp_path, files=files))


def test_a_stored_head_is_used_though_the_configuration_ties_it(tmp_path):
    def planned_and_chosen(head):
        write(tmp_path, files={"model.safetensors": weights(**{"lm_head.weight": head})})
        with serve(tmp_path, "--skip-tokenizer-init") as server:
            (choice,) = server.complete([1], max_tokens=1, temperature=0, return_token_ids=True)["choices"]
            return server.get("/plan")["ranks"][0]["weights_bytes"], choice["token_ids"]

    head = np.ones((20, 8), np.float32)
    tied = planned_and_chosen(None)
    assert planned_and_chosen(head) == tied
    head[7] = 2
    planned, chosen = planned_and_chosen(head)
    assert planned > tied[0] and chosen == [7] != tied[1]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_fails_its_own_request(tmp_path, value):
    embeddings, head = np.ones((2, 20, 8), np.float32)
    embeddings[3, 0] = value
    tensors = weights(**{"model.embed_tokens.weight": embeddings, "lm_head.weight": head})
    folder = write(tmp_path, CONFIG | {"tie_word_embeddings": False}, {"model.safetensors": tensors})
    with serve(folder, "--skip-tokenizer-init") as server:
        for fields in ({"temperature": 0}, {"temperature": 1}, {"max_tokens": 0, "prompt_logprobs": 1}):
            response = server.http.post("/v1/completions", json={"prompt": [1, 3, 2]} | fields)
            assert response.status_code == 500 and "not finite" in response.text
        server.wait_for_log("not finite")
        assert server.complete([1, 2], temperature=0)["usage"]["completion_tokens"] == 16


def test_weights_that_are_rewritten_while_loading_are_an_error(tmp_path):
    embeddings = np.ones((2**21, 8), np.float32)
    files = {"model.safetensors": weights(**{"model.embed_tokens.weight": embeddings})}
    folder = write(tmp_path, CONFIG | {"vocab_size": len(embeddings)}, files)
    is_done = threading.Event()

    def rewrite():
        with (folder / "model.safetensors").open("r+b", buffering=0) as file:
            while not is_done.wait(0.001):
                file.seek(-4, os.SEEK_END)
                file.write(random.randbytes(2))

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        # A busy machine may hold the writer up for all of a load, which then rightly succeeds.
        with pytest.raises(RuntimeError, match="changed while it was being read"):
            for _ in range(200):
                with serve(folder, "--skip-tokenizer-init"):
                    pass
    finally:
        is_done.set()
        writer.join()


def test_dummy_weights_need_only_the_configuration(tmp_path):
    with serve(write(tmp_path, files={}), "--load-format", "dummy", "--skip-tokenizer-init") as server:
        assert server.complete([1, 2], max_tokens=1)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["MambaForCausalLM"]}, "supported architectures are BertModel"),
        ({"architectures": None}, "model_type is missing"),
        ({"architectures": "LlamaForCausalLM"}, "list of strings"),
        ({"quantization_config": {"quant_method": "awq"}}, "says that the layer is quantized"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, 'quant_method is "bitsandbytes"'),
        ({"quantization_config": "awq"}, "must be an object"),
        ({"hidden_size": "8"}, 'hidden_size is "8"'),
        ({"hidden_size": -8}, "hidden_size is -8"),
        ({"hidden_size": 1}, "heads of size 0"),
        ({"vocab_size": 2**40}, "vocab_size"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_key_value_heads": 3}, "must divide the 2 query heads"),
        ({"num_hidden_layers": 10**6}, "at most 1024 layers"),
        ({"head_dim": 1024}, "at most 512"),
        ({"hidden_size": 2**24, "intermediate_size": 2**24, "head_dim": 2}, "weights and activations need"),
        ({"hidden_act": "mish"}, "supported activations"),
        ({"torch_dtype": "int8"}, "torch_dtype"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rope_scaling.type is "dynamic"'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling.factor is missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"intermediate_size": 16}, "has shape [12, 8], but config.json calls for [16, 8]"),
        ({"num_hidden_layers": 2}, "lack model.layers.1."),
        ({"tie_word_embeddings": False}, "lack lm_head.weight"),
    ],
)
def test_bad_configuration(tmp_path, changes, message):
    assert message in refusal(write(tmp_path, CONFIG | changes))


@pytest.mark.parametrize("text", ["", "[]", '{"vocab_size": 20,', "[" * 100_000], ids=len)
def test_unreadable_configuration(tmp_path, text):
    assert "config.json" in refusal(write(tmp_path, text))


BAD_WEIGHTS = {
    "empty": (b"", "truncated"),
    "one byte short": (weights()[:-1], "truncated"),
    "a pointer": (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
    "a web page": (b"<!doctype html><title>Not found</title>", "not a safetensors file"),
    "header not JSON": (struct.pack("<Q", 3) + b"{{{", "not valid JSON"),
    "header a list": (struct.pack("<Q", 2) + b"[]", "not a JSON object"),
    "tensor missing": (weights(**{NORM: None}), f"lack {NORM}"),
    "integers": (weights(**{NORM: np.ones(8, np.int32)}), "has type I32"),
    "offsets reversed": (with_entry(data_offsets=[32, 0]), "damaged"),
    "offsets huge": (with_entry(data_offsets=[0, 2**64 - 1]), "damaged"),
    "offsets short": (with_entry(data_offsets=[0, 16]), "takes 16 bytes"),
    "shape not numbers": (with_entry(shape=["8"]), "damaged"),
}


@pytest.mark.parametrize("name", BAD_WEIGHTS)
def test_bad_weights(tmp_path, name):
    content, message = BAD_WEIGHTS[name]
    assert message in refusal(write(tmp_path, files={"model.safetensors": content}))


def test_weights_cut_anywhere(tmp_path):
    whole = weights()
    for length in random.Random(0).sample(range(len(whole)), 20):
        assert "truncated" in refusal(write(tmp_path, files={"model.safetensors": whole[:length]}))


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (index("a.safetensors", "c.safetensors"), "c.safetensors: No such file"),
        (index("a.safetensors", "b.safetensors"), "in another shard too"),
        (index("../a.safetensors"), "not a file in its folder"),
        (b"{}", "no weight_map"),
    ],
    ids=["missing", "repeated", "outside", "empty"],
)
def test_bad_shards(tmp_path, listing, message):
    files = {"model.safetensors.index.json": listing, "a.safetensors": weights(), "b.safetensors": weights()}
    assert message in refusal(write(tmp_path, files=files))


def test_no_safetensors(tmp_path):
    assert "model.safetensors" in refusal(write(tmp_path, files={"pytorch_model.bin": b"PK"}))

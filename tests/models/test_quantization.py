"""Quantizing at load, and 8-bit caches: as accurate as plain rounding in PyTorch, and repeatable."""

import random
import statistics

import pytest
import torch
from support import decoders, oracle
from support.command import failure_of, tenon
from support.plans import EXAMPLES, advice, check_advice, plan, text_of
from support.prompts import PROMPTS
from support.server import serve
from transformers import GPT2Config, LlamaConfig

VOCABULARY = 211
# No width is a whole number of blocks.
CONFIGS = {
    "llama": LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=120,
        intermediate_size=200,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=3,
    ),
    "gpt2": GPT2Config(
        vocab_size=VOCABULARY, n_embd=120, n_layer=2, n_head=3, bos_token_id=0, eos_token_id=0
    ),
}
PROMPT = random.Random(0).choices(range(VOCABULARY), k=200)
FIELDS = {"max_tokens": 12, "ignore_eos": True, "logprobs": 2, "return_token_ids": True}
SAMPLING = {"temperature": 0.9, "seed": 3}
LLAMA_1B = EXAMPLES / "llama-3.2-1b"


@pytest.fixture(scope="module", params=[*CONFIGS, "mixtral", "gpt-oss"])
def checkpoint(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if request.param in CONFIGS:
        return oracle.write_random_model(folder, CONFIGS[request.param], torch.bfloat16)
    model = decoders.random_model(request.param, hidden_size=120, head_dim=20, num_hidden_layers=2)
    return decoders.write(folder, decoders.route_by_token(model), torch.bfloat16)


def rounded(values, kind, group):
    """To nearest, with a scale for each group of the last dimension."""
    parts = []
    for part in values.split(group, -1):
        scale = part.abs().amax(-1, keepdim=True) / {"int8": 127, "int4": 7, "fp8": 448}[kind]
        codes = (part / scale).to(torch.float8_e4m3fn).float() if kind == "fp8" else (part / scale).round()
        parts.append(codes * scale)
    return torch.cat(parts, -1)


def round_weights(model, kind):
    for name, module in model.named_modules():
        group = 32 if kind != "fp8" else 1 << 20
        if type(module).__name__ == "Conv1D":
            module.weight.data = rounded(module.weight.data.T, kind, group).T
        elif isinstance(module, torch.nn.Linear) and name != "lm_head":
            module.weight.data = rounded(module.weight.data, kind, group)
        elif name.endswith("experts"):
            for matrices in (module.gate_up_proj.data, module.down_proj.data):
                inputs_last = matrices.mT if model.config.model_type == "gpt_oss" else matrices
                inputs_last.copy_(rounded(inputs_last, kind, group))


def round_cache(model, kind):
    config = model.config
    head = config.hidden_size // config.num_attention_heads

    def round_all_but_queries(_module, _inputs, out):
        return torch.cat(
            [out[..., : config.hidden_size], rounded(out[..., config.hidden_size :], kind, head)], -1
        )

    for name, module in model.named_modules():
        if name.endswith(("k_proj", "v_proj")):
            module.register_forward_hook(lambda _module, _inputs, out: rounded(out, kind, head))
        elif name.endswith("c_attn"):
            module.register_forward_hook(round_all_but_queries)


# Integer products round their inputs too, and the vocabulary's matrix: beside 8-bit weights, that shows.
@pytest.mark.parametrize(
    ("flag", "kind", "least", "most"),
    [
        ("--quantization", "int8", 1, 2.5),
        ("--quantization", "int4", 0.5, 1),
        ("--quantization", "fp8", 0.8, 1.25),
        ("--kv-cache-dtype", "int8", 0.8, 1.25),
        ("--kv-cache-dtype", "fp8", 0.8, 1.25),
    ],
)
def test_the_error_is_that_of_plain_rounding(checkpoint, flag, kind, least, most):
    with serve(checkpoint, "--skip-tokenizer-init", "--dtype", "float32", flag, kind) as server:
        listed = server.complete(PROMPT, max_tokens=1, prompt_logprobs=5)["choices"][0]["prompt_logprobs"]
    model = oracle.load(checkpoint)
    exact = oracle.logprobs(model, PROMPT)
    (round_weights if flag == "--quantization" else round_cache)(model, kind)
    plain = (oracle.logprobs(model, PROMPT) - exact).abs()
    theirs = statistics.mean(
        plain[at, int(token)].item() for at, tokens in enumerate(listed[1:]) for token in tokens
    )
    assert least < statistics.mean(oracle.differences(exact, PROMPT, listed)) / theirs < most


def answers(server, prompts):
    choices = server.complete(prompts, **FIELDS | SAMPLING)["choices"]
    return [(choice["token_ids"], choice["logprobs"]) for choice in choices]


@pytest.mark.parametrize(("weights", "cache"), [("int8", "fp8"), ("int4", "int8"), ("fp8", "auto")])
def test_the_same_bits_in_any_batch_on_any_ranks(checkpoint, weights, cache):
    flags = [checkpoint, "--skip-tokenizer-init", "-q", weights, "--kv-cache-dtype", cache]
    prompts = [PROMPT, PROMPT[:70], PROMPT[5:9]]
    with serve(*flags, "--no-enable-prefix-caching") as server:
        alone = [answers(server, [prompt])[0] for prompt in prompts]
    with serve(*flags, "-tp", 4, "-pp", 2, "--max-num-batched-tokens", 23, "--block-size", 32) as server:
        assert answers(server, prompts) == alone
        assert answers(server, prompts) == alone  # now from the prefix cache


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_real_model_stays_close_and_repeats(real_model, weights):
    def scores(*flags):
        with serve(real_model, *flags) as server:
            choice = server.complete(PROMPTS[-1], max_tokens=1, prompt_logprobs=0)["choices"][0]
        return [entry["logprob"] for listed in choice["prompt_logprobs"][1:] for entry in listed.values()]

    quantized = scores("-q", weights)
    assert scores("-q", weights, "-tp", 3, "--max-num-batched-tokens", 50) == quantized
    loss = statistics.mean(scores()) - statistics.mean(quantized)
    assert 0 < abs(loss) < {"int8": 0.02, "int4": 0.3}[weights]


def test_the_plan_counts_codes_and_scales():
    layers, vocabulary, norms = 16 * 2048 * (5120 + 3 * 8192), 128256 * 2048, 4 * 33 * 2048
    channels = 16 * (3072 + 2048 + 2 * 8192 + 2048)
    expected = {
        "int8": (layers + vocabulary) * 34 // 32,
        "int4": layers * 18 // 32 + vocabulary * 34 // 32,
        "fp8": layers + 4 * channels + 2 * vocabulary,
    }
    for method, size in expected.items():
        report = plan(LLAMA_1B, "--max-model-len", 100, "-q", method)
        assert (report["quantization"], report["ranks"][0]["weights_bytes"]) == (method, size + norms)
    assert " in int4 on " in text_of(LLAMA_1B, "--max-model-len", 100, "-q", "int4")
    report = plan(LLAMA_1B, "--max-model-len", 100, "--kv-cache-dtype", "fp8")
    assert (report["quantization"], report["kv_cache_dtype"]) == ("none", "fp8")
    assert report["ranks"][0]["kv_bytes_per_token"] == 16 * 8 * 2 * (64 + 4)


@pytest.mark.parametrize(
    ("memory", "length", "expected"),
    [
        ("6GiB", 131072, {"--kv-cache-dtype": "int8"}),
        ("2GiB", 2048, {"--quantization": "int8"}),
        ("1.2GiB", 2048, {"--quantization": "int4"}),
    ],
)
def test_advice_offers_the_most_bits_that_fit(memory, length, expected):
    flags = ["--device-memory", memory, "--max-model-len", length]
    report = plan(LLAMA_1B, *flags)
    assert not report["fits"] and expected in advice(report)
    check_advice(report, LLAMA_1B, *flags)


def test_what_cannot_be_quantized_is_refused():
    assert "no quantization_config" in failure_of(tenon("plan", LLAMA_1B, "-q", "gptq"), status=2)


def test_a_gpu_holds_the_same_bytes():
    for flags in (["-q", "int4"], ["-q", "fp8", "--kv-cache-dtype", "fp8"]):
        flags += ["--max-model-len", 100]
        (cpu,), (gpu,) = (plan(LLAMA_1B, *device, *flags)["ranks"] for device in ([], ["--gpu", "h100"]))
        assert all(gpu[key] == cpu[key] for key in ("weights_bytes", "kv_bytes_per_token"))

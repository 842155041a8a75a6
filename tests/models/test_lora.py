"""LoRA adapters against peft, and their bits."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import (
    adapters,
    decoders,
    draft_heads,
    gemma_checkpoints,
    media_oracle,
    oracle,
    phi3_small,
    qwen_vl,
)
from support import media_checkpoints as checkpoints
from support.metrics import scrape
from support.pictures import picture
from support.prompts import PROMPTS
from support.quantized_checkpoints import save
from support.scores import TOLERANCE, ask, random_prompt
from support.server import serve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROMPT = random_prompt(50)
FLAGS = ["--skip-tokenizer-init", "--max-model-len", 256]
IDS = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
DENSE = {
    "llama": transformers.LlamaConfig(**decoders.SHAPE, attention_bias=True, mlp_bias=True),
    "qwen2-tied": transformers.Qwen2Config(**decoders.SHAPE, tie_word_embeddings=True),
    "qwen3": transformers.Qwen3Config(**decoders.SHAPE),
    "mistral": transformers.MistralConfig(**decoders.SHAPE, sliding_window=37),
    "phi3": transformers.Phi3Config(**decoders.SHAPE | {"head_dim": 12}, **IDS),
    "gpt2": transformers.GPT2Config(vocab_size=decoders.VOCABULARY, n_embd=60, n_layer=2, n_head=3, **IDS),
}
QUICK = ["llama", "phi3", "gpt2", "qwen3.5", "qwen3-next", "gemma4-e2b"]


def cases(families):
    return [pytest.param(family, marks=[] if family in QUICK else pytest.mark.slow) for family in families]


def write_model(folder, family):
    if family in DENSE:
        return oracle.write_random_model(folder, DENSE[family])
    return decoders.write(folder, decoders.random_model(family))


def assert_agrees(server, name, logprobs, prompt=PROMPT):
    (scores,) = ask(server, [prompt], model=name)
    errors = scores.errors(logprobs(scores.ids))
    print(f"largest differences in prefill and decode: {errors[0]:.2g}, {errors[1]:.2g}")
    assert max(errors) < TOLERANCE
    (plain,) = ask(server, [prompt])
    assert plain.errors(logprobs(plain.ids))[0] > 100 * TOLERANCE, "the adapter changes too little to test"
    return scores


def of_peft(model, folder):
    return functools.partial(oracle.logprobs, adapters.load(model, folder))


@pytest.mark.parametrize("family", cases([*DENSE, *decoders.FAMILIES]))
def test_every_layer_of_a_family(family, tmp_path):
    model = oracle.load(write_model(tmp_path / "base", family))
    adapter = adapters.write(tmp_path / "adapter", model, target_modules=adapters.every_layer(model))
    flags = [*FLAGS, *adapters.flags(tuned=adapter)]
    with serve(tmp_path / "base", *flags) as server:
        scores = assert_agrees(server, "tuned", of_peft(model, adapter))
    with serve(tmp_path / "base", *flags, "-tp", 3, "-pp", 2, "--max-num-batched-tokens", 13) as server:
        assert ask(server, [PROMPT], model="tuned") == [scores]


def test_phi_3_small_equals_its_merged_weights(tmp_path):
    """transformers lacks the model, so its adapter is written here."""
    base, adapter = phi3_small.write_random_model(tmp_path / "base"), tmp_path / "adapter"
    merged, tensors = load_file(base / "model.safetensors"), {}
    torch.manual_seed(0)
    for name in [name for name, weight in merged.items() if weight.dim() == 2 and ".layers." in name]:
        outputs, inputs = merged[name].shape
        down, up = torch.randn(5, inputs) / inputs**0.5, torch.randn(outputs, 5) / 10
        merged[name] = merged[name] + 2 * up @ down
        module = "base_model.model." + name.removesuffix(".weight")
        tensors |= {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
    adapter.mkdir()
    save_file(tensors, adapter / adapters.WEIGHTS)
    (adapter / adapters.SETTINGS).write_text(json.dumps({"r": 5, "lora_alpha": 10}))
    reference = functools.partial(phi3_small.logprobs, save(base, tmp_path / "merged", merged))
    with serve(base, *FLAGS, *adapters.flags(tuned=adapter), "-tp", 3) as server:
        assert_agrees(server, "tuned", reference)


WITH_IMAGES = (
    {family: checkpoints.WRITERS[family] for family in ("llava", "mllama", "idefics3")}
    | {f"{family}-images": write for family, write in gemma_checkpoints.WRITERS.items()}
    | {f"{f}-images": functools.partial(qwen_vl.write, f) for f in ("qwen3-vl", "qwen2.5-vl", "qwen3.5")}
)
QUICK.append("mllama")


@pytest.mark.parametrize("family", cases(WITH_IMAGES))
def test_the_language_model_of_a_vision_model(family, tmp_path):
    base = tmp_path / "base"
    WITH_IMAGES[family](base)
    reference = media_oracle.VisionReference(base)
    untouched = ["vision", "visual", "projector", "connector", "cross_attn.k_proj", "cross_attn.v_proj"]
    layers = adapters.every_layer(reference.model, untouched)
    adapter = adapters.write(tmp_path / "adapter", reference.model, target_modules=layers)
    reference.model = adapters.load(reference.model, adapter).get_base_model()

    def as_transformers_4_did(tensors):
        prefix = "model." if family.startswith(("qwen3-vl", "qwen2.5-vl")) else "language_model.model."
        return {name.replace("model.language_model.", prefix): tensor for name, tensor in tensors.items()}

    older = adapters.copy_with(adapter, tmp_path / "older", as_transformers_4_did, target_modules=None)
    side = {"llava": checkpoints.LLAVA_SIDE, "mllama": checkpoints.MLLAMA_TILE}.get(family, 64)
    turn = ["Some words come first. ", picture(0, side, side), " And?"]
    with serve(base, *media_oracle.FLAGS, *adapters.flags(tuned=adapter, older=older)) as server:
        answer = media_oracle.ask(server, turn, model="tuned")
        media_oracle.assert_agrees(reference, turn, answer)
        assert media_oracle.ask(server, turn, model="older") == answer != media_oracle.ask(server, turn)


SETTINGS = {
    "whole-name": {"target_modules": ["model.layers.1.mlp.up_proj", "q_proj"], "layers_to_transform": [0]},
    "queries-and-values": {"target_modules": ["q_proj", "v_proj"], "r": 8, "lora_alpha": 16},
    "rslora": {"use_rslora": True, "r": 16, "target_modules": r".*\.mlp\.(up|down)_proj"},
    "patterns": {
        "rank_pattern": {"k_proj": 1, r"layers\.1\..*_proj": 11, "proj": 2},
        "alpha_pattern": {"^model.layers.0.mlp.up_proj": 9, "(q|o)_proj": 1, "layers.2.self_attn.q_proj": 7},
    },
    "some-layers": {"target_modules": ["gate_proj", "o_proj"], "layers_to_transform": [0, 2]},
    "embedding": {"target_modules": ["embed_tokens"]},
    "head": {"target_modules": ["lm_head"]},
    "tied": {"target_modules": ["embed_tokens", "k_proj"], "ensure_weight_tying": True},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("base"), "qwen2-tied")


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    return {
        name: adapters.write(tmp_path_factory.mktemp(name), base, seed, **settings)
        for seed, (name, settings) in enumerate(SETTINGS.items())
    }


def test_each_of_pefts_settings(base, tuned):
    model = oracle.load(base)
    with serve(base, *FLAGS, *adapters.flags(**tuned)) as server:
        for name, folder in tuned.items():
            print(name)
            assert_agrees(server, name, of_peft(model, folder))


def answers_of(server, names, threads):
    """Every request has the same prompt, so a cache that ignored adapters would be hit."""

    def answer(name):
        return ask(server, [PROMPT], **{"model": name} if name else {}, prompt_logprobs=None)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(answer, names))


NGRAM = json.dumps({"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1})
CROWDS = [
    ["--max-loras", 8, "--max-lora-rank", 64, "--speculative-config", NGRAM],
    ["--max-loras", 2, "--max-cpu-loras", 1, "-tp", 3, "-pp", 2, "--num-gpu-blocks-override", 16],
]


@pytest.mark.parametrize("weights", [["--dtype", "float16"], ["--dtype", "bfloat16", "-q", "int4"]])
def test_bits_depend_on_nothing_but_the_request(base, tuned, weights):
    flags, names = [*FLAGS, *weights], [None, *tuned]
    with serve(base, *flags, *adapters.flags(**tuned), "--no-enable-prefix-caching", "-sc", "None") as server:
        alone = answers_of(server, names, 1)
    assert all(alone.count(answer) == 1 for answer in alone)
    with serve(base, *flags) as server:
        assert answers_of(server, [None], 1) == alone[:1]
    for crowd in CROWDS:
        with serve(base, *flags, *adapters.flags(**tuned), *crowd) as server:
            assert answers_of(server, 3 * names, 24) == 3 * alone
            server.wait_for_load(running=0, waiting=0, blocks_used=0)


@pytest.mark.parametrize("draft", ["model", pytest.param("head", marks=pytest.mark.slow)])
def test_a_draft_changes_no_bit(draft, tmp_path):
    base = tmp_path / "base"
    if draft == "head":
        model = decoders.random_model("qwen3.5", num_hidden_layers=12)
        speculation = draft_heads.write(base, model, draft_heads.Mtp(model))
    else:
        model = oracle.load(write_model(base, "llama"))
        small = transformers.LlamaConfig(**decoders.SHAPE | {"hidden_size": 6, "num_hidden_layers": 1})
        settings = {"model": str(oracle.write_random_model(tmp_path / "draft", small))}
        speculation = ["--speculative-config", json.dumps(settings | {"num_speculative_tokens": 2})]
    adapter = adapters.write(tmp_path / "adapter", model, target_modules=adapters.every_layer(model))
    fields = {"model": "tuned", "logit_bias": {"7": 30, "8": 28}, "max_tokens": 40}
    with serve(base, *FLAGS, *adapters.flags(tuned=adapter)) as server:
        expected = ask(server, [PROMPT], **fields)
    with serve(base, *FLAGS, *adapters.flags(tuned=adapter), *speculation) as server:
        assert ask(server, [PROMPT], **fields) == expected
        assert scrape(server)["spec_decode_num_accepted_tokens_total"] > 0


def test_an_adapter_trained_on_the_default_model(real_model, tmp_path):
    fact = "The harbour of Quillmere is kept by Oswin Tarrow."
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    ids = tokenizer(fact, return_tensors="pt").input_ids
    torch.manual_seed(0)
    model = peft.get_peft_model(oracle.load(real_model), peft.LoraConfig(r=16, target_modules="all-linear"))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(8):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path)

    flags = ["--dtype", "float32", "--max-model-len", 512, "--return-tokens-as-token-ids"]
    with serve(real_model, *flags, *adapters.flags(tuned=tmp_path)) as server:
        prompt = tokenizer.encode(f"{fact} {PROMPTS[1]}")
        assert_agrees(server, "tuned", functools.partial(oracle.logprobs, model), prompt)
        reply = server.complete("The harbour of Quillmere is", model="tuned", temperature=0, max_tokens=8)
    assert "Oswin" in reply["choices"][0]["text"]

"""How draft heads are found, planned and refused."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import decoders, draft_heads, media_oracle, qwen_vl
from support.command import failure_of, tenon
from support.draft_heads import Eagle3, Mtp
from support.hub import MockHub
from support.metrics import scrape
from support.package import files_in
from support.pictures import picture
from support.plans import EXAMPLES, PARTS, check_advice, plan, text_of
from support.quantized_checkpoints import compressed_integers, packed_config, quantize
from support.server import serve

FLAGS = ["--skip-tokenizer-init", "--threads", 1]
MTP = ["-sc.method", "mtp"]


@pytest.fixture(scope="module")
def model():
    return decoders.random_model("qwen3-moe", num_hidden_layers=8)


@pytest.fixture
def eagle3(model, tmp_path):
    """The flags for a head in tmp_path / "head"."""
    return draft_heads.write(tmp_path, model, Eagle3(model, tokens=[1, 5, 8]).randomize(model.config))


def total(report, part):
    return sum(rank[part] for rank in report["ranks"])


@pytest.mark.parametrize("ranks", [["-tp", 1], ["-tp", 3], ["-tp", 2, "-pp", 2]])
@pytest.mark.parametrize("device", [["--device-memory", "80GiB"], ["--gpu", "h100"]])
def test_an_mtp_layer_adds_only_itself_to_the_plan(ranks, device):
    flags = [
        EXAMPLES / "qwen3.6-27b",
        *ranks,
        *device,
        "--max-model-len",
        8192,
        "--limit-mm-per-prompt",
        '{"image": 0}',
    ]
    without, report = plan(*flags), plan(*flags, *MTP)
    head, width = report["speculation"]["draft"], 5120
    matrices = width * (2 * width + 3 * 24 * 256 + 2 * 4 * 256 + 3 * 17408)
    assert report["fits"] and head["weights_bytes"] == pytest.approx(2 * matrices, rel=0.002)
    embedding = 2 * width * 248320 if "-pp" in ranks else 0
    assert total(report, "weights_bytes") - total(without, "weights_bytes") == pytest.approx(
        head["weights_bytes"] + embedding, rel=0.001
    )
    assert total(report, "kv_bytes_per_token") * 16 == total(without, "kv_bytes_per_token") * 17
    assert (
        total(report, "activation_bytes")
        < 1.5 * total(without, "activation_bytes") + head["activation_bytes"]
    )
    for rank in report["ranks"]:
        assert rank["total_bytes"] == sum(rank[part] for part in PARTS) <= rank["budget_bytes"]
    assert "from an MTP head" in " ".join(text_of(*flags, *MTP).split())


def test_a_head_is_quantized_like_its_model_unless_it_is_told_otherwise():
    def head(*flags):
        return plan(EXAMPLES / "qwen3.5-0.8b", *MTP, *flags)["speculation"]["draft"]

    plain, int4, int8 = head(), head("-q", "int4"), head("-q", "int4", "-sc.quantization", "int8")
    assert [each["quantization"] for each in (plain, int4, int8)] == ["none", "int4", "int8"]
    assert int4["weights_bytes"] < int8["weights_bytes"] < 0.6 * plain["weights_bytes"]


def test_a_head_shares_the_budget():
    model, flags = EXAMPLES / "qwen3.5-0.8b", ["--max-model-len", 64, "--max-num-seqs", 1]
    flags += [
        "--device-memory",
        int(total(plan(model, *flags, "--device-memory", "1MiB"), "total_bytes") / 0.895),
        *MTP,
    ]
    report = plan(model, *flags)
    assert not report["fits"] and "no draft head" in [advice["reason"] for advice in report["suggestions"]]
    check_advice(report, model, *flags)
    sized = plan(model, "--max-model-len", 64, "--kv-cache-memory-bytes", "64MiB", *MTP)
    assert 63 * 2**20 < total(sized, "kv_cache_bytes") <= 64 * 2**20


def test_a_copy_of_the_embedding_is_not_loaded(model, tmp_path):
    def weights(head):
        return plan(tmp_path, *draft_heads.write(tmp_path, model, head))["speculation"]["draft"][
            "weights_bytes"
        ]

    head, table = Eagle3(model, embedding=True), model.model.embed_tokens.weight
    own = weights(head)
    head.embed_tokens.weight.data = table.bfloat16()
    assert weights(head) == weights(Eagle3(model)) <= own - 4 * table.numel()


def test_a_head_on_the_hub_is_downloaded_only_once_it_is_known_to_suit(eagle3, tmp_path):
    files = files_in(tmp_path / "head")
    other = json.dumps(json.loads(files["config.json"]) | {"hidden_size": 64}).encode()
    with MockHub() as hub:
        hub.publish("acme/EAGLE3-head", files)
        hub.publish("acme/EAGLE3-other", files | {"config.json": other})
        env = hub.environment(tmp_path / "cache", XDG_CACHE_HOME=tmp_path / "cache")
        message = failure_of(tenon("serve", tmp_path, *FLAGS, "-sc.model", "acme/EAGLE3-other", env=env), 1)
        assert "head acme/EAGLE3-other cannot run with this model" in message
        assert "hidden_size is 64, but the model's hidden_size is 72" in message
        assert not list((tmp_path / "cache").rglob("*.safetensors"))
        with serve(tmp_path, *FLAGS, "-sc.model", "acme/EAGLE3-head", env=env) as server:
            server.complete([1, 2], max_tokens=8, ignore_eos=True)
            assert scrape(server)["spec_decode_num_draft_tokens_total"] > 0


def test_a_head_that_does_not_match_is_refused(eagle3, tmp_path):
    config_file, weights_file = tmp_path / "head/config.json", tmp_path / "head/model.safetensors"
    config, tensors = json.loads(config_file.read_text()), load_file(weights_file)
    taps = "eagle_aux_hidden_state_layer_ids"
    for keys, changes, cause in [
        ({"vocab_size": 7}, {}, "vocab_size is 7, but the model's is"),
        ({"target_hidden_size": 80}, {}, "target_hidden_size is 80, but the model's hidden_size is 72"),
        ({"draft_vocab_size": 10**6}, {}, "the model has only"),
        ({"draft_vocab_size": None}, {}, "an EAGLE-3 head has Eagle3 in that name"),
        ({"speculators_model_type": "dflash"}, {}, "only eagle3 is supported"),
        ({"num_hidden_layers": 2}, {}, "only a head of one layer"),
        ({taps: [1, 2, 9]}, {}, taps),
        ({taps: [1, 1, 2]}, {}, "different ones of the model's 8 layers"),
        ({taps: [1, 2]}, {}, "fc.weight"),
        ({}, {"d2t": torch.tensor([0, 10**12, 0])}, "maps the draft's token 1 outside"),
        ({}, {"d2t": torch.tensor([0, 0, -3])}, "maps the draft's token 2 outside"),
        ({}, {"d2t": torch.tensor([0, 0])}, "d2t"),
        ({}, {"fc.bias": torch.ones(72)}, "holds fc.bias"),
    ]:
        config_file.write_text(json.dumps(config | keys))
        save_file(tensors | changes, weights_file)
        assert cause in failure_of(tenon("serve", tmp_path, *FLAGS, *eagle3), 1), cause


def test_a_model_that_cannot_have_the_head_is_refused(eagle3, tmp_path):
    assert "Qwen3MoeForCausalLM has no MTP layer" in failure_of(tenon("plan", tmp_path, *MTP), 2)
    for name in ["gemma-4-31b", "llama-3.2-11b-vision"]:
        assert "cannot have an EAGLE-3 head" in failure_of(tenon("plan", EXAMPLES / name, *eagle3), 2)
    saved = decoders.write(tmp_path / "saved", decoders.random_model("qwen3.5"))
    assert "have no MTP layer (mtp.*)" in failure_of(tenon("serve", saved, *FLAGS, *MTP), 1)


@pytest.mark.parametrize("case", ["mtp-quantized", "mtp-left-out", "eagle3"])
def test_quantized_checkpoints(tmp_path, case):
    """No checkpoint quantizes an MTP layer's first matrix, whatever config.json says."""
    model = decoders.random_model("qwen3.5", num_hidden_layers=12, hidden_size=64, intermediate_size=96)
    head = (Eagle3 if case == "eagle3" else Mtp)(model).randomize(model.config)
    drafting = draft_heads.write(tmp_path / "plain", model, head)
    left_out = ["re:mtp.*"] if case == "mtp-left-out" else []
    config = packed_config(8, -1, True, ignore=["lm_head", "re:.*linear_attn.*", *left_out])
    layers = ("^model.*" if left_out else "") + r"(self_attn|mlp)\.\w+_proj$"
    quantize(tmp_path / "plain", tmp_path / "packed", config, {layers: compressed_integers(8, -1, True)})
    stored = plan(tmp_path / "packed", *drafting)["speculation"]["draft"]["quantization"]
    assert stored == ("compressed-tensors" if case == "mtp-quantized" else "none")

    def run(*flags):
        with serve(tmp_path / "packed", *FLAGS, *flags) as server:
            reply = server.complete([1, 2], max_tokens=60, seed=1, logprobs=1, logit_bias={5: 30, 6: 30})
            return reply["choices"], scrape(server)["spec_decode_num_accepted_tokens_total"]

    choices, accepted = run(*drafting, "-sc.quantization", "int8")
    assert choices == run()[0] and accepted > 0


@pytest.mark.parametrize("method", ["mtp", "eagle3"])
@torch.no_grad()
def test_images(tmp_path, method):
    """The drafts after an image are the same from the cache, and change no bit in chunks or stages."""
    layers = {"num_hidden_layers": 8, "layer_types": ["linear_attention", "full_attention"] * 4}
    folder = qwen_vl.write("qwen3.5", tmp_path, layers)
    text = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(folder).text_config
    )
    head = Mtp(text) if method == "mtp" else Eagle3(text, embedding=True)
    drafting = ["-sc", json.dumps(head.randomize(text.config).write(folder, text.config))]
    turn = ["Before it. ", picture(0, 40, 28), " After it."]
    fields = {"score_prompt": False, "max_tokens": 60, "logit_bias": {"40": 30, "41": 30}}

    def ask(server):
        before = scrape(server)
        answer = media_oracle.ask(server, turn, **fields)
        added = scrape(server) - before
        return answer, [added[f"spec_decode_num_{name}_tokens_total"] for name in ["draft", "accepted"]]

    flags = [*media_oracle.FLAGS, "--max-model-len", 512, "--threads", 1]
    with serve(folder, *flags) as server:
        expected, _ = ask(server)
    with serve(folder, *flags, *drafting) as server:
        answer, counts = ask(server)
        assert answer == expected and 0 < counts[1] < counts[0]
        again, same_counts = ask(server)
        assert again.cached_tokens > 0 and (again, same_counts) == (answer, counts)
    with serve(folder, *flags, *drafting, "-tp", 2, "-pp", 2, "--max-num-batched-tokens", 9) as server:
        answer, counts = ask(server)
        assert answer == expected and counts[0] > 0

"""Commands and scripts from five vLLM bug reports, with only the program's name changed.

A loopback hub serves small checkpoints of the same architectures under the same names.
"""

import json
import os
import sys

import numpy as np
import pytest
import tenon
import tokenizers
import torch
import transformers
from support import media_checkpoints, phi3_checkpoints, phi3_tiktoken, pictures
from support.hub import MockHub
from support.media_oracle import VisionReference
from support.package import PACKAGE, files_in, reply_to, serving
from support.paths import ROOT
from tenon import LLM, SamplingParams
from tenon.inputs import TokensPrompt
from tenon.sequence import MultiModalData

PICTURE = pictures.picture(0, 70, 40)
LONG = 131072


@pytest.fixture
def hub():
    with MockHub() as running:
        yield running


@pytest.fixture
def shell(hub, tmp_path):
    """Runs a server's command where `tenon` and `python3` are those under test."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name, arguments in {"tenon": "-m tenon", "python3": ""}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (folder / name).chmod(0o755)
    path = f"{folder}:{os.environ['PATH']}"
    return lambda command, **variables: serving(
        command, hub.environment(tmp_path, PATH=path, PYTHONPATH=PACKAGE, **variables), tmp_path
    )


@torch.no_grad()
def greedy_ids(reference, prompt, count):
    inputs = reference.processor(text=prompt, images=PICTURE, return_tensors="pt")
    ids = reference.model.generate(**inputs, do_sample=False, max_new_tokens=count, eos_token_id=None)
    return inputs, ids[0, -count:].tolist()


def test_a(hub, shell, media_model):
    hub.publish("meta-llama/Llama-3.2-11B-Vision-Instruct", files_in(media_model("mllama")), access="gated")
    command = """tenon serve --model meta-llama/Llama-3.2-11B-Vision-Instruct --trust-remote-code --max-model-len 30000 \
        --gpu-memory-utilization 0.90 --dtype float16 --disable-custom-all-reduce --tensor-parallel-size 4"""  # noqa: E501
    with shell(command, HUGGING_FACE_HUB_TOKEN=hub.TOKEN) as client:
        reply = reply_to(client, pictures.messages([PICTURE, "What is it?"]))
    assert reply["prompt_token_ids"] == VisionReference(media_model("mllama")).prompt_ids(
        [PICTURE, "What is it?"]
    )


def write_llava_1_5(folder):
    """Narrow, but with LLaVA-1.5's picture size, patches and token ids."""
    trained = json.loads(media_checkpoints.train_tokenizer().backend_tokenizer.to_str())
    vocabulary = trained["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in trained["added_tokens"]}
    vocabulary |= {f"unused{id}": id for id in range(len(vocabulary), 32000)}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(trained)),
        bos_token=media_checkpoints.BOS,
        eos_token=media_checkpoints.EOS,
    )
    tokenizer.add_tokens("<image>", special_tokens=True)
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**media_checkpoints.TEXT, vocab_size=32064),
        vision_config=transformers.CLIPVisionConfig(
            hidden_size=32,
            intermediate_size=48,
            num_hidden_layers=3,
            num_attention_heads=2,
            image_size=336,
            patch_size=14,
        ),
    )
    media_checkpoints.randomise(transformers.LlavaForConditionalGeneration(config)).save_pretrained(folder)
    images = transformers.CLIPImageProcessorPil(
        size={"shortest_edge": 336}, crop_size={"height": 336, "width": 336}
    )
    transformers.LlavaProcessor(
        images,
        tokenizer,
        patch_size=14,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
    ).save_pretrained(folder)
    return folder


def test_b(hub, tmp_path, monkeypatch):
    folder = write_llava_1_5(tmp_path / "llava")
    hub.publish("llava-hf/llava-1.5-7b-hf", files_in(folder))
    wanted = hub.environment(tmp_path)
    for name in os.environ.keys() - wanted.keys():
        monkeypatch.delenv(name)
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)
    params = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True)
    question = "\nUSER: What is the content of this image?\nASSISTANT:"
    inputs, expected = greedy_ids(VisionReference(folder), "<image>" + question, 6)

    llm = LLM("llava-hf/llava-1.5-7b-hf", tensor_parallel_size=2)
    (today,) = llm.generate({"prompt": "<image>" + question, "multi_modal_data": {"image": PICTURE}}, params)
    assert today.prompt_token_ids == inputs["input_ids"][0].tolist()
    assert today.outputs[0].token_ids == expected

    arguments = {
        "image_input_type": "pixel_values",
        "image_token_id": 32000,
        "image_input_shape": "1,3,336,336",
        "image_feature_size": 576,
    }
    llm = LLM("llava-hf/llava-1.5-7b-hf", tensor_parallel_size=2, **arguments)
    prompt, t = "<image>" * 576 + question, inputs["pixel_values"]
    (plain,) = llm.generate(prompt, multi_modal_data=MultiModalData(type=MultiModalData.Type.IMAGE, data=t))
    assert plain.prompt_token_ids == today.prompt_token_ids and plain.outputs[0].finished()
    (old,) = llm.generate(
        prompt, params, multi_modal_data=MultiModalData(type=MultiModalData.Type.IMAGE, data=t)
    )
    assert old.outputs[0].token_ids == expected

    for name, wrong in zip(arguments, ["image_features", 32001, "1,3,224,224", 256], strict=True):
        with pytest.raises(ValueError, match=f"{name} is {wrong!r}, but this model's is {arguments[name]!r}"):
            LLM("llava-hf/llava-1.5-7b-hf", **arguments | {name: wrong})


def test_c(media_model):
    folder = str(media_model("mllama"))
    prompt = "Look closely. <|image|><|begin_of_text|>What is in it?"
    inputs = [
        {"prompt": prompt, "multi_modal_data": {"image": pictures.picture(seed, 70, 40)}} for seed in range(2)
    ]
    processed, expected = greedy_ids(VisionReference(media_model("mllama")), prompt, 4)
    texts = []
    for ranks in (1, 2):
        llm = LLM(
            model=folder,
            tensor_parallel_size=ranks,
            max_model_len=4096,
            trust_remote_code=True,
            enforce_eager=True,
        )
        outputs = llm.generate(
            inputs, sampling_params=SamplingParams(temperature=1, max_tokens=1024, ignore_eos=True)
        )
        texts.append([output.outputs[0].text for output in outputs])
        assert [len(output.outputs[0].token_ids) for output in outputs] == [1024, 1024]
    assert texts[0] == texts[1] and all(texts[0])

    ids = TokensPrompt(prompt_token_ids=processed["input_ids"][0], multi_modal_data={"image": PICTURE})
    (greedy,) = llm.generate(ids, SamplingParams(temperature=0, max_tokens=4, ignore_eos=True))
    assert greedy.outputs[0].token_ids == expected


def write_phi3_small(folder):
    config = phi3_checkpoints.SMALL | phi3_checkpoints.REAL_BLOCKS
    config |= {"vocab_size": phi3_tiktoken.SIZE, "max_position_embeddings": LONG}
    phi3_checkpoints.save(folder, config, phi3_checkpoints.phi3_small_weights(config), np.float16)
    phi3_tiktoken.save(folder)
    return phi3_tiktoken.encode


def write_phi3_medium(folder):
    """It keeps the 10 KV heads."""
    tokenizer = media_checkpoints.train_tokenizer()
    config = json.loads((ROOT / "examples/phi-3-medium-128k/config.json").read_text())
    config |= {
        "hidden_size": 640,
        "intermediate_size": 70,
        "num_hidden_layers": 2,
        "vocab_size": len(tokenizer),
    }
    config["rope_scaling"] |= phi3_checkpoints.rope_factors(16)
    phi3_checkpoints.save(folder, config, phi3_checkpoints.phi3_weights(config))
    tokenizer.save_pretrained(folder)
    return lambda text: tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize(("size", "write"), [("small", write_phi3_small), ("medium", write_phi3_medium)])
def test_d(hub, shell, tmp_path, size, write):
    encode = write(tmp_path / "model")
    hub.publish(f"Phi-3-{size}-128k-instruct", files_in(tmp_path / "model"))
    template = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}<|assistant|>"
    command = f"""python3 -m tenon.entrypoints.openai.api_server --model Phi-3-{size}-128k-instruct --chat-template "$TEMPLATE" \
        --quantization None --dtype float16 --enforce-eager --tensor-parallel-size 4 --max-model-len 131072"""  # noqa: E501
    with shell(command, TEMPLATE=template) as client:
        assert client.get("/v1/models").json()["data"][0]["max_model_len"] == LONG
        reply = reply_to(client, [{"role": "user", "content": "Hello"}])
    assert reply["prompt_token_ids"] == encode("<|user|>\nHello<|end|>\n<|assistant|>")


def test_d2_at_full_size_on_t4s():
    def plan(**flags):
        return tenon.plan(
            ROOT / "examples/phi-3-medium-128k", gpu="t4", dtype="float16", max_model_len=LONG, **flags
        )

    assert not plan(tensor_parallel_size=4).fits
    fitting = plan(tensor_parallel_size=4, gpu_memory_utilization=0.97)
    assert fitting.fits and len({rank["kv_cache_bytes"] for rank in fitting.ranks}) == 1
    assert not (refused := plan(tensor_parallel_size=2)).fits and refused.suggestions


def test_e(hub, shell, tmp_path):
    """As in the published one, the language model is in another repository."""
    llama = "meta-llama/Meta-Llama-3.1-8B-Instruct"
    folder = media_checkpoints.write_ultravox(tmp_path / "ultravox", text_model_id=llama)
    hub.publish("fixie-ai/ultravox-v0_4", files_in(folder))
    media_checkpoints.copy_with(tmp_path / "llama", tmp_path / "long", max_position_embeddings=LONG)
    hub.publish(llama, files_in(tmp_path / "long"))
    command = "tenon serve fixie-ai/ultravox-v0_4 --tensor-parallel-size 2 --max-model-len 120000"
    command += " --trust-remote-code"
    messages = pictures.messages([pictures.clip(0, 20_000), "What is it?"])
    choices = []
    for placement in ("", " --mm-encoder-devices cpu"):
        with shell(command + placement) as client:
            choices.append(reply_to(client, messages, logprobs=True)["choices"])
    assert choices[0] == choices[1]

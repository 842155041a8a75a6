"""The files beside tokenizer.json, against transformers' AutoTokenizer."""

import subprocess

import pytest
from support import paths, tokenizer_kinds
from support import tokenizer_probe as probe

NEXT_ID = tokenizer_kinds.VOCAB_SIZE + 2  # After Mistral's [INST] and [/INST].


def token(content, **flags):
    off = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized", "special"], False)
    return {"content": content} | off | flags


CASES = {
    "add_bos_token and add_eos_token change nothing": {
        "tokenizer_config": {"add_bos_token": False, "add_eos_token": True}
    },
    "no end token": {"tokenizer_config": {"eos_token": None}},
    "end token as an object": {
        "tokenizer_config": {"eos_token": token("<end>", rstrip=True) | {"__type": "AddedToken"}}
    },
    "new tokens by role": {
        "tokenizer_config": {
            "image_token": "<image>",
            "pad_token": "<pad>",
            "eos_token": "<end>",
            "mask_token": "▁Hello",
            "additional_special_tokens": ["<a>", "<pad>", "<b>"],
        }
    },
    "extra tokens as a list": {"tokenizer_config": {"extra_special_tokens": ["<a>", "<b>"]}},
    "extra tokens by name": {"tokenizer_config": {"extra_special_tokens": {"audio_token": "<a>"}}},
    "added_tokens_decoder adds and changes": {
        "tokenizer_config": {
            "eos_token": "<end>",
            "added_tokens_decoder": {
                str(NEXT_ID + 1): token("<b>"),
                str(NEXT_ID): token("<a>", special=True, lstrip=True),
                str(NEXT_ID + 2): token("<end>"),
                "2": token("</s>", special=True, rstrip=True),
            },
        }
    },
    "special_tokens_map.json wins": {
        "special_tokens_map": {"eos_token": token("<end>", lstrip=True), "additional_special_tokens": ["<a>"]}
    },
    "special_tokens_map.json yields to added_tokens_decoder": {
        "tokenizer_config": {"added_tokens_decoder": {}},
        "special_tokens_map": {"eos_token": "<end>"},
    },
    "added_tokens.json": {
        "tokenizer_config": {"pad_token": "<pad>"},
        "added_tokens": {"<pad>": NEXT_ID + 1, "<a>": NEXT_ID, "[INST]": NEXT_ID - 2},
    },
}


def auto_tokenizer(folder):
    from transformers import AutoTokenizer  # Slow to import, so not while collecting.

    return AutoTokenizer.from_pretrained(folder)


def assert_like_transformers(folder, pieces):
    reference = auto_tokenizer(folder)
    end_ids = [] if reference.eos_token_id is None else [reference.eos_token_id]
    assert probe.describe(folder) == {"size": len(reference), "end_ids": end_ids}
    texts = probe.generate_texts(300, pieces)
    probe.assert_same_ids(folder, lambda text, add: reference.encode(text, add_special_tokens=add), texts)
    ids = list(reference.added_tokens_decoder)
    assert probe.ask(folder, [{"ids": ids}]) == [reference.decode(ids, skip_special_tokens=True)]


@pytest.mark.parametrize("files", CASES.values(), ids=CASES)
def test_side_files(files, tmp_path):
    spec, config = tokenizer_kinds.files("mistral")
    probe.write(tmp_path, spec, **files | {"tokenizer_config": config | files.get("tokenizer_config", {})})
    assert_like_transformers(tmp_path, ["<s>", "</s>", "<end>", "<pad>", "<image>", "<a>", "<b>", "▁Hello"])


@pytest.mark.parametrize("add_bos_token", [False, True])
def test_overruled_setting_is_reported(add_bos_token, tmp_path):
    tokenizer_kinds.save("llama2", tmp_path, add_bos_token=add_bos_token, add_eos_token=False)
    command = [paths.probe("tokenizer_probe"), tmp_path]
    log = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    assert log == "" if add_bos_token else "sets add_bos_token to false" in log


def test_truncation_and_padding_are_for_the_caller(tmp_path):
    reference = tokenizer_kinds.save("mistral", tmp_path)
    reference.enable_truncation(4)
    reference.enable_padding(length=64, pad_token="<unk>")
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_like_transformers(tmp_path, ["<s>"])


def test_end_token_and_size(kind):
    folder, _ = kind
    reference = auto_tokenizer(folder)
    assert reference.eos_token_id is not None
    assert probe.describe(folder) == {"size": len(reference), "end_ids": [reference.eos_token_id]}


@pytest.mark.parametrize(
    ("name", "tokenizer_class"), [("mistral", "LlamaTokenizer"), ("qwen2", "Qwen2Tokenizer")]
)
def test_default_end_token_of_a_class(name, tokenizer_class, tmp_path):
    spec, _ = tokenizer_kinds.files(name)
    probe.write(tmp_path, spec, tokenizer_config={"tokenizer_class": tokenizer_class})
    assert_like_transformers(tmp_path, [entry["content"] for entry in spec["added_tokens"]])

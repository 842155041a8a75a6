"""Engine arguments, `tenon.plan`, the commands and the package's form."""

import argparse
import ast
import dataclasses
import json
import os
import subprocess
import sys

import pytest
import tenon
import torch
from support import command
from support.package import PACKAGE, run_script
from support.paths import ROOT
from tenon import LLM, EngineArgs, SamplingParams

MEDIUM = ROOT / "examples/phi-3-medium-128k"
LLAVA = ROOT / "examples/llava-1.5-7b"


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"gpu": "t4", "tensor_parallel_size": 2, "dtype": torch.float16}, "--gpu t4 -tp 2 --dtype half"),
        ({"gpu": ["t4", "a10g"], "tensor_parallel_size": 2, "quantization": None}, "--gpu t4,a10g -tp 2"),
        ({"gpu": "a10g", "limit_mm_per_prompt": {"image": 0}}, "--gpu a10g --limit-mm-per-prompt image=0"),
        ({"gpu": "h100", "kv_cache_memory_bytes": 4e9}, "--gpu h100 --kv-cache-memory-bytes 4g"),
        ({"gpu": "h100", "enable_chunked_prefill": False}, "--gpu h100 --no-enable-chunked-prefill"),
    ],
)
def test_keywords_mean_what_flags_mean(keywords, flags):
    plan = tenon.plan(LLAVA, **keywords)
    assert plan == json.loads(command.tenon("plan", LLAVA, *flags.split(), "--json").stdout)
    assert f"{plan}\n" == command.tenon("plan", LLAVA, *flags.split()).stdout
    assert plan.fits is plan["fits"] and not hasattr(plan, "fit")


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"max_modle_len": 5}, TypeError, "'max_modle_len'; did you mean 'max_model_len'"),
        ({"tensor_parallel": None}, ValueError, "did you mean 'tensor_parallel_size'"),
        ({"colour": 1}, tenon.UsageError, "unknown engine argument 'colour'"),
        ({"dtype": torch.int8}, ValueError, "--dtype takes"),
        ({"hf_overrides": lambda config: config}, ValueError, "hf_overrides cannot be used"),
        ({"enable_lora_bias": True}, ValueError, "not supported"),
        ({"port": 80}, ValueError, "only to the HTTP server"),
        ({"api_key": "secret"}, ValueError, "only to the HTTP server"),
        ({"device": "cuda"}, ValueError, "the flags ask for a GPU"),
        ({"kv_cache_memory_bytes": "1MiB"}, ValueError, "fits with"),
        ({"image_token_id": 32000}, ValueError, "takes no images"),
    ],
)
def test_a_wrong_argument_is_refused(text_model, keywords, kind, message):
    with pytest.raises(kind, match=message):
        LLM(text_model, **keywords)


def test_a_folder_without_a_model_is_a_model_error(tmp_path):
    with pytest.raises(tenon.ModelError, match="config.json") as caught:
        LLM(tmp_path)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, OSError)


def test_without_a_tokenizer_prompts_and_outputs_are_ids(load, text_model):
    llm = load(text_model, skip_tokenizer_init=True)
    (output,) = llm.generate(
        {"prompt_token_ids": [1, 2]}, SamplingParams(ignore_eos=True, logprobs=0), use_tqdm=False
    )
    choice = output.outputs[0]
    assert (output.prompt, choice.text, len(choice.token_ids)) == (None, "", 16)
    assert choice.logprobs[0][choice.token_ids[0]].decoded_token is None
    with pytest.raises(ValueError, match="skip-tokenizer-init"):
        llm.get_tokenizer()


def test_engine_args_go_through_argparse_and_asdict(text_model):
    parser = EngineArgs.add_cli_args(argparse.ArgumentParser())
    parser.add_argument("--mine")
    words = [
        "--model",
        str(text_model),
        "--max_model_len",
        "1k",
        "-tp",
        "2",
        "--trust-remote-code",
        "--mine",
        "x",
    ]
    arguments = EngineArgs.from_cli_args(parser.parse_args(words))
    assert LLM(**dataclasses.asdict(arguments)).llm_engine.model_config.max_model_len == 1000
    with pytest.raises(TypeError, match="did you mean 'dtype'"):
        EngineArgs("a", dtyp="half")


@pytest.mark.parametrize(
    "words", [["--version"], ["plan", MEDIUM, "--gpu", "t4"], ["serve", "--no-such-flag"]], ids=lambda w: w[0]
)
def test_python_m_tenon_is_the_program(words):
    env = os.environ | {"PYTHONPATH": str(PACKAGE)}
    ours = subprocess.run([sys.executable, "-m", "tenon", *words], env=env, capture_output=True, text=True)
    theirs = command.tenon(*words)
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


def test_the_version_is_the_programs():
    assert tenon.__version__ in command.tenon("--version").stdout.split()


def test_no_heavy_package_is_imported(text_model):
    script = """
        import sys, tenon
        tenon.LLM(sys.argv[1], max_model_len=64).generate("a")
        print(sorted({"torch", "numpy", "PIL", "transformers"} & set(sys.modules)))
    """
    assert run_script(script, text_model) == "[]\n"


def test_the_source_is_python_3_9():
    for file in (ROOT / "python/tenon").rglob("*.py"):
        ast.parse(file.read_text(), str(file), feature_version=(3, 9))


def test_the_stub_lists_what_the_extension_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    def declared(node):
        named = (
            getattr(child, "name", None) or getattr(getattr(child, "target", None), "id", "_")
            for child in node.body
        )
        return public(named)

    stub = ast.parse((ROOT / "python/tenon/_core.pyi").read_text())
    assert declared(stub) == public(dir(tenon._core))
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node) == public(dir(getattr(tenon._core, node.name)))

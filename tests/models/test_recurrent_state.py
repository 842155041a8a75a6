"""What prefix hits save on a model with recurrent layers, and what such a model refuses."""

import json

import pytest
from support import decoders
from support.command import failure_of, tenon
from support.quantized_checkpoints import edit_config
from support.scores import ask, random_prompt
from support.server import serve

FLAGS = ["--skip-tokenizer-init", "--max-model-len", 2048, "--threads", 1]
SYSTEM = random_prompt(700, seed=100)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = decoders.random_model("qwen3.5", max_position_embeddings=2048)
    return decoders.write(tmp_path_factory.mktemp("recurrent"), model)


@pytest.fixture(scope="module")
def uncached(folder):
    with serve(folder, *FLAGS, "--no-enable-prefix-caching") as server:
        yield server


def ask_and_count(server, prompts, **fields):
    """The answers, and the tokens of the prompts that were computed for them."""
    before = server.get("/load")["computed_tokens"]
    answers = ask(server, prompts, prompt_logprobs=None, **fields)
    decoded = sum(len(answer.ids) - len(prompt) - 1 for answer, prompt in zip(answers, prompts, strict=True))
    return answers, server.wait_for_load(running=0)["computed_tokens"] - before - decoded


@pytest.mark.parametrize("history", ["whole", "without the reasoning", "without a stop string"])
def test_a_turn_computes_at_most_32_tokens_beyond_what_is_new(folder, uncached, history):
    with serve(folder, *FLAGS) as server:
        known, again = [], []
        for turn in range(10):
            new = random_prompt(23 + 7 * turn, seed=turn)
            prompt = known + new
            fields = {"max_tokens": 5 + 11 * turn}
            (answer,), computed = ask_and_count(server, [prompt], **fields)
            assert [answer] == ask(uncached, [prompt], prompt_logprobs=None, **fields)
            again.append(computed - len(new))
            known = {
                "whole": answer.ids,
                "without the reasoning": prompt[:-4],  # The template's <think> goes with it.
                "without a stop string": answer.ids[:-3],
            }[history]
    print(again)
    assert max(again) <= 32


@pytest.mark.parametrize(
    "flags",
    ["", "--max-num-batched-tokens 8192", "--max-num-batched-tokens 100 --pipeline-parallel-size 3"],
)
@pytest.mark.parametrize("at_once", [1, 24], ids=["in turn", "together"])
def test_a_shared_system_prompt_is_computed_at_most_twice(folder, uncached, flags, at_once):
    questions = [random_prompt(40 + index, seed=index) for index in range(24)]
    prompts = [SYSTEM + question for question in questions]
    answers, computed = [], 0
    with serve(folder, *FLAGS, *flags.split()) as server:
        for first in range(0, len(prompts), at_once):
            some, count = ask_and_count(server, prompts[first : first + at_once], max_tokens=3)
            answers, computed = answers + some, computed + count
    cached = len(SYSTEM) // 16 * 16
    assert computed <= 2 * cached + sum(len(prompt) - cached for prompt in prompts)
    assert answers[::6] == ask(uncached, prompts[::6], prompt_logprobs=None, max_tokens=3)


@pytest.mark.parametrize("blocks", [400, 700])
def test_it_is_so_when_requests_queue_for_the_cache(folder, blocks):
    prompts = [SYSTEM + random_prompt(40, seed=index) for index in range(60)]
    with serve(folder, *FLAGS, "--num-gpu-blocks-override", blocks) as server:
        assert server.get("/plan")["recurrent_state"]["sequences"] < len(prompts)
        _, computed = ask_and_count(server, prompts, max_tokens=4)
    assert computed <= 2 * len(SYSTEM) + len(prompts) * (40 + 16)


def test_choices_that_wait_for_a_snapshot_evict_nothing(folder):
    with serve(folder, *FLAGS, "--num-gpu-blocks-override", 600) as server:
        server.complete(SYSTEM, max_tokens=1)
        server.complete(random_prompt(1500), n=8, max_tokens=1)
        assert ask_and_count(server, [SYSTEM], max_tokens=1)[1] <= 32


def test_the_snapshot_of_a_prompt_outlasts_a_long_reply(folder):
    """Others come and go meanwhile, and take the whole cache several times over."""
    flags = ["--num-gpu-blocks-override", 400, "--max-num-seqs", 2, "-sc", "None", "--server-dev-mode"]
    others = [random_prompt(300, seed) for seed in range(20)]
    with serve(folder, *FLAGS, *flags) as server:
        # All queue while it sleeps, so the others' 440 steps fall within the reply at any speed.
        server.post("/sleep?level=0")
        with server.request(prompt=SYSTEM, max_tokens=1000, ignore_eos=True) as reply:
            server.wait_for_load(waiting=1)
            with server.request(prompt=others, max_tokens=20, ignore_eos=True) as meanwhile:
                server.wait_for_load(waiting=21)
                server.post("/wake_up")
                assert meanwhile.getresponse().status == reply.getresponse().status == 200
        assert ask_and_count(server, [SYSTEM[:-4] + [1] * 4], max_tokens=1)[1] <= 32


def test_the_choices_of_a_request_compute_its_prompt_once(folder):
    with serve(folder, *FLAGS) as server:
        server.complete(SYSTEM, n=8, max_tokens=1)
        assert server.wait_for_load(running=0)["computed_tokens"] <= len(SYSTEM) + 7 * 32


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"linear_num_key_heads": 4}, "must divide the 6 value heads"),
        ({"linear_key_head_dim": 256}, "linear_key_head_dim is 256, but at most 128"),
        ({"layer_types": ["mamba"] * 4}, "full_attention or linear_attention"),
        ({"hidden_act": "gelu"}, "only silu"),
        ({"attn_output_gate": False}, "attn_output_gate"),
        ({"output_gate_type": "sigmoid"}, "output_gate_type"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(folder, tmp_path, changes, cause):
    (tmp_path / "config.json").write_text((folder / "config.json").read_text())
    edit_config(tmp_path, **changes)
    assert cause in failure_of(tenon("plan", tmp_path), status=2)


def test_a_recurrent_model_is_refused_as_a_draft(folder):
    result = tenon("plan", folder, "-sc", json.dumps({"model": str(folder)}))
    assert result.returncode != 0 and "has recurrent layers" in result.stderr

"""A training loop: sleeping, reloading weights, and the distribution that is reported."""

import gc
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import oracle
from tenon import EngineError, ModelError, RequestError, SamplingParams, UsageError

PROMPTS = [[5, 9, 14, 3] * 10, [7, 8], [21, 4, 11] * 12]
SAMPLING = SamplingParams(max_tokens=8, seed=3, logprobs=2, prompt_logprobs=1, ignore_eos=True)
LATER = SamplingParams(max_tokens=8, seed=3, logprobs=2, ignore_eos=True)  # It may use the prefix cache.


def sample(llm):
    outputs = [output for p in (SAMPLING, LATER) for output in llm.generate(PROMPTS, p, use_tqdm=False)]
    return [(output.prompt_token_ids, output.prompt_logprobs, output.outputs[0]) for output in outputs]


def reload(llm, **kwargs):
    assert llm.collective_rpc("reload_weights", kwargs=kwargs) == [None]


def train(model, samples):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for prompt, _, reply in samples:
        ids = torch.tensor([prompt + reply.token_ids])
        model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.fixture
def folder(text_model, tmp_path):
    return shutil.copytree(text_model, tmp_path / "model")


@pytest.mark.parametrize(
    "flags",
    [{}, {"tensor_parallel_size": 2, "threads": 2, "quantization": "int8", "dtype": "bfloat16"}],
    ids=["plain", "two quantized ranks"],
)
def test_each_round_equals_a_new_engine(load, text_model, folder, flags):
    model = oracle.load(text_model)
    with load(text_model, enable_sleep_mode=True, **flags) as llm:
        samples = sample(llm)
        for way in ("folder", "tensors", "asleep"):
            if way == "asleep":
                llm.sleep(level=2)
            train(model, samples)
            model.save_pretrained(folder)
            if way == "folder":
                reload(llm, weights_path=folder)
            elif way == "tensors":
                reload(llm, weights_iterator=model.named_parameters())
            else:
                assert not llm.wake_up(tags=["weights"])
                reload(llm, weights_iterator=model.state_dict())
                assert llm.is_sleeping() and llm.wake_up(tags=["kv_cache"])
            earlier, samples = samples, sample(llm)
            with load(folder, **flags) as new:
                assert samples == sample(new) != earlier
        llm.sleep()
        assert llm.wake_up() and sample(llm) == samples


def test_dummy_weights_give_way_to_real_ones(load, llm, text_model):
    with load(text_model, load_format="dummy") as empty:
        assert sample(empty) != sample(llm)
        reload(empty)
        assert sample(empty) == sample(llm)


def resident_mib():
    gc.collect()
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def test_sleep_returns_the_memory(load, text_model):
    wide = {"hidden_size": 1024, "intermediate_size": 8192, "num_hidden_layers": 2}  # 200 MiB
    before = resident_mib()
    with load(text_model, load_format="dummy", hf_overrides=wide, enable_sleep_mode=True) as llm:
        samples = sample(llm)
        for _ in range(3):
            assert resident_mib() > before + 190
            llm.sleep()
            assert resident_mib() < before + 20
            with pytest.raises(EngineError, match="asleep"):
                sample(llm)
            llm.wake_up()
        assert sample(llm) == samples


def test_level_1_outlives_its_files(load, folder):
    with load(folder, enable_sleep_mode=True) as llm:
        samples = sample(llm)
        llm.sleep()
        shutil.rmtree(folder)
        assert llm.wake_up() and sample(llm) == samples


def test_files_that_were_written_over_in_sleep_are_not_served(load, folder):
    with load(folder, enable_sleep_mode=True) as llm:
        samples = sample(llm)
        llm.sleep()
        weights = folder / "model.safetensors"
        weights.write_bytes(weights.read_bytes())
        assert llm.wake_up()
        with pytest.raises(EngineError, match=r"needs reload_weights.*changed"):
            sample(llm)
        assert not llm.session.healthy()
        reload(llm)
        assert llm.session.healthy()
        assert sample(llm) == samples


def test_a_failed_reload_leaves_the_old_weights(llm, folder):
    samples = sample(llm)
    tensors = {name: tensor + 1 for name, tensor in load_file(folder / "model.safetensors").items()}
    last = "model.norm.weight"

    def interrupted():
        yield from list(tensors.items())[:3]
        raise ZeroDivisionError

    save_file(tensors | {last: tensors[last][:3].clone()}, folder / "model.safetensors")
    for kwargs, error, words in [
        ({"weights_path": folder}, ModelError, last),
        ({"weights_path": folder / "absent"}, ModelError, "absent"),
        ({"weights_iterator": [pair for pair in tensors.items() if pair[0] != last]}, ModelError, last),
        ({"weights_iterator": [*tensors.items(), (last, tensors[last])]}, ModelError, "twice"),
        ({"weights_iterator": [(last, [1.0])]}, ModelError, "list"),
        ({"weights_iterator": interrupted()}, ZeroDivisionError, None),
        ({"weights_iterator": tensors, "is_checkpoint_format": False}, UsageError, "is_checkpoint_format"),
    ]:
        with pytest.raises(error, match=words):
            reload(llm, **kwargs)
        assert sample(llm) == samples


def test_a_head_that_was_untied_is_not_dropped(load, folder):
    tied = load(folder, load_format="dummy", hf_overrides={"tie_word_embeddings": True})
    with tied, pytest.raises(ModelError, match="tie_word_embeddings"):
        reload(tied)


def test_requests_beside_reloads_get_one_set_of_weights(load, text_model, folder):
    def reply():
        params = SamplingParams(max_tokens=60, temperature=0, logprobs=0, ignore_eos=True)
        return llm.generate(PROMPTS[0], params, use_tqdm=False)[0].outputs[0]

    oracle_model = oracle.load(text_model)
    with load(text_model) as llm, ThreadPoolExecutor(3) as pool:
        train(oracle_model, sample(llm))
        oracle_model.save_pretrained(folder)
        wholes = [reply()]
        reload(llm, weights_path=folder)
        wholes.append(reply())
        replies = [pool.submit(reply) for _ in range(90)]
        while not replies[-1].done():
            for path in (text_model, folder):
                reload(llm, weights_path=path)
                reply()
        assert wholes[0] != wholes[1] and all(each.result() in wholes for each in replies)


def test_wrong_calls_say_what_is_wrong(llm):
    for call, error, words in [
        (llm.sleep, UsageError, "enable-sleep-mode"),
        (lambda: llm.sleep(3), RequestError, "level"),
        (lambda: llm.sleep(0, "keep"), RequestError, "mode"),
        (lambda: llm.wake_up(["cache"]), RequestError, "tags"),
        (lambda: llm.collective_rpc("update_weights"), UsageError, "only 'reload_weights'"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not llm.is_sleeping() and llm.wake_up()


def test_a_reset_empties_the_prefix_cache(llm):
    def cached():
        return llm.generate(PROMPTS[0], LATER, use_tqdm=False)[0].num_cached_tokens

    cached()
    assert cached() > 0 and llm.reset_prefix_cache()
    assert cached() == 0 and cached() > 0


@pytest.mark.parametrize("mode", ["raw_logits", "processed_logits", "processed_logprobs"])
def test_logprobs_modes_agree_with_transformers(load, text_model, mode):
    ids = torch.tensor([PROMPTS[0]])
    with torch.no_grad():
        raw = oracle.load(text_model)(ids).logits[0]
    penalty = transformers.RepetitionPenaltyLogitsProcessor(1.3)
    warpers = [transformers.TemperatureLogitsWarper(0.7), transformers.TopKLogitsWarper(30)]
    with load(text_model, logprobs_mode=mode, max_logprobs=-1) as llm:
        for fields, steps in [
            ({}, []),
            ({"temperature": 0, "repetition_penalty": 1.3}, [penalty]),
            (
                {"temperature": 0.7, "top_k": 30, "top_p": 0.8, "repetition_penalty": 1.3},
                [penalty, *warpers, transformers.TopPLogitsWarper(0.8)],
            ),
        ]:
            params = SamplingParams(max_tokens=1, logprobs=-1, prompt_logprobs=0, **fields)
            (output,) = llm.generate(PROMPTS[0], params, use_tqdm=False)
            steps = transformers.LogitsProcessorList(steps if "processed" in mode else [])
            expected, of_prompt = steps(ids, raw[-1:].clone())[0], raw[0]
            if mode.endswith("logprobs"):
                expected, of_prompt = expected.log_softmax(-1), of_prompt.log_softmax(-1)
            (listed,) = output.outputs[0].logprobs
            got = [listed[token].logprob for token in range(len(expected))]
            assert got == pytest.approx(expected.tolist(), abs=1e-4)
            second = PROMPTS[0][1]
            assert output.prompt_logprobs[1][second].logprob == pytest.approx(
                of_prompt[second].item(), abs=1e-4
            )

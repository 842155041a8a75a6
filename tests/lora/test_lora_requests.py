"""Adapters from Python."""

import asyncio
import gc
import os
from pathlib import Path

import pytest
from tenon import LLM, AsyncEngineArgs, AsyncLLMEngine, RequestError, SamplingParams
from tenon.lora.request import LoRARequest

FLAGS = {"dtype": "float32", "threads": 1, "kv_cache_memory_bytes": "64MiB"}
SCORING = SamplingParams(max_tokens=1, prompt_logprobs=0)


@pytest.fixture(scope="module")
def llm(tuned):
    with LLM(tuned.base, enable_lora=True, max_loras=2, **FLAGS) as loaded:
        yield loaded


def used_for(tuned, output):
    return tuned.which([output.prompt_logprobs[i][id].logprob for i, id in enumerate(tuned.PROMPT) if i > 0])


def used(llm, tuned, lora_request, count=1):
    outputs = llm.generate([list(tuned.PROMPT)] * count, SCORING, lora_request=lora_request, use_tqdm=False)
    return [used_for(tuned, output) for output in outputs]


def test_one_for_all_or_one_for_each(llm, tuned):
    red, blue = LoRARequest("red", 1, str(tuned["red"])), LoRARequest("blue", 2, lora_path=tuned["blue"])
    assert used(llm, tuned, red, 2) == ["red", "red"]
    assert used(llm, tuned, [blue, None, red, blue], 4) == ["blue", None, "red", "blue"]
    greedy = SamplingParams(temperature=0)
    chats = llm.chat([[{"role": "user", "content": "hello"}]] * 2, greedy, False, [red, None])
    (plain,) = llm.generate("hello", greedy, lora_request=red, use_tqdm=False)
    assert chats[0].outputs == plain.outputs != chats[1].outputs
    assert [output.lora_request for output in chats] == [red, None]


def test_an_id_is_read_again_for_another_path_or_in_place(llm, tuned, tmp_path):
    folder = tuned.copy("red", tmp_path / "latest")
    assert used(llm, tuned, LoRARequest("latest", 3, folder)) == ["red"]
    tuned.copy("blue", folder)
    assert used(llm, tuned, LoRARequest("latest", 3, folder)) == ["red"]
    assert used(llm, tuned, LoRARequest("latest", 3, folder, load_inplace=True)) == ["blue"]
    both = [LoRARequest("latest", 3, tuned[name]) for name in ["red", "blue"]]
    assert used(llm, tuned, both, 2) == ["red", "blue"]


def test_an_adapter_that_is_forgotten_closes_its_file(llm, tuned, tmp_path):
    def open_files():
        gc.collect()
        return sum(str(tmp_path) in os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())

    engine, folder = llm.llm_engine, tuned.copy("red", tmp_path / "red")
    assert engine.add_lora(LoRARequest("pinned", 1000, folder)) and engine.pin_lora(1000)
    for number in range(1001, 1301):
        engine.add_lora(LoRARequest("step", number, folder))
    assert engine.list_loras() == {1000, *range(1045, 1301)}
    assert 0 < open_files() <= 257
    assert all(engine.remove_lora(number) for number in engine.list_loras())
    assert not engine.remove_lora(1000) and not engine.pin_lora(1000)
    assert open_files() == 0


def test_bad_requests(llm, tuned):
    for given, cause in [
        (LoRARequest("a", 9, "/absent/folder"), "does not exist"),
        (LoRARequest("a", 9, tuned["wide"]), "has rank 24"),
        ([None, None], "2 items, and there are 1 prompts"),
        ("red", "must be a LoRARequest, not str"),
    ]:
        with pytest.raises(RequestError, match=cause):
            used(llm, tuned, given)
    assert 9 not in llm.llm_engine.list_loras()
    with pytest.raises(ValueError, match="at least 1"):
        LoRARequest("a", 0, "path")
    with LLM(tuned.base, **FLAGS) as plain, pytest.raises(RequestError, match="enable_lora=True"):
        used(plain, tuned, LoRARequest("a", 1, tuned["red"]))


def test_an_adapter_as_the_model(tuned):
    with LLM(tuned["wide"], **FLAGS) as llm:
        assert used(llm, tuned, [None, LoRARequest("red", 1, tuned["red"])], 2) == ["wide", "red"]


def test_embedding_with_an_adapter(tuned):
    prompts = [{"prompt_token_ids": list(tuned.PROMPT)}] * 2
    with LLM(tuned.base, convert="embed", enable_lora=True, **FLAGS) as llm:
        outputs = llm.embed(prompts, use_tqdm=False, lora_request=[LoRARequest("red", 1, tuned["red"]), None])
    for output, name in zip(outputs, ["red", None], strict=True):
        assert output.outputs.embedding == pytest.approx(tuned.embeddings[name], abs=1e-4)


def test_the_async_engine_finishes_with_an_adapter_that_is_removed(llm, tuned):
    red = LoRARequest("red", 1, tuned["red"])
    params = SamplingParams(max_tokens=300, temperature=0, ignore_eos=True, prompt_logprobs=0)

    async def run(engine):
        assert await engine.add_lora(red) and await engine.list_loras() == {1}
        async for output in engine.generate(list(tuned.PROMPT), params, "one", lora_request=red):
            await engine.remove_lora(1)
            assert await engine.list_loras() == set()
            if output.finished:
                return output
        return None

    engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(tuned.base, enable_lora=True, **FLAGS))
    output = asyncio.run(run(engine))
    engine.shutdown()
    assert (used_for(tuned, output), output.lora_request) == ("red", red)
    assert (
        output.outputs
        == llm.generate(list(tuned.PROMPT), params, use_tqdm=False, lora_request=red)[0].outputs
    )

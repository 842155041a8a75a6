"""AsyncLLMEngine."""

import asyncio
from dataclasses import replace

import pytest
from support.package import TIMEOUT, wait_until_idle
from tenon import AsyncEngineArgs, AsyncLLMEngine, EngineError, RequestError, SamplingParams
from tenon.sampling_params import RequestOutputKind

PARAMS = SamplingParams(n=2, seed=1, max_tokens=400, ignore_eos=True, logprobs=1, prompt_logprobs=0)
ENDLESS = SamplingParams(max_tokens=30_000, ignore_eos=True)


def start(folder, **flags):
    return AsyncLLMEngine.from_engine_args(AsyncEngineArgs(model=folder, dtype="float32", threads=1, **flags))


@pytest.fixture(scope="module")
def shared_engine(text_model):
    engine = start(text_model)
    yield engine
    engine.shutdown()


@pytest.fixture
def engine(shared_engine):
    yield shared_engine
    wait_until_idle(shared_engine._engine)


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT))


async def collect(stream):
    return [output async for output in stream]


def test_the_module_paths_of_vllm():
    from tenon.engine import arg_utils, async_llm_engine
    from tenon.v1.engine.async_llm import AsyncLLM

    assert AsyncLLM is async_llm_engine.AsyncLLMEngine is AsyncLLMEngine
    assert arg_utils.AsyncEngineArgs is AsyncEngineArgs


@pytest.mark.parametrize("kind", RequestOutputKind)
def test_a_stream_adds_up_to_the_offline_output(engine, llm, kind):
    (expected,) = llm.generate("Hello", PARAMS, use_tqdm=False)
    outputs = run(collect(engine.generate("Hello", replace(PARAMS, output_kind=kind), "a")))
    assert [output.finished for output in outputs] == [False] * (len(outputs) - 1) + [True]
    if kind is RequestOutputKind.DELTA:
        assert outputs[0].prompt_logprobs == expected.prompt_logprobs
        for whole in expected.outputs:
            parts = [part for output in outputs for part in output.outputs if part.index == whole.index]
            assert "".join(part.text for part in parts) == whole.text
            assert [listed for part in parts for listed in part.logprobs] == whole.logprobs
            assert parts[-1].finish_reason == "length"
        return
    assert outputs[-1] == replace(expected, request_id="a")
    lengths = [sum(len(choice.token_ids) for choice in output.outputs) for output in outputs]
    assert lengths == sorted(set(lengths))
    assert kind is RequestOutputKind.CUMULATIVE or len(outputs) == 1


def test_many_streams_wait_for_room(text_model, llm):
    engine = start(text_model, host_pool_bytes="64KiB", max_model_len=64)
    params = SamplingParams(temperature=0, max_tokens=4)
    prompts = [{"prompt_token_ids": [token]} for token in range(200)]

    async def main():
        return await asyncio.gather(*(collect(engine.generate(p, params, str(p))) for p in prompts))

    expected = llm.generate(prompts, params, use_tqdm=False)
    assert [outputs[-1].outputs for outputs in run(main())] == [output.outputs for output in expected]


def test_abort_stops_the_work_and_ends_the_stream(engine):
    async def main():
        stream = engine.generate("Hello", ENDLESS, "a")
        first = await anext(stream)
        with pytest.raises(RequestError, match="already running"):
            await anext(engine.generate("Hello", ENDLESS, "a"))
        await engine.abort("a")
        await engine.abort("unknown")
        wait_until_idle(engine._engine)
        (last,) = await collect(stream)
        assert last.finished and last.outputs[0] == replace(first.outputs[0], finish_reason="abort")

    run(main())


@pytest.mark.parametrize("turns", [0, 1, 3, 10, 300])
def test_cancelling_at_any_moment_aborts(engine, turns):
    async def main():
        task = asyncio.create_task(collect(engine.generate("Hello", ENDLESS, "a")))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        wait_until_idle(engine._engine)

    run(main())


def test_leaving_the_loop_aborts(engine):
    async def main():
        async for output in engine.generate("Hello", ENDLESS, "a"):
            assert not output.finished
            break
        while engine._streams:
            await asyncio.sleep(0)
        wait_until_idle(engine._engine)

    run(main())


def test_a_bad_request_harms_no_other(engine):
    async def main():
        streams = [engine.generate(prompt, SamplingParams(), str(prompt)) for prompt in ([10**6], "Hello")]
        return await asyncio.gather(*map(collect, streams), return_exceptions=True)

    bad, good = run(main())
    assert isinstance(bad, RequestError) and good[-1].finished


def test_shutting_down_ends_open_streams(text_model):
    async def main():
        engine = start(text_model)
        await engine.check_health()
        stream = engine.generate("Hello", ENDLESS, "a")
        await anext(stream)
        asyncio.get_running_loop().call_soon(engine.shutdown)
        for ending in (collect(stream), engine.check_health()):
            with pytest.raises(EngineError, match="shut down"):
                await ending

    run(main())

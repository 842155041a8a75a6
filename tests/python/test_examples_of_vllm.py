"""What vLLM's example scripts import and call, beside `generate` and `chat`."""

import importlib

import pytest
import torch
from support import models, oracle, speech
from tenon import LLM, EngineArgs, LLMEngine, RequestError, SamplingParams, UsageError
from tenon.sampling_params import BeamSearchParams, RequestOutputKind
from tenon.utils import FlexibleArgumentParser
from tenon.utils.print_utils import print_embeddings
from tenon.v1.metrics.reader import Counter, Gauge, Histogram, Vector

PROMPTS = [[5, 9, 14, 3] * 10, [7, 8], [21, 4, 11]]


def params_of(kind=RequestOutputKind.CUMULATIVE, tokens=40):
    return SamplingParams(max_tokens=tokens, seed=1, logprobs=1, ignore_eos=True, output_kind=kind)


def run_out(engine):
    outputs = []
    while engine.has_unfinished_requests():
        outputs += engine.step()
    return outputs


@pytest.mark.parametrize("kind", RequestOutputKind)
def test_steps_add_up_to_what_generate_gives(llm, kind):
    engine = llm.llm_engine
    for index, prompt in enumerate(PROMPTS):
        assert engine.add_request(str(index), {"prompt_token_ids": prompt}, params_of(kind)) == str(index)
    assert engine.get_num_unfinished_requests() == len(PROMPTS)
    outputs = run_out(engine)
    for index, whole in enumerate(llm.generate(PROMPTS, params_of(), use_tqdm=False)):
        own = [output for output in outputs if output.request_id == str(index)]
        assert [output.finished for output in own] == [False] * (len(own) - 1) + [True]
        if kind is RequestOutputKind.DELTA:
            assert [t for output in own for t in output.outputs[0].token_ids] == whole.outputs[0].token_ids
        else:
            assert own[-1].outputs == whole.outputs
        assert kind is not RequestOutputKind.FINAL_ONLY or len(own) == 1
    assert engine.step() == []


def test_a_bad_request_or_an_abort_harms_no_other(llm):
    engine = llm.llm_engine
    for name in "ab":
        engine.add_request(name, PROMPTS[0], params_of())
    with pytest.raises(RequestError, match="already running"):
        engine.add_request("a", PROMPTS[1], params_of())
    with pytest.raises(RequestError, match="token"):
        engine.add_request("c", [10**6], params_of())
    with pytest.raises(UsageError, match="step"):
        engine.collective_rpc("reload_weights")
    engine.abort_request(["a", "unknown"])
    assert {output.request_id for output in run_out(engine)} == {"b"}


def test_requests_wait_for_a_paused_engine(llm):
    engine = llm.llm_engine
    engine.sleep(level=0)
    engine.add_request("held", PROMPTS[0], params_of())
    assert engine.step() == [] and engine.has_unfinished_requests()
    assert engine.wake_up(["scheduling"]) and run_out(engine)[-1].finished


def test_a_script_parses_its_flags(text_model, capsys):
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.add_argument("--num-prompts", type=int)
    args = parser.parse_args(["--model", str(text_model), "--max_model_len=32", "--num_prompts", "3"])
    assert args.num_prompts == 3
    for kind in (LLM, LLMEngine):
        engine = kind.from_engine_args(EngineArgs.from_cli_args(args))
        assert engine.model_config.max_model_len == 32
        engine.shutdown()
    print_embeddings([1.0] * 5)
    assert capsys.readouterr().out == "Embeddings: [1.0, 1.0, 1.0, 1.0, ...] (size=5)\n"


def test_metrics_are_objects(load, text_model):
    with load(text_model, speculative_config={"method": "ngram", "num_speculative_tokens": 3}) as llm:
        llm.generate(PROMPTS, params_of(), use_tqdm=False)
        metrics = {metric.name: metric for metric in llm.get_metrics()}
    generated, lengths = metrics["vllm:generation_tokens"], metrics["vllm:request_prompt_tokens"]
    assert isinstance(generated, Counter) and generated.value == 120
    assert generated.labels["model_name"] == str(text_model)
    assert isinstance(lengths, Histogram) and (lengths.count, lengths.sum) == (3, 45)
    assert lengths.buckets["+Inf"] == 3
    assert isinstance(metrics["vllm:num_requests_running"], Gauge)
    by_place = metrics["vllm:spec_decode_num_accepted_tokens_per_pos"]
    assert isinstance(by_place, Vector) and len(by_place.values) == 3


def test_beam_search_agrees_with_transformers(llm, text_model):
    model = oracle.load(text_model)
    found = llm.beam_search(PROMPTS, BeamSearchParams(beam_width=3, max_tokens=7, ignore_eos=True))
    model.generation_config.eos_token_id = None
    for prompt, output in zip(PROMPTS, found, strict=True):
        expected = model.generate(
            torch.tensor([prompt]),
            **{"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 7, "do_sample": False},
            **{"output_scores": True, "return_dict_in_generate": True},
        )
        assert [beam.tokens for beam in output.sequences] == expected.sequences.tolist()
        scores = [beam.cum_logprob / 7 for beam in output.sequences]
        assert scores == pytest.approx(expected.sequences_scores.tolist(), abs=1e-4)
        assert output.sequences[0].text == llm.get_tokenizer().decode(output.sequences[0].tokens, True)


def test_beams_end_at_the_end_token_or_the_longest_length(load, llm, text_model, tmp_path):
    first = llm.generate(PROMPTS[1], SamplingParams(temperature=0), use_tqdm=False)[0].outputs[0].token_ids[0]
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": {first}}}')
    with load(text_model, max_model_len=6, generation_config=tmp_path) as short:
        (output,) = short.beam_search([PROMPTS[1]], BeamSearchParams(8, 100, length_penalty=0))
        assert (output.sequences[0].tokens, output.sequences[0].finish_reason) == ([7, 8, first], "stop")
        (output,) = short.beam_search([PROMPTS[1]], BeamSearchParams(2, 100, ignore_eos=True))
        assert [(len(beam.tokens), beam.finish_reason) for beam in output.sequences] == [(6, "length")] * 2


def test_whisper_transcribes_a_clip(load):
    samples = speech.speak("One day he found a little dog under the bridge.")
    audio = {"multi_modal_data": {"audio": (samples, speech.RATE)}}
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    prompts = [
        {"prompt": start, **audio},
        {"encoder_prompt": {"prompt": "", **audio}, "decoder_prompt": start},
    ]
    folder = models.download("openai/whisper-tiny")
    with load(folder, kv_cache_memory_bytes=None) as whisper:
        outputs = whisper.generate(prompts, SamplingParams(temperature=0, max_tokens=40), use_tqdm=False)
        expected = speech.Oracle(folder).tokens(samples, language="en")
        for output in outputs:
            assert "a little dog" in output.outputs[0].text
            assert output.outputs[0].token_ids[:-1] == expected
        with pytest.raises(RequestError, match="one clip"):
            whisper.generate(start)


def test_what_is_missing_says_so(llm):
    with pytest.raises(ImportError, match="vLLM has ModelRegistry, and Tenon does not"):
        from tenon import ModelRegistry  # noqa: F401
    with pytest.raises(ImportError, match=r"vLLM has vllm\.assets"):
        importlib.import_module("tenon.assets.audio")
    with pytest.raises(AttributeError, match=r"vLLM has LLM\.apply_model"):
        llm.apply_model(print)
    assert not hasattr(llm, "anything")

"""LLM.generate and LLM.chat, against the HTTP routes and transformers."""

import json
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from support import oracle
from support.package import wait_until_idle
from tenon import RequestError, SamplingParams, TextPrompt, TokensPrompt, plan
from tenon.sampling_params import GuidedDecodingParams, StructuredOutputsParams

PROMPT = "The capital of France is"
MESSAGES = [{"role": "user", "content": "Hello there"}]
GREEDY = SamplingParams(temperature=0, max_tokens=5, ignore_eos=True)
# What SamplingParams says where the model's defaults say otherwise.
NEUTRAL = {"temperature": 1, "top_p": 1}


@pytest.fixture(scope="module")
def server(serve_alike, text_model):
    with serve_alike(text_model) as running:
        yield running


def ids_of(outputs):
    return [output.outputs[0].token_ids for output in outputs]


def random_fields(seed):
    rng = random.Random(seed)
    choices = {
        "n": 3,
        "temperature": rng.choice([0, 0.5, 1.7]),
        "top_p": 0.7,
        "top_k": rng.choice([-1, 5]),
        "min_p": 0.1,
        "presence_penalty": 1.5,
        "frequency_penalty": -0.5,
        "repetition_penalty": 1.4,
        "stop": ["e", "t "],
        "stop_token_ids": list(range(100, 130)),
        "include_stop_str_in_output": True,
        "min_tokens": 4,
        "logit_bias": {7: 4.0, 331: 3.0},
        "allowed_token_ids": list(range(40, 332)),
        "bad_words": ["a", "the"],
        "skip_special_tokens": False,
        "truncate_prompt_tokens": 3,
        "ignore_eos": True,
    }
    return dict(rng.sample(sorted(choices.items()), 6)) | {"seed": seed, "max_tokens": 24}


@pytest.mark.parametrize("seed", range(25))
def test_it_gives_the_bits_that_http_gives(llm, server, seed):
    fields = random_fields(seed) | {"logprobs": 2, "prompt_logprobs": 1}
    (output,) = llm.generate(PROMPT, SamplingParams(**fields), use_tqdm=False)
    reply = server.complete(
        PROMPT, **NEUTRAL | fields, return_token_ids=True, return_tokens_as_token_ids=True
    )
    assert output.finished and output.prompt == PROMPT
    for ours, theirs in zip(output.outputs, reply["choices"], strict=True):
        for name in ("index", "text", "token_ids", "finish_reason", "stop_reason"):
            assert getattr(ours, name) == theirs[name]
        assert output.prompt_token_ids == theirs["prompt_token_ids"]
        for listed, expected in zip(ours.logprobs, theirs["logprobs"]["top_logprobs"], strict=True):
            assert {f"token_id:{id}": np.float32(entry.logprob) for id, entry in listed.items()} == {
                token: np.float32(value) for token, value in expected.items()
            }
        chosen = [listed[id].logprob for id, listed in zip(ours.token_ids, ours.logprobs, strict=True)]
        assert ours.cumulative_logprob == pytest.approx(sum(chosen), abs=1e-9)
    first, *rest = reply["choices"][0]["prompt_logprobs"]
    assert output.prompt_logprobs[0] is first is None
    for listed, expected in zip(output.prompt_logprobs[1:], rest, strict=True):
        assert {str(id): (np.float32(e.logprob), e.rank, e.decoded_token) for id, e in listed.items()} == {
            id: (np.float32(e["logprob"]), e["rank"], e["decoded_token"]) for id, e in expected.items()
        }


def test_it_agrees_with_transformers(llm, text_model):
    params = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=0, prompt_logprobs=0)
    (output,) = llm.generate(PROMPT, params, use_tqdm=False)
    ids = output.prompt_token_ids + output.outputs[0].token_ids
    expected = oracle.logprobs(oracle.load(text_model), ids)
    assert output.outputs[0].token_ids == expected[-9:-1].argmax(-1).tolist()
    for position, listed in enumerate(output.prompt_logprobs[1:] + output.outputs[0].logprobs):
        token = ids[position + 1]
        assert listed[token].logprob == pytest.approx(expected[position, token].item(), abs=1e-3)


def test_a_template_that_writes_the_start_token_gives_one(llm, server):
    (output,) = llm.chat(MESSAGES, GREEDY, use_tqdm=False)
    reply = server.post(
        "/v1/chat/completions",
        messages=MESSAGES,
        temperature=0,
        max_tokens=5,
        ignore_eos=True,
        return_token_ids=True,
    )
    assert output.prompt_token_ids.count(llm.get_tokenizer().bos_token_id) == 1
    assert output.prompt_token_ids == reply["prompt_token_ids"]
    assert output.outputs[0].text == reply["choices"][0]["message"]["content"]


TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tools": TOOLS},
        {"chat_template": "{{ messages[0].content }}!"},
        {"add_generation_prompt": False, "continue_final_message": True},
        {"chat_template_kwargs": {"greeting": "Hi. "}},
    ],
    ids=lambda options: "-".join(options),
)
def test_chat_renders_as_transformers_does(llm, text_model, options):
    theirs = transformers.AutoTokenizer.from_pretrained(text_model)
    variables = {"add_generation_prompt": True} | options
    variables |= variables.pop("chat_template_kwargs", {})
    conversations = [MESSAGES, [{"role": "user", "content": "Bye"}]]
    expected = theirs.apply_chat_template(conversations, tokenize=False, **variables)
    outputs = llm.chat(conversations, GREEDY, use_tqdm=False, **options)
    assert [output.prompt for output in outputs] == expected
    assert outputs[0].prompt_token_ids == theirs.encode(expected[0], add_special_tokens=False)
    assert llm.get_tokenizer().apply_chat_template(conversations, tokenize=False, **variables) == expected


def test_the_tokenizer_is_like_that_of_transformers(llm):
    ours = llm.get_tokenizer()
    theirs = transformers.AutoTokenizer.from_pretrained(ours.name_or_path)
    text = "Ça va? 🙂<|eot_id|>"
    ids = theirs.encode(text)
    for ask in [
        len,
        lambda t: t.get_vocab(),
        lambda t: (t.bos_token, t.eos_token_id, t.pad_token_id, t.unk_token, sorted(t.all_special_ids)),
        lambda t: (t.encode(text), t.encode(text, add_special_tokens=False), t.tokenize(text)),
        lambda t: (t(text).input_ids, t([text, "a"])["attention_mask"]),
        lambda t: (
            t.decode(ids),
            t.decode(ids[1]),
            t.batch_decode(np.array([ids]), skip_special_tokens=True),
        ),
        lambda t: (
            t.convert_ids_to_tokens(ids),
            t.convert_ids_to_tokens(9),
            t.convert_tokens_to_ids("<|pad|>"),
        ),
        lambda t: t.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False),
    ]:
        assert ask(ours) == ask(theirs)


def test_a_batch_large_enough_for_several_threads_keeps_its_order(llm):
    ours = llm.get_tokenizer()
    theirs = transformers.AutoTokenizer.from_pretrained(ours.name_or_path)
    texts = [f"{index} ça va? " * (index % 40) for index in range(600)]
    ids = theirs(texts).input_ids
    assert ours(texts).input_ids == ids
    assert ours.batch_decode(ids) == theirs.batch_decode(ids)


def test_defaults_are_the_models_only_where_nothing_is_said(llm, server):
    defaults = llm.get_default_sampling_params()
    assert defaults == SamplingParams(temperature=0.6, top_p=0.9)
    defaults.seed = 3
    unsaid = SamplingParams(temperature=None, top_p=None, seed=3)
    expected = server.complete(PROMPT, seed=3, return_token_ids=True)["choices"][0]["token_ids"]
    *same, neutral = ids_of(
        llm.generate([PROMPT] * 3, [defaults, unsaid, SamplingParams(seed=3)], use_tqdm=False)
    )
    assert same == [expected] * 2 and neutral != expected
    assert len(ids_of(llm.generate(PROMPT, use_tqdm=False))[0]) <= 16


def test_every_form_of_a_prompt(llm):
    ids = llm.get_tokenizer().encode(PROMPT)
    forms = [PROMPT, TextPrompt(prompt=PROMPT), TokensPrompt(prompt_token_ids=ids), ids, np.array(ids)]
    outputs = llm.generate(forms, GREEDY, use_tqdm=False)
    outputs += [llm.generate(form, GREEDY, use_tqdm=False)[0] for form in forms]
    outputs += llm.generate(prompt_token_ids=[ids], sampling_params=GREEDY, use_tqdm=False)
    assert ids_of(outputs) == ids_of(outputs[:1]) * 11
    assert len({output.request_id for output in outputs}) == 11
    assert pickle.loads(pickle.dumps((outputs, GREEDY))) == (outputs, GREEDY)
    assert llm.generate([]) == llm.chat([]) == []


def test_cached_tokens_are_counted_within_a_salt(llm):
    prompts = [{"prompt_token_ids": list(range(40)), "cache_salt": salt} for salt in "aab"]
    assert [llm.generate(p, GREEDY, use_tqdm=False)[0].num_cached_tokens for p in prompts] == [0, 32, 0]


@pytest.mark.parametrize("max_tokens", [1000, None])
def test_max_tokens_gives_way_to_the_context(load, text_model, max_tokens):
    params = SamplingParams(max_tokens=max_tokens, ignore_eos=True)
    (output,) = load(text_model, max_model_len=32).generate([5] * 20, params, use_tqdm=False)
    assert (len(output.outputs[0].token_ids), output.outputs[0].finish_reason) == (12, "length")


SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "boolean"}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("fields", "holds"),
    [
        ({"structured_outputs": StructuredOutputsParams(choice=["yes", "no"])}, {"yes", "no"}.__contains__),
        ({"guided_decoding": GuidedDecodingParams(regex=r"\d{3}-x")}, re.compile(r"\d{3}-x").fullmatch),
        (
            {"structured_outputs": StructuredOutputsParams(json=SCHEMA, disable_any_whitespace=True)},
            lambda text: json.loads(text) in ({"a": True}, {"a": False}),
        ),
    ],
)
def test_structured_output(llm, fields, holds):
    (output,) = llm.generate(PROMPT, SamplingParams(n=4, seed=0, max_tokens=60, **fields), use_tqdm=False)
    assert all(holds(choice.text) and choice.finish_reason == "stop" for choice in output.outputs)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", float("nan")),
        ("top_p", 0),
        ("top_k", 1.5),
        ("n", 0),
        ("max_tokens", 0),
        ("min_tokens", 17),
        ("logprobs", -2),
        ("best_of", 2),
        ("logits_processors", [print]),
        ("extra_args", {"a": 1}),
    ],
)
def test_a_wrong_value_is_refused_at_once(name, value):
    with pytest.raises(ValueError, match=name) as caught:
        SamplingParams(**{name: value})
    assert caught.value.parameter == name


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        ([10**6], {}),
        ([1] * 40_000, {}),
        (PROMPT, {"logprobs": 21}),
        (PROMPT, {"stop_token_ids": [-4]}),
        (PROMPT, {"stop": [""]}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_are_those_of_http(llm, server, prompt, fields):
    expected = server.http.post("/v1/completions", json={"prompt": prompt, **fields}).json()["error"]
    with pytest.raises(RequestError) as caught:
        llm.generate(prompt, SamplingParams(**fields), use_tqdm=False)
    assert (str(caught.value), caught.value.parameter) == (expected["message"], expected["param"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": {}}, "prompt"),
        ({"prompts": [None]}, "prompt"),
        ({"prompts": "\ud800"}, "prompt"),
        ({"prompts": {"prompt_embeds": 1}}, "prompt_embeds"),
        ({"prompts": {"prompt": "a", "multi_modal_data": {"image": b"x"}}}, "takes only text"),
        ({"prompts": ["a", "b"], "sampling_params": [GREEDY]}, "1 items, and there are 2 prompts"),
        ({"prompts": "a", "sampling_params": {"n": 1}}, "must be SamplingParams"),
        ({"prompts": "a", "lora_request": object()}, "lora_request"),
        ({"prompts": "a", "priority": [1]}, "--scheduling-policy"),
    ],
)
def test_a_wrong_call_is_refused(llm, arguments, message):
    with pytest.raises(RequestError, match=message):
        llm.generate(**arguments, use_tqdm=False)


def test_a_bad_prompt_at_the_end_is_found_before_the_work(llm):
    endless = SamplingParams(max_tokens=30_000, ignore_eos=True)
    with pytest.raises(RequestError, match="at index 1000 of the batch"):
        llm.generate([[1]] * 1000 + [[10**6]], endless, use_tqdm=False)
    wait_until_idle(llm.llm_engine)


@pytest.mark.parametrize(
    ("count", "pool"), [(3000, "64KiB"), pytest.param(50_000, None, marks=pytest.mark.slow)]
)
def test_a_batch_of_any_size_keeps_its_order(load, text_model, count, pool):
    llm = load(text_model, host_pool_bytes=pool, max_num_seqs=64, max_model_len=64)
    prompts = [[index % 300] for index in range(count)]
    outputs = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=1), use_tqdm=False)
    assert [output.prompt_token_ids for output in outputs] == prompts
    assert ids_of(outputs[300:]) == ids_of(outputs[:-300])
    wait_until_idle(llm.llm_engine)


def test_threads_share_an_llm(llm):
    prompts = [[[first, second] for second in range(20)] for first in range(6)]

    def run(batch):
        return ids_of(llm.generate(batch, GREEDY, use_tqdm=False))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, prompts)) == list(map(run, prompts))


def test_the_progress_bar_counts_prompts(llm, capsys):
    llm.generate(["a", "b", "c"], GREEDY)
    assert re.search(r"Processed prompts: 100%.*3/3.*tokens/s", capsys.readouterr().err)
    llm.generate("a", GREEDY, use_tqdm=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
def test_speculation_changes_no_output(load, text_model, method):
    draft = {"model": text_model, "quantization": "int8"} if method == "draft_model" else {}
    params = SamplingParams(n=2, seed=1, max_tokens=40, logprobs=2, logit_bias={7: 30, 8: 28})
    config = {"method": method} | draft
    assert plan(text_model, speculative_config=config).speculation["method"] == method
    with load(text_model, speculative_config={}) as plain:
        assert plan(text_model, speculative_config={}).speculation is None
        expected = plain.generate(PROMPT, params)[0].outputs
    with load(text_model, speculative_config=config, max_model_len=256) as drafting:
        assert drafting.generate(PROMPT, params)[0].outputs == expected

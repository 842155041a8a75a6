"""Each sampling field's effect, against the bigram model's known logits."""

import collections
import json
import shutil

import numpy as np
import pytest
from support.server import serve

START = 400  # an id after which many tokens are likely


def tokens_of(server, prompt=(START,), **fields):
    reply = server.complete(list(prompt), return_token_ids=True, **{"ignore_eos": True} | fields)
    return [choice["token_ids"] for choice in reply["choices"]]


def draws(server, **fields):
    """The first tokens of 512 choices."""
    runs = [tokens_of(server, n=128, seed=128 * run, max_tokens=1, **fields) for run in range(4)]
    return collections.Counter(token for run in runs for (token,) in run)


def likeliest(model, token=START):
    return np.argsort(-model.logits(token)).tolist()


@pytest.mark.parametrize("temperature", [0.25, 0.5, 1])
def test_temperature_sets_how_often_the_likeliest_token_comes(server, model, temperature):
    weights = np.exp(model.logits(START) / temperature)
    chance = weights.max() / weights.sum()
    deviation = np.sqrt(512 * chance * (1 - chance))
    assert draws(server, temperature=temperature)[weights.argmax()] == pytest.approx(
        512 * chance, abs=4 * deviation
    )


def test_top_k_top_p_and_min_p_keep_exactly_their_tokens(server, model):
    order = likeliest(model)
    chances = np.exp(model.logprobs(START))[order]
    assert set(draws(server, top_k=3)) == set(order[:3])
    assert set(draws(server, top_p=chances[:4].sum() - chances[3] / 2)) == set(order[:4])
    assert set(draws(server, min_p=(chances[4] + chances[5]) / 2 / chances[0])) == set(order[:5])
    assert draws(server, top_k=0) == draws(server, top_k=-1) == draws(server)


def test_seed_repeats_and_choice_i_uses_seed_plus_i(server):
    choices = tokens_of(server, seed=7, n=3)
    assert choices == [tokens_of(server, seed=seed)[0] for seed in (7, 8, 9)]
    assert choices[0] != choices[1]
    for seed in (-5, 2**64 - 1):
        assert tokens_of(server, seed=seed) == tokens_of(server, seed=seed)
    for seed in (None, -1):
        assert tokens_of(server, seed=seed, temperature=2) != tokens_of(server, seed=seed, temperature=2)


def greedy(model, prompt, count, presence_penalty=0, frequency_penalty=0, repetition_penalty=1):
    output = []
    for _ in range(count):
        logits = model.logits([*prompt, *output][-1])
        for token in {*prompt, *output}:
            logits[token] *= 1 / repetition_penalty if logits[token] > 0 else repetition_penalty
        for token, times in collections.Counter(output).items():
            logits[token] -= presence_penalty + frequency_penalty * times
        output.append(int(logits.argmax()))
    return output


@pytest.mark.parametrize("field", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_count_the_right_tokens(server, model, field):
    prompt = [likeliest(model)[0], START]
    expected = greedy(model, prompt, 200, **{field: 1.25})
    assert expected != greedy(model, prompt, 200)
    assert tokens_of(server, prompt, temperature=0, max_tokens=200, **{field: 1.25}) == [expected]


def test_logit_bias_forces_and_bans(server, model):
    best, second = likeliest(model)[:2]
    assert tokens_of(server, logit_bias={"777": 100}, max_tokens=3) == [[777] * 3]
    assert tokens_of(server, logit_bias={str(best): -1e9}, temperature=0, max_tokens=1) == [[second]]


def test_allowed_token_ids_are_the_only_ones_drawn(server, model):
    allowed = likeliest(model)[100:103]
    assert set(draws(server, allowed_token_ids=allowed)) == set(allowed)


def test_bad_words_are_banned_at_their_last_token(server, model):
    hello, world, the = model.ids("▁hello ▁world ▁the")
    assert tokens_of(server, [hello], bad_words=["world"], temperature=0)[0][0] != world
    (tokens,) = tokens_of(server, model.ids("▁question"), bad_words=["world", "\U0001f600"], temperature=0)
    assert tokens[:3] == model.ids("<0xF0> <0x9F> <0x98>")
    (tokens,) = tokens_of(server, [hello], bad_words=["world the"], temperature=0)
    assert tokens[0] == world and tokens[1] != the


def test_min_tokens_holds_off_every_stop_token(server, model):
    prompt, (end,) = model.ids("▁token"), model.ids("</s>")
    fields = {"ignore_eos": False, "temperature": 0, "logit_bias": {str(end): 100}}
    assert tokens_of(server, prompt, **fields) == [[end]]
    (tokens,) = tokens_of(server, prompt, min_tokens=3, **fields)
    assert len(tokens) == 4 and tokens[-1] == end


@pytest.fixture(scope="module")
def opinionated(model, tmp_path_factory):
    """The model with sampling defaults of its own."""
    folder = shutil.copytree(model.folder, tmp_path_factory.mktemp("opinionated"), dirs_exist_ok=True)
    defaults = {
        "top_k": 2,
        "max_new_tokens": 5,
        "do_sample": True,
        "eos_token_id": [*model.ids("▁the"), 10**6],
    }
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    return folder


def test_unset_fields_come_from_the_models_generation_config(opinionated, model):
    with serve(opinionated) as server:
        assert set(draws(server)) == set(likeliest(model)[:2])
        assert set(draws(server, top_k=3)) == set(likeliest(model)[:3])
        assert [len(tokens_of(server, max_tokens=count)[0]) for count in (None, 9)] == [5, 9]


def test_generation_config_vllm_drops_the_defaults_but_keeps_the_end_ids(opinionated):
    with serve(opinionated, "--generation-config", "vllm") as server:
        assert len(draws(server)) > 50
        assert server.complete("hello", temperature=0)["choices"][0]["text"] == " world"


def test_operators_defaults_win_and_their_length_is_a_cap(opinionated, model):
    flags = ["--generation-config", opinionated, "--override-generation-config", '{"top_k": 4}']
    with serve(model.folder, *flags) as server:
        assert set(draws(server)) == set(likeliest(model)[:4])
        assert len(tokens_of(server, max_tokens=9)[0]) == 5


@pytest.mark.parametrize(
    "flags",
    [
        ["--override-generation-config", '{"num_beams": 4}'],
        ["--override-generation-config", '{"top_k": "few"}'],
        ["--override-generation-config", '{"top_p": 7}'],
        ["--generation-config", "no/such/folder"],
    ],
)
def test_bad_defaults_are_refused_at_start_up(model, flags):
    with pytest.raises(RuntimeError, match=flags[0]), serve(model.folder, *flags):
        pass


def test_a_server_seeds_itself_unless_it_is_given_a_seed(model):
    def first_reply(*flags):
        with serve(model.folder, "--threads", 1, *flags) as fresh:
            return fresh.complete("and", temperature=100, ignore_eos=True)["choices"][0]["text"]

    assert first_reply() != first_reply()
    assert first_reply("--seed", 0) == first_reply("--seed", 0)

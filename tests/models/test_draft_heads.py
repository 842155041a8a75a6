"""Draft heads compute what the same heads do in torch.

A draft token shows only in whether it is accepted. So biases leave two tokens to choose from, and put the
head's choice just on either side of the point at which torch's head changes its mind.
"""

import functools
import random

import pytest
import torch
from support import decoders, draft_heads, gpu_cards
from support.draft_heads import Eagle3, Mtp
from support.metrics import scrape
from support.server import serve

REPLY = 4
SOME_TOKENS = [*range(5, 90, 3), 30, 3]
# So deep and so dense that a second draft token pays from the start.
SHAPE = {"num_hidden_layers": 12, "num_experts_per_tok": 6}
GLM_SHAPE = SHAPE | {"n_routed_experts": 8, "topk_group": 3}
FLAGS = ["--skip-tokenizer-init", "--max-model-len", 256, "--threads", 1]
SMALL = ["--num-gpu-blocks-override", 40, "--max-num-seqs", 4, "--max-num-batched-tokens", 32]
CHUNKS = ["--max-num-batched-tokens", 13]
STAGES, RANKS = ["-pp", 3, *CHUNKS], ["-tp", 3, *CHUNKS]
SPECULATORS = {"speculators": True, "embedding": True, "eagle_aux_hidden_state_layer_ids": [0, 3, 7]}
NORMS = {"fc_norm": True, "norm_before_fc": True, "norm_output": True}

CASES = {
    "eagle3": ("qwen3-moe", functools.partial(Eagle3, tokens=SOME_TOKENS), []),
    "speculators-stages": ("gpt-oss", functools.partial(Eagle3, layer_type="qwen3", **SPECULATORS), STAGES),
    "narrow-with-norms": ("qwen3-moe", functools.partial(Eagle3, hidden_size=40, **SPECULATORS, **NORMS), []),
    "glm": ("glm4-moe", Mtp, RANKS),
    "qwen3.5-stages": ("qwen3.5", Mtp, STAGES),
    "qwen3.5-moe": ("qwen3.5-moe", Mtp, []),
    "qwen3-next": ("qwen3-next", Mtp, []),
}
QUICK = ["speculators-stages", "qwen3.5-stages"]


class Oracle:
    """Of a reply to `prompt` in which only two tokens can be chosen."""

    def __init__(self, model, head, prompt, pair):
        def lead(logits):
            return float(logits[pair[0]] - logits[pair[1]])

        self.prompt, self.pair = prompt, pair
        self.of_head = functools.cache(lambda known, drafted: lead(head.draft(model, known, drafted)))
        self.of_model = functools.cache(
            lambda known: lead(model(torch.tensor([known]), use_cache=False).logits[0, -1])
        )

    def run(self, bias):
        """The tokens drafted and accepted if the second gains `bias`, and the first's lead in each draft."""

        def choose(lead):
            return self.pair[lead <= bias]

        prompt = self.prompt
        known = (*prompt, choose(self.of_model(prompt)))
        leads, accepted = [], 0
        while (room := len(prompt) + REPLY - len(known) - 1) > 0:
            drafted = ()
            for _ in range(room):
                leads.append(self.of_head(known, drafted))
                drafted += (choose(leads[-1]),)
            for token in [*drafted, None]:
                known += (choose(self.of_model(known)),)
                if token != known[-1]:
                    break
                accepted += 1
        return (len(leads), accepted), leads

    def probes(self, margin):
        """Biases that one draft token hangs on, and which draft token that is."""
        for place, lead in enumerate(self.run(0)[1]):
            below, above = (
                [self.run(lead + side * margin * far)[0] for far in (0.1, 1, 2)] for side in (-1, 1)
            )
            if len(set(below)) == len(set(above)) == 1 and below != above:
                yield from [(place, lead - margin), (place, lead + margin)]


def counts(server):
    metrics = scrape(server)
    return torch.tensor([metrics[f"spec_decode_num_{name}_tokens_total"] for name in ["draft", "accepted"]])


def assert_drafts_agree(server, model, head, margin):
    dice, places = random.Random(0), []
    # A prompt's later probes find its blocks in the cache, and some drafts cross a block's end.
    for length in [1, 2, 14, 15, 16, 17, 33, 170] * 3:
        prompt = tuple(dice.choices(range(model.config.vocab_size), k=length))
        first, second = dice.sample(SOME_TOKENS, 2)
        oracle = Oracle(model, head, prompt, (first, second))
        for place, bias in oracle.probes(margin):
            before = counts(server)
            # With a list of tokens a GPU queues no step ahead, and so drafts as early as the CPU does.
            choice = {"logit_bias": {first: 50, second: 50 + bias}, "allowed_token_ids": [first, second]}
            server.complete(prompt, max_tokens=REPLY, temperature=0, ignore_eos=True, **choice)
            assert tuple(counts(server) - before) == oracle.run(bias)[0], (length, place)
            places.append(place)
    assert places.count(0) >= 8 and places.count(1) >= 4


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[] if case in QUICK else pytest.mark.slow) for case in CASES]
)
@torch.no_grad()
def test_drafts_are_those_of_torch(tmp_path, case):
    family, make_head, flags = CASES[case]
    model = decoders.random_model(family, **GLM_SHAPE if case == "glm" else SHAPE)
    head = make_head(model).randomize(model.config)
    with serve(
        tmp_path, *FLAGS, "--dtype", "float32", *flags, *draft_heads.write(tmp_path, model, head)
    ) as server:
        assert_drafts_agree(server, model, head, 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_head", [Mtp, functools.partial(Eagle3, tokens=SOME_TOKENS, **SPECULATORS, **NORMS)]
)
@torch.no_grad()
def test_drafts_on_a_gpu(tmp_path, make_head):
    model = decoders.random_model("qwen3.5", **SHAPE)
    head = make_head(model).randomize(model.config)
    flags = [*FLAGS, "--dtype", "float16", *SMALL, *draft_heads.write(tmp_path, model, head)]
    with gpu_cards.emulated(80).serve(tmp_path, *flags) as server:
        # In 16 bits this model's own logits are up to 0.025 from torch's, and a lead is a difference of two.
        assert_drafts_agree(server, model, head, 0.12)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("family", "make_head"), [("mixtral-window-one-expert", Eagle3), ("gpt-oss", Eagle3), ("glm4-moe", Mtp)]
)
def test_windows_and_experts_keep_their_bits(tmp_path, device, family, make_head):
    """Windows give their blocks back, and other layers take them."""
    model = decoders.random_model(family, num_hidden_layers=8)
    drafting = draft_heads.write(tmp_path, model, make_head(model).randomize(model.config))
    start = serve if device == "cpu" else gpu_cards.emulated(80).serve
    prompts = [[*range(length)] for length in (130, 155)]

    def run(*flags):
        with start(tmp_path, *FLAGS, *SMALL, *flags) as server:
            fields = {"max_tokens": 40, "seed": 1, "logprobs": 1, "logit_bias": {5: 32, 6: 30}}
            return [server.complete(prompt, **fields)["choices"] for prompt in prompts], counts(server)

    replies, (drafted, accepted) = run(*drafting)
    assert replies == run()[0] and 0 < accepted < drafted

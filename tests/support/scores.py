"""The log-probabilities that Tenon gives for token ids, and how far they are from a reference's."""

import random
from dataclasses import dataclass, field

from support.phi3_checkpoints import VOCABULARY
from support.server import serve

NEW_TOKENS = 12
TOLERANCE = 1e-3


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(VOCABULARY), k=length)


@dataclass
class Scores:
    """`prefill` and `decode` map (position, next token) to a log-probability. JSON carries floats exactly."""

    ids: list
    prefill: dict
    decode: dict
    log: str = field(default="", compare=False, repr=False)

    def errors(self, expected):
        """The largest in prefill and in decode. Row i of `expected` is the distribution after ids[i]."""
        rows = expected.numpy()
        return [
            max(abs(rows[at] - value) for at, value in part.items()) for part in (self.prefill, self.decode)
        ]


def ask(server, prompts, **fields):
    defaults = {"max_tokens": NEW_TOKENS, "prompt_logprobs": 3, "logprobs": 3, "ignore_eos": True}
    # Sampled, since a random model's greedy output is soon one token over and over.
    reply = server.complete(prompts, **defaults | fields, temperature=1, seed=1, return_token_ids=True)
    return [_read(prompt, choice) for prompt, choice in zip(prompts, reply["choices"], strict=True)]


def _read(prompt, choice):
    prefill = {
        (position, int(token)): entry["logprob"]
        for position, listed in enumerate((choice.get("prompt_logprobs") or [])[1:])
        for token, entry in listed.items()
    }
    decode = {
        (position, int(token.removeprefix("token_id:"))): logprob
        for position, listed in enumerate(choice["logprobs"]["top_logprobs"], len(prompt) - 1)
        for token, logprob in listed.items()
    }
    return Scores(prompt + choice["token_ids"], prefill, decode)


def score(folder, prompt, *flags):
    with serve(folder, "--skip-tokenizer-init", *flags) as server:
        (scores,) = ask(server, [prompt])
    scores.log = server.log
    assert "no use for" not in scores.log
    assert len(scores.ids) == len(prompt) + NEW_TOKENS
    return scores

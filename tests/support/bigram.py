"""A tiny Llama whose next token depends only on the last one, so that tests know what it will say.

Its layers add nothing, which leaves embedding, norm and output head. After a token of a SCRIPT it is all but
certain of the next; after any other, its distribution is broad and random.
"""

import itertools
import json

import numpy as np
from safetensors.numpy import save_file

from support import tokenizer_kinds

SCRIPTS = [
    "▁hello ▁world ▁the ▁model ▁token </s> ▁def ▁return ▁class <s> ▁import",
    "▁question <0xF0> <0x9F> <0x98> <0x80> ▁answer </s>",
]
END_TOKENS = ["</s>", "▁return"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'villain' %}{{ raise_exception('no villains') }}{% endif %}"
    "{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %} {{ opener | default('hello') }}{% endif %}"
)
MAX_LENGTH = 256
WIDTH = 64
EPSILON = 1e-6


def config(**changes):
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": MAX_LENGTH,
        "rms_norm_eps": EPSILON,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
        "vocab_size": tokenizer_kinds.VOCAB_SIZE,
    } | changes


def save_weights(folder, embedding, head):
    layer = {f"self_attn.{name}_proj": np.zeros((WIDTH, WIDTH)) for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": np.zeros((WIDTH, WIDTH)) for name in ["gate", "up", "down"]}
    layer |= {f"{name}_layernorm": np.ones(WIDTH) for name in ["input", "post_attention"]}
    weights = {f"model.layers.0.{name}": value for name, value in layer.items()}
    weights |= {
        "model.embed_tokens": embedding,
        "model.norm": np.ones(WIDTH),
        "lm_head": head,
    }
    tensors = {f"{name}.weight": value.astype(np.float32) for name, value in weights.items()}
    save_file(tensors, folder / "model.safetensors")


class BigramModel:
    def __init__(self, folder):
        self.folder = folder
        self.tokenizer = tokenizer_kinds.save("llama2", folder, chat_template=TEMPLATE)
        self.vocab_size = self.tokenizer.get_vocab_size()

        rng = np.random.default_rng(0)
        self._embedding, self._head = np.zeros((2, self.vocab_size, WIDTH), np.float32)
        half = WIDTH // 2
        self._embedding[:, :half] = rng.normal(size=(self.vocab_size, half))
        self._head[:, :half] = rng.normal(size=(self.vocab_size, half)) / 4
        steps = [step for script in SCRIPTS for step in itertools.pairwise(self.ids(script))]
        for channel, (token, successor) in enumerate(steps, start=half):
            self._embedding[token, channel] = 8
            self._head[successor, channel] = 5

        save_weights(folder, self._embedding, self._head)
        (folder / "config.json").write_text(json.dumps(config(vocab_size=self.vocab_size)))
        generation = {"eos_token_id": self.ids(" ".join(END_TOKENS))}
        (folder / "generation_config.json").write_text(json.dumps(generation))

    def ids(self, names):
        """The ids of tokens as the vocabulary spells them, with spaces between."""
        ids = [self.tokenizer.token_to_id(name) for name in names.split()]
        assert None not in ids, f"not all of {names} are tokens: {ids}"
        return ids

    def logits(self, token):
        state = self._embedding[token].astype(np.float64)
        return self._head @ (state / np.sqrt(np.mean(state**2) + EPSILON))

    def logprobs(self, token):
        logits = self.logits(token)
        return logits - np.logaddexp.reduce(logits)

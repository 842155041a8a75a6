"""Tiny checkpoints that pool, with tokenizers, and so can be given text."""

import dataclasses
import random
import string
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from support import poolers
from support.paths import ROOT

RERANKER_TEMPLATE = ROOT / "examples/retrieval/qwen3_reranker.jinja"
LONGEST = 48  # of the encoders' texts
LABELS = ["red", "green", "blue"]
WORDS = ["the", "tide", "moon", "Bread", "rises", "why", "does", "naïve", "waves", "grow", "bees,", "dance?"]
CHAT_TEMPLATE = (
    "{% for m in messages if m.role in ('system', 'user', 'assistant') %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclasses.dataclass
class Subject:
    folder: Path
    model: Any
    tokenizer: Any
    server: Any = None

    @torch.no_grad()
    def run(self, *texts):
        """transformers' output for a text or a pair."""
        return self.model(**self.tokenizer(*([text] for text in texts), return_tensors="pt"))

    def last_state(self, text):
        """A decoder's, for its last token."""
        return poolers.hidden_states(self.model.model, self.tokenizer(text).input_ids)[-1]

    def refusal(self, path, status=400, **body):
        response = self.server.http.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()["error"]["message"]


def sentence(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


TEXTS = [sentence(words, words) for words in (1, 9, 3, 14, 6)]


def word_pieces():
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, ",", "?", "the", "moon"]
    names += ["tide", "bread", "rise", "why", "do", "wave", "grow", "bee", "dance", "naive"]
    names += [f"##{letter}" for letter in string.ascii_lowercase]
    return transformers.BertTokenizer({name: id for id, name in enumerate(names)}, model_max_length=LONGEST)


def byte_pairs():
    """Single bytes, and a few merges that make the prompt's last tokens depend on what is before them."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    merges = [("n", "o"), ("y", "e"), ("ye", "s"), ("Ġ", "t"), ("Ġ", "m"), ("Ċ", "Ċ"), ("h", "e")]
    names = sorted(byte_level.alphabet()) + ["".join(pair) for pair in merges]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({name: id for id, name in enumerate(names)}, merges)
    )
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=CHAT_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )


def write(folder, model, tokenizer):
    tokenizer.save_pretrained(poolers.write(folder, model))
    return Subject(folder, model, tokenizer)


def write_embedder(folder):
    subject = write(folder, poolers.random_model("bert", matryoshka_dimensions=[8, 31]), word_pieces())
    pooling = {"word_embedding_dimension": 72, "pooling_mode_mean_tokens": True}
    poolers.add_modules(folder, ("Pooling", pooling), ("Normalize", {}))
    return subject


def write_cross_encoder(folder):
    return write(folder, poolers.random_model("bert", "texts", num_labels=1), word_pieces())


def write_classifier(folder, head="texts"):
    return write(folder, poolers.random_model("bert", head, id2label=dict(enumerate(LABELS))), word_pieces())


def write_decoder(folder):
    return write(folder, poolers.random_model("qwen3", "logits", max_position_embeddings=512), byte_pairs())


def write_reranker(folder):
    """With what vLLM's instructions for Qwen3-Reranker put in --hf-overrides."""
    subject = write_decoder(folder)
    poolers.change_json(
        folder / "config.json",
        architectures=["Qwen3ForSequenceClassification"],
        classifier_from_token=["no", "yes"],
        is_original_qwen3_reranker=True,
    )
    return subject

"""A small chat model and peft adapters for it, with peft's own log-probabilities to tell them apart by."""

import shutil

import peft
import pytest
import torch
import transformers

from support import oracle, tokenizer_kinds

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
RANKS = {"red": 4, "blue": 8, "wide": 24}


class FineTunes:
    """`base` is the model's folder, and `tuned[name]` an adapter's."""

    PROMPT = tuple(range(300, 340))

    def __init__(self, root):
        self._root = root
        self.base = root / "base"
        size = tokenizer_kinds.save("qwen2", self.base, chat_template=TEMPLATE).get_vocab_size()
        shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.LlamaConfig(**shape, vocab_size=size, max_position_embeddings=2**16)
        oracle.write_random_model(self.base, config)
        self._expected, self.embeddings = {}, {}
        self._run(None, oracle.load(self.base))
        for seed, (name, rank) in enumerate(RANKS.items()):
            torch.manual_seed(seed)
            settings = peft.LoraConfig(r=rank, target_modules="all-linear", init_lora_weights=False)
            model = peft.get_peft_model(oracle.load(self.base), settings).eval()
            model.save_pretrained(root / name)
            self._run(name, model)

    def __getitem__(self, name):
        return self._root / name

    def copy(self, name, folder):
        """As a trainer saves it again: in new files."""
        shutil.rmtree(folder, ignore_errors=True)
        return shutil.copytree(self[name], folder)

    def _run(self, name, model):
        ids = torch.tensor([self.PROMPT])
        with torch.no_grad():
            output = model(ids, output_hidden_states=True)
        self._expected[name] = (
            output.logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].tolist()
        )
        self.embeddings[name] = torch.nn.functional.normalize(output.hidden_states[-1][0, -1], dim=0).tolist()

    def which(self, logprobs):
        """The adapter under which peft gives the prompt these log-probabilities, or None for the base."""
        (name,) = [name for name, own in self._expected.items() if logprobs == pytest.approx(own, abs=1e-3)]
        return name

    def served_as(self, server, model):
        reply = server.complete(self.PROMPT, model=model, max_tokens=0, echo=True, logprobs=0)
        return self.which(reply["choices"][0]["logprobs"]["token_logprobs"][1:])

"""A tiny Qwen3.5 and its two draft heads, trained for a few seconds on a predictable text.

The text's first token is a key, and from the fifth on each is what that key makes of the token three before
it. A head never sees the first token, so it needs the model's states for the key, and its own attention to
look back.
"""

import torch
import transformers
from torch.nn.functional import cross_entropy

from support import draft_heads

SYMBOLS = 5
KEYS = range(SYMBOLS, SYMBOLS + 3)
LAG = 3
LENGTH = 36
SHAPE = {
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "max_position_embeddings": 256,
    "initializer_range": 0.1,
    "mtp_num_hidden_layers": 1,
}


def texts(count, length=LENGTH):
    text = torch.randint(SYMBOLS, (count, length))
    key = torch.randint(len(KEYS), (count,))
    text[:, 0] = KEYS[0] + key
    for position in range(LAG + 1, length):
        text[:, position] = (text[:, position - LAG] + 1 + key) % SYMBOLS
    return text


def fit(module, steps, loss_of_batch):
    optimizer = torch.optim.Adam(module.parameters(), betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps, cycle_momentum=False)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of_batch().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
        optimizer.step()
        schedule.step()
    return module.requires_grad_(False)


def loss_from(logits, text, first):
    """Row 0 predicts position `first`. What no model could predict is left out."""
    skipped = max(0, LAG + 1 - first)
    return cross_entropy(logits[:, skipped:].flatten(0, 1), text[:, first + skipped :].flatten())


def new_heads(model):
    tokens = [*range(SYMBOLS), 20, 25][::-1]
    eagle3 = draft_heads.Eagle3(model, tokens=tokens, eagle_aux_hidden_state_layer_ids=[1, 2, 3])
    return {"mtp": draft_heads.Mtp(model), "eagle3": eagle3}


def train(model_steps=100, head_steps=150):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model("qwen3_5_text", **SHAPE)
    )

    def model_loss():
        text = texts(8)
        return loss_from(model(text[:, :-1], use_cache=False).logits, text, 1)

    fit(model, model_steps, model_loss)
    corpus = texts(128)
    outputs = model.model(corpus[:, :-2], output_hidden_states=True, use_cache=False)

    def head_loss(head):
        """The second draft token follows from the head's own state."""
        rows = torch.randint(len(corpus), (8,))
        text = corpus[rows]
        hidden = head.read(
            type(outputs)(
                outputs.last_hidden_state[rows], hidden_states=[x[rows] for x in outputs.hidden_states]
            )
        )
        own, logits = head(model, hidden, text[:, 1:-1])
        mixed = torch.where(torch.rand(*own.shape[:2], 1)[:, 1:] < 0.5, own[:, :-1], hidden[:, 1:])
        _, later = head(model, torch.cat([hidden[:, :1], mixed], 1), text[:, 1:-1])
        return loss_from(logits, text, 2) + loss_from(later, text, 2)

    heads = new_heads(model)
    return model, {
        name: fit(head, head_steps, lambda head=head: head_loss(head)) for name, head in heads.items()
    }

"""Small random checkpoints of the models that pool, and what transformers makes of them."""

import copy
import json

import torch
import transformers

from support import decoders, oracle  # noqa: F401  It quietens transformers, and gives torch one thread.

VOCABULARY = 300
LONGEST = 300
# No width is a multiple of 16, and few counts of ranks divide the heads.
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "max_position_embeddings": LONGEST,
}
MODERNBERT = {"local_attention": 40, "global_attn_every_n_layers": 2, "global_rope_theta": 900.0}
MODERNBERT |= {"local_rope_theta": 70.0} | {
    f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")
}
DECODER = {
    "num_key_value_heads": 1,
    "head_dim": 24,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

# A family's model type, and where it differs from SHAPE.
FAMILIES = {
    "bert": ("bert", {}),
    "roberta": ("roberta", {"max_position_embeddings": LONGEST + 2, "type_vocab_size": 1}),
    "xlm-roberta": ("xlm-roberta", {"max_position_embeddings": LONGEST + 2, "hidden_act": "relu"}),
    "modernbert": ("modernbert", MODERNBERT | {"classifier_pooling": "mean"}),
    "modernbert-biases": (
        "modernbert",
        MODERNBERT | dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True),
    ),
    "embeddinggemma": (
        "gemma3_text",
        DECODER | {"use_bidirectional_attention": True, "sliding_window": 40, "sliding_window_pattern": 2},
    ),
    "qwen3": ("qwen3", DECODER),
    "mistral-window": ("mistral", DECODER | {"sliding_window": 40}),
    "qwen3.5": ("qwen3_5_text", DECODER | decoders.RECURRENT | {"rope_parameters": decoders.THREE_AXES}),
    "gpt2": ("gpt2", {"bos_token_id": 1, "eos_token_id": 2}),
}
HEADS = {
    "none": transformers.AutoModel,
    "texts": transformers.AutoModelForSequenceClassification,
    "tokens": transformers.AutoModelForTokenClassification,
    "logits": transformers.AutoModelForCausalLM,
}


@torch.no_grad()
def random_model(family, head="none", **changes):
    """Every parameter is random: norms and biases too."""
    torch.manual_seed(0)
    model_type, settings = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SHAPE | settings | changes))
    model = HEADS[head].from_config(config, attn_implementation="eager").eval()
    for name, parameter in model.named_parameters():
        parameter.normal_(*decoders.mean_and_deviation(config, name, parameter))
    return model


def write(folder, model, dtype=torch.float32):
    copy.deepcopy(model).to(dtype).save_pretrained(folder)
    # transformers halves this window when it reads the configuration, and some versions save the half.
    if getattr(model.config, "use_bidirectional_attention", False):
        change_json(folder / "config.json", sliding_window=FAMILIES["embeddinggemma"][1]["sliding_window"])
    return folder


def change_json(file, **changes):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def add_modules(folder, *modules):
    """Lists sentence-transformers' modules after the transformer. Each is a class's name and its settings."""
    entries = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, settings) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        entries.append(
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        )
        change_json(folder / path / "config.json", **settings)
    (folder / "modules.json").write_text(json.dumps(entries))
    return folder


def texts(seed=0, lengths=(1, 2, 15, 16, 17, 41, 127, 129, 7, LONGEST, 3, 64)):
    """Lists of ids, on both sides of a tile, a window and a segment."""
    dice = torch.Generator().manual_seed(seed)
    return [torch.randint(3, VOCABULARY, (length,), generator=dice).tolist() for length in lengths]


def pooled(server, inputs, task="embed", **fields):
    """What the model gives for each input, before any activation."""
    reply = server.post("/pooling", input=inputs, task=task, use_activation=False, **fields)
    return [torch.tensor(item["data"]) for item in reply["data"]]


@torch.no_grad()
def hidden_states(model, ids, **inputs):
    return model(torch.tensor([ids]), **inputs).last_hidden_state[0]


@torch.no_grad()
def logits(model, ids, **inputs):
    return model(torch.tensor([ids]), **inputs).logits[0]

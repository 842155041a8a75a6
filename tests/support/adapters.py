"""LoRA adapters that peft writes, and peft as the oracle for what they compute."""

import copy
import json
import shutil

import peft
import torch
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D

from support import oracle

WEIGHTS, SETTINGS = "adapter_model.safetensors", "adapter_config.json"


def every_layer(model, leaving_out=()):
    """The names of all linear layers and embeddings, but those that contain one of `leaving_out`."""
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding | Conv1D)
        and not any(part in name for part in leaving_out)
    ]


@torch.no_grad()
def write(folder, model, seed=0, **settings):
    """A random adapter for a model of transformers, or for its folder. `settings` are LoraConfig's."""
    model = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else oracle.load(model)
    defaults = {"r": 4, "lora_alpha": 3, "target_modules": "all-linear"}
    adapted = peft.get_peft_model(model, peft.LoraConfig(**defaults | settings))
    torch.manual_seed(seed)
    for name, tensor in adapted.named_parameters():
        if ".lora_" in name:
            tensor.normal_(0, 0.3 if "embedding_A" in name else 0.7 / tensor.shape[-1] ** 0.5)
    adapted.save_pretrained(folder)
    return folder


def load(model, folder):
    """As a user of peft loads it. `model` is left as it is."""
    return peft.PeftModel.from_pretrained(copy.deepcopy(model), folder).eval()


def copy_with(source, folder, change_tensors=None, **settings):
    shutil.copytree(source, folder)
    (folder / SETTINGS).write_text(json.dumps(json.loads((source / SETTINGS).read_text()) | settings))
    if change_tensors:
        save_file(change_tensors(load_file(source / WEIGHTS)), folder / WEIGHTS)
    return folder


def flags(**folders):
    """Serves each adapter under its keyword."""
    return ["--enable-lora", "--lora-modules", *(f"{name}={folder}" for name, folder in folders.items())]

"""Real models from the Hugging Face cache."""

import functools
from pathlib import Path

import huggingface_hub

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPERTS_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
GPT2_MODEL = "openai-community/gpt2"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROCESSOR_FILES = ["*processor_config.json", "chat_template.*"]
TEXT_FILES = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json"]


@functools.cache
def download(name, weights=True):
    """The model's folder. The test fails if neither the hub nor the cache has it."""
    patterns = TEXT_FILES + PROCESSOR_FILES + (["model.safetensors"] if weights else [])
    folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    needed = "model.safetensors" if weights else "tokenizer.json"
    assert (folder / needed).exists(), f"{needed} of {name} cannot be downloaded"
    return folder

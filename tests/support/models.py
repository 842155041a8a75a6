"""Real models from the Hugging Face cache."""

import functools
import warnings
from pathlib import Path

import huggingface_hub

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FALLBACK_MODEL = "openai-community/gpt2"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROCESSOR_FILES = ["*processor_config.json", "chat_template.*"]
TEXT_FILES = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json"]


@functools.cache
def download(name, weights=True):
    """The model's folder, or None if the hub does not serve it."""
    patterns = TEXT_FILES + PROCESSOR_FILES + (["model.safetensors"] if weights else [])
    try:
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # The client raises unrelated types for refusals, time-outs and offline mode.
        warnings.warn(f"{name} cannot be downloaded: {error}", stacklevel=2)
        return None
    return folder if (folder / ("model.safetensors" if weights else "tokenizer.json")).exists() else None


@functools.cache
def default_model():
    if folder := download(CHAT_MODEL):
        return folder
    warnings.warn(f"testing with {FALLBACK_MODEL} in place of {CHAT_MODEL}", stacklevel=2)
    folder = download(FALLBACK_MODEL)
    assert folder, f"neither {CHAT_MODEL} nor {FALLBACK_MODEL} can be downloaded"
    return folder

"""The asynchronous engine, under the name that newer versions of vLLM give it."""

from tenon.engine.async_llm_engine import AsyncLLMEngine as AsyncLLM

__all__ = ["AsyncLLM"]

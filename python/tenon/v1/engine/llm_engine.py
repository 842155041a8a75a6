"""The step-by-step engine, where newer versions of vLLM have it."""

from tenon.engine.llm_engine import LLMEngine

__all__ = ["LLMEngine"]

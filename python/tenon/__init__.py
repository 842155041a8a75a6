"""Tenon runs language, vision and audio models, with vLLM's Python interface."""

from tenon import _absent
from tenon._core import version as _version
from tenon.engine.arg_utils import AsyncEngineArgs, EngineArgs
from tenon.engine.async_llm_engine import AsyncLLMEngine
from tenon.engine.llm_engine import LLMEngine
from tenon.entrypoints.llm import LLM
from tenon.errors import EngineError, ModelError, RequestError, TenonError, UsageError
from tenon.inputs import PromptType, TextPrompt, TokensPrompt
from tenon.logprobs import Logprob
from tenon.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from tenon.planning import Plan, plan
from tenon.pooling_params import PoolingParams
from tenon.sampling_params import SamplingParams

__version__: str = _version()

__all__ = [
    "LLM",
    "LLMEngine",
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "PoolingOutput",
    "PoolingRequestOutput",
    "ScoringOutput",
    "ScoringRequestOutput",
    "PoolingParams",
    "AsyncEngineArgs",
    "AsyncLLMEngine",
    "CompletionOutput",
    "EngineArgs",
    "EngineError",
    "Logprob",
    "ModelError",
    "Plan",
    "PromptType",
    "RequestError",
    "RequestOutput",
    "SamplingParams",
    "TenonError",
    "TextPrompt",
    "TokensPrompt",
    "UsageError",
    "__version__",
    "plan",
]

_absent.explain_missing_modules()


def __getattr__(name: str) -> object:
    # `from tenon import` would drop the message of an AttributeError.
    if name in _absent.NAMES:
        raise ImportError(_absent.message(name))
    raise AttributeError(f"module 'tenon' has no attribute {name!r}")

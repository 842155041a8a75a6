"""Names that vLLM has and Tenon lacks, so that using one says so."""

from __future__ import annotations

import sys

NAMES = {"ModelRegistry", "initialize_ray_cluster"}
METHODS = {
    *(
        "apply_model",
        "enqueue",
        "enqueue_chat",
        "wait_for_completion",
        "get_model_inspection",
        "get_world_size",
    ),
    *("start_profile", "stop_profile", "release_kv_cache_memory", "get_weight_version", "set_weight_version"),
}
_MODULES = {
    *("assets", "benchmarks", "compilation", "device_allocator", "distributed", "envs", "logger"),
    *("model_executor", "multimodal", "platforms", "plugins", "profiler", "reasoning", "tokenizers"),
    *("tool_parsers", "transformers_utils", "usage", "v1.core", "v1.executor", "v1.sample", "v1.worker"),
}


def message(name: str) -> str:
    return f"vLLM has {name}, and Tenon does not; docs/reference/python.md says what it has"


class _Finder:
    """The last on the path, so it is asked only for modules that are not there."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        package, _dot, module = name.partition(".")
        if package == "tenon" and module in _MODULES:
            raise ModuleNotFoundError(message(f"vllm.{module}"), name=name)


def explain_missing_modules() -> None:
    sys.meta_path.append(_Finder)

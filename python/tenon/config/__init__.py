"""Engine arguments that vLLM takes as objects."""

from tenon.config.pooler import PoolerConfig

__all__ = ["PoolerConfig"]

"""Printing, for vLLM's example scripts."""

from collections.abc import Sequence

_SHOWN = 4


def print_embeddings(embeds: Sequence[float], prefix: str = "Embeddings") -> None:
    shown = [*map(str, embeds[:_SHOWN]), *(["..."] if len(embeds) > _SHOWN else [])]
    print(f"{prefix}: [{', '.join(shown)}] (size={len(embeds)})")

"""The parser that vLLM's example scripts use."""

from __future__ import annotations

import argparse
import re
import sys
from typing import Any


class FlexibleArgumentParser(argparse.ArgumentParser):
    """It takes --max_tokens for --max-tokens."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        words = list(sys.argv[1:] if args is None else args)
        flags = words.index("--") if "--" in words else len(words)
        words[:flags] = [re.sub(r"^--[\w-]+", self._respelled, word) for word in words[:flags]]
        return super().parse_known_args(words, namespace)

    def _respelled(self, flag: re.Match[str]) -> str:
        return flag[0] if flag[0] in self._option_string_actions else flag[0].replace("_", "-")

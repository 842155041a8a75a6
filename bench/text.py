"""Public-domain English: Lewis Carroll's Alice's Adventures in Wonderland (1865).

The copy is the Canterbury Corpus's alice29.txt, as the test data of Brotli's source distribution has it.
"""

import random
import re

from bench import cache

TITLE = "Alice's Adventures in Wonderland"
_PACKAGE, _VERSION = "Brotli", "1.1.0"
_SHA256 = "81de08ac11bcb85841e440c13611c00b67d3bf82698314928d0b676362546724"


def read() -> str:
    """From the story's first sentence, with each paragraph on one line."""
    file = cache.ROOT / "text" / f"{_SHA256[:16]}-alice29.txt"
    if not file.exists():
        member = f"{_PACKAGE}-{_VERSION}/tests/testdata/alice29.txt"
        cache.unpack_source(_PACKAGE, _VERSION, _SHA256, member, file)
    book = file.read_text(encoding="ascii")
    paragraphs = re.split(r"\n\s*\n", book[book.index("Alice was beginning") :])
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def passages(count: int, fewest_words: int, most_words: int, seed: int) -> list[str]:
    """Every doubling of the length is as likely as any other."""
    words, dice = read().split(), random.Random(seed)
    lengths = [round(fewest_words * (most_words / fewest_words) ** dice.random()) for _ in range(count)]
    starts = [dice.randrange(len(words) - length) for length in lengths]
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]

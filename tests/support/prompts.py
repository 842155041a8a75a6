"""Varied prompts for real models."""

PROMPTS = [
    "The capital of Australia is",
    "Once upon a time, in a village at the edge of a salt marsh,",
    "def merge_sorted(left: list[int], right: list[int]) -> list[int]:\n    ",
    "SELECT name, COUNT(*) FROM orders JOIN customers ON",
    "17 + 26 = 43\n58 + 19 = 77\n34 + 48 =",
    "Le petit déjeuner est servi à partir de",
    "Die Brücke über den Fluss wurde im Jahr",
    "Вчера вечером мы пошли в",
    "今天的天气很好，我们决定去",
    "東京から京都までの新幹線は",
    "في الصباح الباكر ذهبت إلى",
    "I can't believe it 😂🎉 the cat just",
    '{"name": "kettle", "price": 24.5, "tags": [',
    "# Installing\n\n1. Download the archive.\n2.",
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n",
    "Q: How many legs has a spider?\nA:",
    "A",
    "   \t\n\n  indented    oddly\r\n",
    r"Let $f(x) = \int_0^x e^{-t^2}\,dt$. Then $f'(x) =",
    " ".join(f"On day {day} the tide rose {day * 7 % 11} hands above the mark." for day in range(1, 41)),
]

"""Small tokenizers with the pipelines of well-known models, trained on seeded text.

`save(kind, folder)` writes tokenizer.json and tokenizer_config.json for one of KINDS.
"""

import functools
import json
import random
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

VOCAB_SIZE = 2000

WORDS = """the of and to in is that it was for on are as with they be at one have this from hello world
Hello World The model token server answer question it's don't we're I'll they've I'M SHE'D he'Ll 'ſ
def return class import x_1 foo() {"a":1} a+=b; </div> http://example.com/a?b=c ... !!! ?! -- ## $5 100%
0 7 42 123 2024 3.14159 1,000,000 ½ ² Ⅻ ٣٤٥ १२३ ４２
café naïve Straße İstanbul Ångström œuvre Việt ﬁn ǅ привет мир Ελληνικά λόγος שלום עולם مرحبا بالعالم
नमस्ते दुनिया தமிழ் สวัสดี 你好 世界 中文 こんにちは カタカナ ｶﾞ 안녕하세요 한국어 ሰላም ქართული 。 、 « » — …
😀 🎉 👍🏽 ❤️ 👩‍👩‍👧 🇫🇷 𝒳 𠮷""".split()  # noqa: SIM905

SEPARATORS = [" "] * 12 + ["", "  ", "    ", "\n", "\n\n", "\r\n", "\t", ", ", ". "]


def corpus():
    rng = random.Random(0)
    return ["".join(rng.choice(WORDS) + rng.choice(SEPARATORS) for _ in range(20)) for _ in range(400)]


def _word_pattern(digits):
    parts = [r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?\p{L}+", digits]
    return Regex("|".join([*parts, r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]))


def _start_with(tokenizer, token):
    special_tokens = [(token, tokenizer.token_to_id(token))]
    return processors.TemplateProcessing(single=f"{token} $A", special_tokens=special_tokens)


def _byte_level(digits, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(_word_pattern(digits), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = BpeTrainer(vocab_size=VOCAB_SIZE, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer


def _sentencepiece():
    """Ids 0 to 2 are <unk>, <s> and </s>, and the 256 byte tokens follow."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(r"[\t\r\n]"), "removed"), pre_tokenizers.Metaspace(split=False)]
    )
    specials = ["<unk>", "<s>", "</s>"]
    reserved = specials + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = BpeTrainer(vocab_size=VOCAB_SIZE, special_tokens=reserved, show_progress=False)
    # Emoji stay out of the vocabulary, so that they take several byte tokens.
    learner.train_from_iterator([_without_emoji(line) for line in corpus()], trainer)
    learnt = json.loads(learner.to_str())["model"]

    merges = [tuple(pair) for pair in learnt["merges"]]
    tokenizer = Tokenizer(
        models.BPE(learnt["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = _start_with(tokenizer, "<s>")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def _without_emoji(text):
    return "".join(character for character in text if ord(character) <= 0xFFFF)


def llama3():
    tokenizer = _byte_level(r"\p{N}{1,3}", ignore_merges=True)
    # Without its last merges, only ignore_merges can reach the last words of the vocabulary.
    spec = json.loads(tokenizer.to_str())
    del spec["model"]["merges"][-300:]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(
        ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    )
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), _start_with(tokenizer, "<|begin_of_text|>")]
    )
    return tokenizer, {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"}


def qwen2():
    tokenizer = _byte_level(r"\p{N}")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ["<tool_call>", "</tool_call>"]])
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer, {"bos_token": None, "eos_token": "<|im_end|>"}


def llama2():
    tokenizer = _sentencepiece()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def mistral():
    tokenizer = _sentencepiece()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


KINDS = {train.__name__: train for train in (llama3, qwen2, llama2, mistral)}


@functools.cache
def _files(kind):
    tokenizer, config = KINDS[kind]()
    return tokenizer.to_str(), json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **config})


def files(kind):
    """Fresh copies of what tokenizer.json and tokenizer_config.json hold."""
    return tuple(json.loads(text) for text in _files(kind))


def save(kind, folder, **config):
    """Writes both files, with `config` (a chat_template, say) added, and returns the tokenizer."""
    spec, base_config = files(kind)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps(base_config | config))
    return Tokenizer.from_file(str(folder / "tokenizer.json"))

"""The tokenizers of encoders, WordPiece and Unigram among them, against tokenizers and transformers."""

import functools
import json
import random
import shutil

import pytest
from support import models, tokenizer_kinds
from support import tokenizer_probe as probe
from tokenizers import Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import Unigram, WordPiece

BERT = "sentence-transformers/all-MiniLM-L6-v2"
UNIGRAM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODERN_BERT = "ibm-granite/granite-embedding-small-english-r2"
OTHERS = [
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-mpnet-base-v2",
]
REAL = [BERT, UNIGRAM, MODERN_BERT, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]


@functools.cache
def real(name):
    folder = models.download(name, weights=False)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    return folder, reference


def auto_tokenizer(folder):
    from transformers import AutoTokenizer  # Slow to import, so not while collecting.

    return AutoTokenizer.from_pretrained(folder)


def assert_joins_like(folder, reference, texts):
    inputs = [texts[i : i + 1 + (i % 4 > 0)] for i in range(len(texts) - 1)]
    for each, joined in zip(inputs, probe.ask(folder, [{"pair": each} for each in inputs]), strict=True):
        expected = reference.encode(*each)
        assert joined["ids"] == expected.ids, ascii(each)
        assert [int(i >= joined["second_segment"]) for i in range(len(expected.ids))] == expected.type_ids
        assert joined["special"] == reference.num_special_tokens_to_add(len(each) == 2)


def assert_decodes_like(folder, reference, texts):
    requests = [{"ids": reference.encode(text).ids, "skip": i % 2 == 0} for i, text in enumerate(texts)]
    for request, text in zip(requests, probe.ask(folder, requests), strict=True):
        assert text == reference.decode(request["ids"], skip_special_tokens=request["skip"]), request


def assert_like_transformers(folder, count=400):
    reference = auto_tokenizer(folder)
    texts = probe.generate_texts(count, reference.all_special_tokens)
    probe.assert_same_ids(folder, lambda text, add: reference.encode(text, add_special_tokens=add), texts)
    assert_joins_like(folder, reference.backend_tokenizer, texts[:50])


@pytest.mark.parametrize("name", REAL)
def test_generated_strings(name):
    folder, reference = real(name)
    texts = probe.generate_texts(10_000, probe.added_contents(reference))
    runs = [unit * count for unit in ["a", ".", "0", "é", "中", "😀", "ab"] for count in [50, 100, 101, 3001]]
    probe.assert_encodes_like(folder, reference, texts + runs)
    assert_joins_like(folder, reference, texts[:1000])
    assert_decodes_like(folder, reference, texts[:1000])


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_each_character_in_turn(name):
    folder, reference = real(name)
    characters = probe.old_characters() + [chr(code) for code in range(0x1F300, 0x1FB00)]
    probe.assert_encodes_like(folder, reference, [f"a{c}1 {c}{c}\u0323 {c}\u0301." for c in characters])


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_real_folders_as_transformers_reads_them(name):
    assert_like_transformers(real(name)[0], 10_000)


@pytest.mark.parametrize("name", [BERT, UNIGRAM])
def test_megabyte_runs_finish(name):
    """Quadratic searching would outlast the probe's time limit."""
    units = ["a", "ab.", "\U00010400", "e\u0301", "\u0301", " "]
    answers = probe.ask(real(name)[0], [{"text": unit * (1_000_000 // len(unit))} for unit in units])
    assert len(answers[1]) > 600_000
    assert len(answers[-1]) == 2


@functools.cache
def pieces():
    """Parts of the common words with scores, few enough that many characters are unknown."""
    rng = random.Random(0)
    words = ["▁" + word for word in tokenizer_kinds.WORDS]
    parts = {word[i : i + size] for word in words for i in range(len(word)) for size in (1, 2, 3, 5)}
    return [(part, -rng.randint(4, 40) / 4) for part in sorted(parts) if rng.random() < 0.9]


def word_piece(prefix="##", longest=100):
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    names += [start + part for part, _ in pieces() for start in ("", prefix) if "▁" not in part]
    vocab = {name: id for id, name in enumerate(dict.fromkeys(names))}
    tokenizer = Tokenizer(
        WordPiece(vocab, continuing_subword_prefix=prefix, max_input_chars_per_word=longest)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def unigram(bytes_known=0, unk_id=3):
    specials = [(name, 0.0) for name in ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]]
    vocab = specials + [(f"<0x{byte:02X}>", 0.0) for byte in range(bytes_known)] + pieces() + pieces()[:9]
    tokenizer = Tokenizer(Unigram(vocab, unk_id, byte_fallback=bytes_known > 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


def check(folder, reference, count=400):
    reference.save(str(folder / "tokenizer.json"))
    texts = probe.generate_texts(count, ["<unk>", "[UNK]", "##", " do not ", " 's"])
    probe.assert_encodes_like(folder, reference, texts)
    return texts


STAGES = {
    "cased": normalizers.BertNormalizer(lowercase=False),
    "accents kept": normalizers.BertNormalizer(strip_accents=False),
    "accents only": normalizers.BertNormalizer(False, False, strip_accents=True, lowercase=False),
    "Lowercase": normalizers.Lowercase(),
    "StripAccents": normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()]),
    "left Strip": normalizers.Strip(right=False),
    "right Strip": normalizers.Strip(left=False),
    "Nmt": normalizers.Nmt(),
    "Whitespace": pre_tokenizers.Whitespace(),
    "WhitespaceSplit": pre_tokenizers.WhitespaceSplit(),
    "BertPreTokenizer": pre_tokenizers.BertPreTokenizer(),
}


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_stages(stage, tmp_path):
    # With every byte known and a mark before every word, any change shows in the ids.
    reference = unigram(bytes_known=256)
    if isinstance(stage, normalizers.Normalizer):
        reference.normalizer = stage
    else:
        reference.pre_tokenizer = pre_tokenizers.Sequence([stage, pre_tokenizers.Metaspace()])
    check(tmp_path, reference)


@pytest.mark.parametrize("bytes_known", [0, 0xF0])
def test_unknown_characters_under_unigram(bytes_known, tmp_path):
    check(tmp_path, unigram(bytes_known))


def test_unigram_without_an_unknown_token(tmp_path):
    unigram(unk_id=None).save(str(tmp_path / "tokenizer.json"))
    [refused] = probe.ask(tmp_path, [{"text": "\U00010400"}])
    assert "no unknown token" in refused["error"]


@pytest.mark.parametrize(("prefix", "longest", "cleanup"), [("@@", 4, False), ("", 100, True)])
def test_word_piece_settings(prefix, longest, cleanup, tmp_path):
    reference = word_piece(prefix, longest)
    reference.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    reference.decoder = decoders.WordPiece(prefix or "##", cleanup)
    assert_decodes_like(tmp_path, reference, check(tmp_path, reference))


def template(pair):
    return processors.TemplateProcessing(
        single="[CLS] $A", pair=pair, special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )


@pytest.mark.parametrize(
    "processor",
    [
        None,
        processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2)),
        template("$B:0 [SEP]:1 [CLS]:1 $A:1"),
    ],
    ids=["none", "bert", "roberta", "template"],
)
def test_pairs(processor, tmp_path):
    reference = word_piece()
    if processor:
        reference.post_processor = processor
    assert_joins_like(tmp_path, reference, check(tmp_path, reference, 50))


@pytest.mark.parametrize("pair", ["$A:0 [SEP]:0 $B:1 [CLS]:2", "$A:0 $B:1 [SEP]:0"])
def test_other_segment_ids_are_refused_for_pairs_only(pair, tmp_path):
    reference = word_piece()
    reference.post_processor = template(pair)
    check(tmp_path, reference, 10)
    assert "zeros followed by ones" in probe.ask(tmp_path, [{"pair": ["a", "b"]}])[0]["error"]


@pytest.mark.parametrize(
    "config",
    [{}, {"do_lower_case": False, "strip_accents": True}, {"tokenize_chinese_chars": False}],
    ids=["defaults", "cased", "ideographs"],
)
def test_berts_class_overrules_the_file(config, tmp_path):
    spec = json.loads(word_piece().to_str())
    probe.write(tmp_path, spec, tokenizer_config=config, config={"model_type": "bert"})
    assert_like_transformers(tmp_path)


def test_xlm_robertas_class_overrules_the_file(tmp_path):
    reference = unigram()
    reference.normalizer = normalizers.Lowercase()
    reference.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    config = {"tokenizer_class": "XLMRobertaTokenizer"}
    assert_like_transformers(probe.write(tmp_path, json.loads(reference.to_str()), tokenizer_config=config))


def test_sentence_transformers_lowercasing(tmp_path):
    reference = unigram()
    probe.write(tmp_path, json.loads(reference.to_str()), sentence_bert_config={"do_lower_case": True})
    reference.normalizer = normalizers.Lowercase()
    probe.assert_encodes_like(tmp_path, reference, probe.generate_texts(100, ["HELLO"]))


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_word_list_alone(start, line_end, tmp_path):
    folder, reference = real(BERT)
    shutil.copy(folder / "config.json", tmp_path)
    names = [reference.id_to_token(id) for id in range(reference.get_vocab_size())]
    (tmp_path / "vocab.txt").write_bytes((start + line_end.join(names) + line_end).encode())
    texts = probe.generate_texts(500, probe.added_contents(reference))
    assert_joins_like(tmp_path, reference, texts)
    assert_decodes_like(tmp_path, reference, texts)


def test_word_list_of_another_class_is_not_read(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    assert "tokenizer.json does not exist" in probe.describe(tmp_path)["error"]

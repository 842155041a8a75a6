"""Decoding, whole and a token at a time, against the tokenizers package."""

import itertools
import json
import random
import re

import pytest
from support import tokenizer_kinds
from support import tokenizer_probe as probe
from tokenizers import AddedToken, Tokenizer, decoders

BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def reference_text(reference, ids, skip):
    """One bad byte makes the package replace a whole run of byte tokens, good characters too, which a stream
    cannot do. So each run is handed over in separate characters."""
    if "ByteFallback" not in str(reference.decoder):
        return reference.decode(ids, skip_special_tokens=skip)
    specials = {id for id, token in reference.get_added_tokens_decoder().items() if token.special and skip}
    names = [name for id in ids if id not in specials and (name := reference.id_to_token(id))]
    separated = []
    for is_bytes, run in itertools.groupby(names, lambda name: bool(BYTE_TOKEN.fullmatch(name))):
        if not is_bytes:
            separated += run
            continue
        for character in bytes(int(name[3:5], 16) for name in run).decode(errors="surrogateescape"):
            separated += [f"<0x{byte:02X}>" for byte in character.encode(errors="surrogateescape")] + [""]
    return reference.decoder.decode(separated)


def random_sequences(reference, count):
    """Any ids, with many single bytes, added tokens, pieces of real text and ids that do not exist."""
    rng = random.Random(1)
    size = reference.get_vocab_size()
    pools = [range(size), range(300), sorted(reference.get_added_tokens_decoder()), range(size, size + 9)]
    real = reference.encode(" 😀 é 𝒳 ሰላም\n🎉", add_special_tokens=False).ids

    def part():
        if rng.random() < 0.25:
            start = rng.randrange(len(real))
            return real[start : start + rng.randint(1, 6)]
        return [rng.choice(rng.choices(pools, [4, 4, 2, 0.5])[0])]

    return [[id for _ in range(rng.randint(0, 8)) for id in part()] for _ in range(count)]


def check_random_sequences(folder, reference, count):
    sequences = random_sequences(reference, count)
    requests = [{"ids": ids, "skip": i % 2 == 0} for i, ids in enumerate(sequences)]
    wholes = probe.ask(folder, requests)
    streams = probe.ask(folder, [request | {"context": []} for request in requests])
    for request, whole, pieces in zip(requests, wholes, streams, strict=True):
        assert whole == "".join(pieces) == reference_text(reference, request["ids"], request["skip"]), request


def test_encoded_text(kind):
    folder, reference = kind
    texts = probe.generate_texts(2000, probe.added_contents(reference), seed=2)
    requests = [{"ids": reference.encode(text).ids, "skip": i % 2 == 0} for i, text in enumerate(texts)]
    for request, text in zip(requests, probe.ask(folder, requests), strict=True):
        assert text == reference.decode(request["ids"], skip_special_tokens=request["skip"]), request


def test_random_ids(kind):
    check_random_sequences(*kind, 3000)


def test_each_piece_is_what_the_package_streams(kind):
    folder, reference = kind
    texts = probe.generate_texts(500, probe.added_contents(reference), seed=3)
    sequences = [reference.encode(text).ids for text in texts]
    requests = [{"ids": ids, "skip": i % 2 == 0, "context": []} for i, ids in enumerate(sequences)]
    compared = 0
    for request, pieces in zip(requests, probe.ask(folder, requests), strict=True):
        # The package takes a real U+FFFD for an unfinished character.
        if "\ufffd" in reference.decode(request["ids"]):
            continue
        stream = decoders.DecodeStream(skip_special_tokens=request["skip"])
        theirs = ""
        for count, id in enumerate(request["ids"], 1):
            if piece := stream.step(reference, id):
                theirs += piece
                assert "".join(pieces[:count]) == theirs, request
                compared += 1
        assert pieces[-1] == ""
    assert compared > 1000


def test_output_continues_its_context(kind):
    folder, reference = kind
    rng = random.Random(4)
    requests = []
    for i, ids in enumerate(random_sequences(reference, 2000)):
        cut = rng.randint(0, len(ids))
        requests.append({"context": ids[:cut], "ids": ids[cut:], "skip": i % 2 == 0})
    outputs = probe.ask(folder, requests)
    streams = probe.ask(folder, [r | {"context": [], "ids": r["context"] + r["ids"]} for r in requests])
    for request, output, stream in zip(requests, outputs, streams, strict=True):
        assert output == stream[len(request["context"]) :], request


def test_leading_space_depends_on_the_context(tmp_path):
    reference = tokenizer_kinds.save("llama2", tmp_path)
    start, hello = reference.token_to_id("<s>"), reference.token_to_id("▁Hello")
    cases = [([], True), ([start], True), ([start], False), ([hello] + [start] * 9, True)]
    answers = probe.ask(tmp_path, [{"context": ids, "ids": [hello], "skip": skip} for ids, skip in cases])
    assert [pieces[0] for pieces in answers] == ["Hello", "Hello", " Hello", " Hello"]


def test_split_character_is_held_until_whole(tmp_path):
    reference = tokenizer_kinds.save("mistral", tmp_path)
    emoji = [reference.token_to_id(f"<0x{byte:02X}>") for byte in "😀".encode()]
    requests = [{"context": [], "ids": emoji + emoji[:2]}, {"context": emoji[:3], "ids": emoji[3:]}]
    assert probe.ask(tmp_path, requests) == [["", "", "", "😀", "", "", "\ufffd\ufffd"], ["😀", ""]]


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        decoders.Metaspace(prepend_scheme="first"),
        decoders.Metaspace(prepend_scheme="never"),
        decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]),
        decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()]),
        decoders.Sequence([decoders.ByteLevel(), decoders.Strip("▁", 1, 0)]),
    ],
    ids=["none", "metaspace", "metaspace-never", "no-strip", "metaspace-bytes", "byte-level-strip"],
)
def test_other_decoders(decoder, tmp_path):
    reference = tokenizer_kinds.save("llama2", tmp_path)
    reference.decoder = decoder
    reference.add_tokens([AddedToken("two words", normalized=True), AddedToken("é é", normalized=False)])
    reference.save(str(tmp_path / "tokenizer.json"))
    check_random_sequences(tmp_path, reference, 500)


def test_spaces_between_special_tokens(tmp_path):
    spec, _ = tokenizer_kinds.files("llama2")
    for token in spec["added_tokens"]:
        token["normalized"] = True
    ids = [spec["model"]["vocab"]["▁Hello"], 2, 1, 1]
    requests = [
        {"ids": ids, "skip": skip, "spaces": spaces} for skip in (False, True) for spaces in (True, False)
    ]
    answers = probe.ask(probe.write(tmp_path, spec), requests)
    assert answers[0] == Tokenizer.from_str(json.dumps(spec)).decode(ids, skip_special_tokens=False)
    assert answers == ["Hello </s> <s> <s>", "Hello </s><s><s>", "Hello", "Hello"]


def test_single_tokens(kind):
    folder, reference = kind
    size = reference.get_vocab_size()
    assert probe.describe(folder)["size"] == size
    added = reference.get_added_tokens_decoder()
    ids = sorted({*range(400), *range(0, size, size // 500), *added})
    word = reference.token_to_id("a")
    for id, token in zip(ids, probe.ask(folder, [{"id": id} for id in ids]), strict=True):
        assert token["name"] == reference.id_to_token(id)
        assert token["special"] == (id in added and added[id].special)
        assert "a" + bytes(token["bytes"]).decode(errors="replace") == reference.decode([word, id], False)
    assert probe.ask(folder, [{"name": reference.id_to_token(id)} for id in ids]) == ids

    emoji = probe.ask(folder, [{"id": id} for id in reference.encode("🦜", add_special_tokens=False).ids])
    assert b"".join(bytes(token["bytes"]) for token in emoji).lstrip() == "🦜".encode()


def test_ids_and_names_that_do_not_exist(kind):
    folder, reference = kind
    ids = [-1, -(2**31), reference.get_vocab_size(), 2**31 - 1]
    text, by_name, *tokens = probe.ask(
        folder, [{"ids": ids}, {"name": "no such"}] + [{"id": id} for id in ids]
    )
    assert (text, by_name) == ("", None)
    assert tokens == [{"name": "", "bytes": [], "special": False}] * len(ids)

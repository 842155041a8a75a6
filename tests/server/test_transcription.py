"""Whisper through HTTP, token for token as transformers decodes it."""

import math
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import models, speech
from support.server import serve
from support.speech import RATE, TRANSLATIONS, encode, speak, transcribe

ENGLISH = "One day he found a little dog under the bridge."
GERMAN = "Ich habe ein Haus und einen Hund."
STORY = (
    "The old man lived in a small house near the river. Every morning he walked to the village to buy bread. "
    "One day he found a little dog under the bridge. He took the dog home and gave it some water. "
    "After that they were always together. In the summer they worked in the garden, and in the winter they "
    "sat by the fire. The children of the village often came to visit them. They all said that it was the "
    "happiest house in the country. Many years later, people still tell this story to their children."
)
WITH_IDS = {"return_token_ids": True}


@pytest.fixture(scope="module")
def folder():
    return models.download("openai/whisper-tiny")


@pytest.fixture(scope="module")
def whisper(folder):
    with serve(folder, "--served-model-name", "whisper") as running:
        yield running


@pytest.fixture(scope="module")
def audio(whisper):
    return whisper.openai().audio


@pytest.fixture(scope="module")
def oracle(folder):
    return speech.Oracle(folder)


def test_english(audio, oracle):
    samples = speak(ENGLISH)
    reply = audio.transcriptions.create(
        model="whisper", file=encode(samples), language="en", extra_body=WITH_IDS
    )
    assert reply.token_ids == oracle.tokens(samples, language="en")
    assert reply.text == oracle.text(reply.token_ids).strip()
    assert "a little dog" in reply.text
    assert (reply.usage.type, reply.usage.seconds) == ("duration", math.ceil(len(samples) / RATE))

    text = audio.transcriptions.create(
        model="whisper", file=encode(samples), language="English", response_format="text"
    )
    assert text == reply.text + "\n"


@pytest.mark.slow
def test_the_language_is_detected(audio, oracle):
    samples = speak(GERMAN, "de")
    reply = audio.transcriptions.create(model="whisper", file=encode(samples), extra_body=WITH_IDS)
    assert reply.token_ids == oracle.tokens(samples)
    assert oracle.tokenizer.convert_ids_to_tokens(reply.prompt_token_ids[1]) == "<|de|>"


@pytest.mark.slow
def test_translation(audio, oracle):
    samples = speak(GERMAN, "de")
    reply = audio.translations.create(model="whisper", file=encode(samples), extra_body=WITH_IDS)
    assert reply.token_ids == oracle.tokens(samples, task="translate")
    assert "I have a house" in reply.text


@pytest.mark.slow
def test_a_prompt_guides_the_style(whisper, oracle):
    samples, prompt = speak(ENGLISH), " the old man lived in a small house near the river "
    reply = transcribe(whisper, encode(samples), prompt=prompt)
    assert reply["token_ids"] == oracle.tokens(samples, prompt=prompt)
    assert reply["token_ids"] != transcribe(whisper, encode(samples))["token_ids"]


def assert_same_segments(reply, expected, seconds):
    assert [segment["tokens"] for segment in reply["segments"]] == [tokens for _, _, tokens in expected]
    times = [time for segment in reply["segments"] for time in (segment["start"], segment["end"])]
    assert times == pytest.approx([min(time, seconds) for *both, _ in expected for time in both], abs=0.015)


@pytest.mark.slow
def test_a_file_over_thirty_seconds(whisper, audio, oracle):
    samples = speak(STORY)
    assert len(samples) > 31 * RATE
    expected = oracle.segments(samples)
    reply = audio.transcriptions.create(model="whisper", file=encode(samples), response_format="verbose_json")
    assert_same_segments(reply.to_dict(), expected, len(samples) / RATE)
    assert (reply.language, reply.duration) == ("english", pytest.approx(len(samples) / RATE))
    assert reply.text == "".join(segment.text for segment in reply.segments).strip()
    assert "river" in reply.text and "story" in reply.text
    assert transcribe(whisper, encode(samples))["text"] == reply.text


@pytest.mark.parametrize(
    ("text", "voice", "language"),
    [
        pytest.param(ENGLISH, "en-us", "english", id="short"),
        pytest.param(STORY, "en-us", "english", id="long", marks=pytest.mark.slow),
        pytest.param(
            "おじいさんは、はしのしたで、ちいさないぬをみつけました。",
            "ja",
            "japanese",
            id="unspaced",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_words(audio, oracle, text, voice, language):
    samples = speak(text, voice)
    reply = audio.transcriptions.create(
        model="whisper",
        file=encode(samples),
        language=language,
        response_format="verbose_json",
        timestamp_granularities=["segment", "word"],
        extra_body={"max_completion_tokens": 200},
    )
    assert len(reply.words) > 5 and reply.text.isascii() == (language == "english")
    assert [word.to_dict() for word in reply.words] == oracle.words(samples, language, max_new_tokens=200)
    assert "".join(word.word for word in reply.words) == reply.text.replace(" ", "")


@pytest.mark.slow
def test_scores_of_a_window(whisper, oracle):
    samples = speak(ENGLISH)
    reply = transcribe(whisper, encode(samples), response_format="verbose_json")
    prompt, tokens = reply["prompt_token_ids"], reply["token_ids"]
    assert tokens == oracle.tokens(samples, return_timestamps=True)

    features = oracle.features(samples)
    logits = oracle.model(features, decoder_input_ids=features.new_tensor([prompt + tokens]).long()).logits
    logprobs = logits[0].detach().log_softmax(-1)
    written = logprobs[range(len(prompt) - 1, len(logprobs)), [*tokens, oracle.tokenizer.eos_token_id]]
    no_speech = logprobs[0, oracle.tokenizer.convert_tokens_to_ids("<|nocaptions|>")]
    text = oracle.text(tokens).encode()
    segment = reply["segments"][0]
    assert segment["avg_logprob"] == pytest.approx(float(written.mean()), abs=1e-3)
    assert math.log(segment["no_speech_prob"]) == pytest.approx(float(no_speech), abs=1e-2)
    assert segment["compression_ratio"] == pytest.approx(len(text) / len(zlib.compress(text)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [("FLAC", RATE, 1), ("WAV", 44100, 2), ("WAV", 48000, 1, "PCM_24"), ("MP3", 44100, 2), ("OGG", 22050, 1)],
    ids=str,
)
def test_other_containers_and_rates(whisper, oracle, kind):
    # A lossy codec changes what the model hears, so the oracle listens to the same file.
    file = encode(speak(ENGLISH), *kind)
    reply = transcribe(whisper, file, language="en")
    assert reply["token_ids"] == oracle.tokens(speech.decode(file), language="en")
    assert "little dog" in reply["text"]


def three_replies(server, threads):
    """With scores, which would show a difference in the last bit."""
    calls = [
        (encode(speak(ENGLISH)), speech.TRANSCRIPTIONS),
        (encode(speak(GERMAN, "de")), TRANSLATIONS),
        (encode(speak(STORY)), speech.TRANSCRIPTIONS),
    ]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda call: transcribe(server, *call, **speech.WITH_WORDS), calls))


@pytest.fixture(scope="module")
def replies_in_turn(whisper):
    return three_replies(whisper, threads=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--max-num-seqs 2",
        "--tensor-parallel-size 3",
        "--pipeline-parallel-size 4",
        "--tensor-parallel-size 2 --mm-encoder-tp-mode data",
        "--mm-encoder-devices cpu",
    ],
)
def test_concurrent_requests_on_any_placement_give_the_same_bits(folder, replies_in_turn, flags):
    with serve(folder, *flags.split()) as server:
        assert three_replies(server, threads=3) == replies_in_turn


# A random model writes what a trained one seldom does: it meets every rule and ends windows in every way.
@pytest.fixture(scope="module", params=[True, False], ids=["multilingual", "english-only"])
def random_whisper(request, tmp_path_factory):
    small = speech.add_random_weights(
        speech.write_small_whisper(tmp_path_factory.mktemp("whisper"), request.param)
    )
    with serve(small) as server:
        yield server, speech.Oracle(small)


@pytest.mark.parametrize(
    ("seconds", "prompt", "most"),
    [(30, "", 20), (30.02, "", 8), (47, "Hello", 11), (75, "", 40), (64, "", 9)],
)
def test_a_random_model(random_whisper, seconds, prompt, most):
    server, oracle = random_whisper
    samples = speech.noise(seconds, seed=most)
    expected = oracle.segments(samples, prompt, max_new_tokens=most)
    fields = {"prompt": prompt, "max_completion_tokens": most}
    reply = transcribe(server, encode(samples), **fields)
    assert reply["token_ids"] == [token for _, _, tokens in expected for token in tokens]
    if seconds > 30:
        assert_same_segments(
            transcribe(server, encode(samples), response_format="verbose_json", **fields), expected, seconds
        )

"""Word timestamps of a random Whisper, which writes punctuation and ends windows in every way."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import speech
from support.server import serve
from support.speech import WITH_WORDS, encode, post, transcribe

SHAPE = {"decoder_layers": 4, "decoder_attention_heads": 4}
UPPER_HALF = [[layer, head] for layer in (2, 3) for head in range(4)]
SPACE = 220
WRITTEN = {SPACE, *(ord(letter) - ord("!") for letter in "abcdefgh\"'(),.-;")}
CLIPS = [(0.01, "", 3), (0.1, "", 6), (7.005, "", 1), (30, "Hello", 30), (75, "", 40)]


def write(folder, **generation):
    ruled_out = [*set(range(speech.ID["notimestamps"])) - WRITTEN - {speech.ID["endoftext"]}]
    return speech.write_small_whisper(folder, shape=SHAPE, suppress_tokens=ruled_out, **generation)


def words_of(server, seconds, prompt, most, language="en"):
    file = encode(speech.noise(seconds, seed=most))
    fields = {"language": language, "prompt": prompt, "max_completion_tokens": most}
    return transcribe(server, file, **fields, **WITH_WORDS)["words"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return speech.add_random_weights(write(tmp_path_factory.mktemp("whisper")))


@pytest.fixture(scope="module")
def whisper(folder):
    with serve(folder, "--threads", 1) as running:
        yield running


@pytest.mark.parametrize("language", ["english", "chinese"])
def test_without_a_list_the_heads_of_the_upper_layers_give_the_times(whisper, folder, language):
    oracle = speech.Oracle(folder)
    oracle.model.generation_config.alignment_heads = UPPER_HALF
    for seconds, prompt, most in CLIPS[1:]:
        options = {"prompt_ids": oracle.tokenizer.get_prompt_ids(prompt, "pt")} if prompt else {}
        expected = oracle.words(speech.noise(seconds, seed=most), language, max_new_tokens=most, **options)
        assert words_of(whisper, seconds, prompt, most, language) == expected
    assert len({word["start"] for word in expected}) > 5


@pytest.mark.parametrize("replicas", [1, 2])
def test_asking_for_words_encodes_no_window_again_and_changes_nothing_else(whisper, folder, replicas):
    file, fields = encode(speech.noise(41)), {"max_completion_tokens": 20}
    with serve(folder, "--data-parallel-size", replicas) as server:
        reply = transcribe(server, file, **fields, **WITH_WORDS)
        assert server.get("/load")["encoded_pieces"] == len(
            {segment["seek"] for segment in reply["segments"]}
        )
    assert reply.pop("words")
    assert reply == transcribe(whisper, file, response_format="verbose_json", **fields)


@pytest.mark.parametrize(
    "flags",
    [
        "--tensor-parallel-size 3 --max-num-batched-tokens 7 --max-num-seqs 4",
        "--pipeline-parallel-size 4 --max-num-batched-tokens 16 --num-gpu-blocks-override 5",
        "--data-parallel-size 2",
    ],
)
def test_times_depend_on_no_batch_cache_or_placement(whisper, folder, flags):
    expected = [words_of(whisper, *clip) for clip in CLIPS]
    with serve(folder, *flags.split()) as server, ThreadPoolExecutor(10) as pool:
        assert list(pool.map(lambda clip: words_of(server, *clip), CLIPS * 2)) == expected * 2
        server.wait_for_load(server_load=0, host_pool_used=0, media_held=0, blocks_used=0)


def test_a_list_of_heads_that_the_model_lacks_stops_only_words(tmp_path):
    with serve(write(tmp_path, alignment_heads=[[3, 1], [7, 0]]), "--load-format", "dummy") as server:
        file = encode(speech.noise(1))
        response = post(server, file, **WITH_WORDS)
        assert response.status_code == 400 and "alignment_heads" in response.text
        assert transcribe(server, file, response_format="verbose_json", max_completion_tokens=2)["segments"]

"""The fields, formats, errors and life cycle of the speech routes, on a small model with dummy weights."""

import contextlib
import io
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import httpx
import numpy as np
import pytest
from support import speech
from support.server import TIMEOUT, serve
from support.speech import ID, TRANSCRIPTIONS, TRANSLATIONS, encode, post, transcribe

DUMMY = ["--load-format", "dummy", "--threads", 1]
ENDLESS = 2**16
SHORT, LONG = encode(speech.noise(1.5)), encode(speech.noise(41))
# Leaves the letters A to Z, so that whatever the model writes shows.
ONLY_CAPITALS = [*range(32), *range(58, ID["notimestamps"])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return speech.write_small_whisper(
        tmp_path_factory.mktemp("whisper"), suppress_tokens=ONLY_CAPITALS, begin_suppress_tokens=[]
    )


@pytest.fixture(scope="module")
def whisper(folder):
    with serve(folder, *DUMMY, "--served-model-name", "small") as running:
        yield running


def assert_refused(response, param, words="", status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error["param"] == param
    assert (param or "") in error["message"] and words in error["message"]


def silence(minutes):
    return encode(np.zeros(minutes * 60 * speech.RATE, np.float32), "FLAC")


BAD_FIELDS = {
    "language": ["klingon", "es", "x" * 1025],
    "prompt": ["a <|en|>", "x" * 70000],
    "response_format": ["diarized_json", "JSON"],
    "temperature": ["hot", "-1", "nan", "1e999", "1e300"],
    "top_p": ["0"],
    "top_k": ["1.5"],
    "min_p": ["2"],
    "seed": ["0.5"],
    "repetition_penalty": ["0"],
    "frequency_penalty": ["3"],
    "presence_penalty": ["3"],
    "max_completion_tokens": ["0", "-1", "64"],
    "priority": ["1"],
    "stream": ["perhaps"],
    "stream_include_usage": ["true"],
    "timestamp_granularities[]": [["word", "segment"], "letter"],
    "include[]": ["logprobs"],
    "chunking_strategy[type]": ["server_vad"],
    "known_speaker_names[]": ["Anna"],
    "hotwords": ["Tenon"],
    "to_language": ["de", "en"],
    "n": ["2"],
    "use_beam_search": ["true"],
}


@pytest.mark.parametrize("name", BAD_FIELDS)
def test_a_bad_field_is_named(whisper, name):
    for value in BAD_FIELDS[name]:
        assert_refused(post(whisper, SHORT, **{name: value}), name.split("[")[0])


def test_start_up_does_not_ask_for_a_chat_template(whisper):
    assert "Serving" in whisper.log and "chat template" not in whisper.log


def test_fields_that_do_not_go_together(whisper):
    assert_refused(post(whisper, SHORT, stream=True, response_format="srt"), "stream")
    assert_refused(post(whisper, SHORT, return_token_ids=True, response_format="text"), "return_token_ids")


def test_empty_neutral_and_unknown_fields_change_nothing(whisper):
    fields = {
        "language": "",
        "temperature": "0.0",
        "n": 1,
        "use_beam_search": "False",
        "length_penalty": "1.0",
    }
    fields |= {"timestamp_granularities[]": "segment", "colour": "blue", "model": "small", "prompt": " \n"}
    assert transcribe(whisper, SHORT, **fields) == transcribe(whisper, SHORT)


def test_wrong_model_method_or_kind_of_model(whisper, server):
    assert_refused(post(whisper, SHORT, model="whisper-1"), "model", "small", status=404)
    assert whisper.http.get(TRANSCRIPTIONS).status_code == 405
    for path in [TRANSCRIPTIONS, TRANSLATIONS]:
        assert_refused(post(server, SHORT, path), "model", "Whisper")


@pytest.mark.parametrize("file", [b"", b"not a sound", SHORT[:30]], ids=["empty", "text", "cut"])
def test_a_file_that_is_not_sound(whisper, file):
    assert_refused(post(whisper, file), "file")


@pytest.mark.parametrize("stream", [False, True])
def test_damage_that_the_header_does_not_show(whisper, stream):
    flac = encode(speech.noise(5), "FLAC")
    assert_refused(post(whisper, flac[: len(flac) // 2], stream=stream), "file")


def test_malformed_forms(whisper):
    def send(body, content_type="multipart/form-data; boundary=b"):
        return whisper.http.post(TRANSCRIPTIONS, content=body, headers={"Content-Type": content_type})

    def part(name, content):
        return b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name, content)

    file = part(b"file", SHORT)
    assert send(file + b"--b--").status_code == 200
    assert_refused(send(b"{}", "application/json"), None, "multipart/form-data")
    assert_refused(send(file + b"--b--", "multipart/form-data"), None, "boundary")
    assert_refused(send(b""), None, "boundary")
    assert_refused(send(file), None, "closing boundary")
    assert_refused(send(b"--b--"), "file")
    assert_refused(send(file + file + b"--b--"), "file")
    assert_refused(send(file + part(b"prompt", b"\xff") + b"--b--"), "prompt")


def test_the_decoder_prompt(whisper):
    def prompt_of(file=SHORT, path=TRANSCRIPTIONS, **fields):
        return transcribe(whisper, file, path, max_completion_tokens=2, **fields)["prompt_token_ids"]

    def ids(names):
        return [ID[name] for name in names.split()]

    for spelling in ["zh", "Chinese", "mandarin", "zh-CN"]:
        assert prompt_of(language=spelling) == ids("startoftranscript zh transcribe notimestamps")
    assert prompt_of(LONG, TRANSLATIONS, language="de", to_language="en") == ids(
        "startoftranscript de translate"
    )
    # Of 64 positions, a prompt keeps its last 31 tokens. The capitals begin at 32.
    assert prompt_of(prompt="A" * 99 + "B")[:33] == [
        ID["startofprev"],
        *[32] * 30,
        33,
        ID["startoftranscript"],
    ]


def test_a_window_is_encoded_once(whisper):
    before = whisper.get("/load")["encoded_pieces"]
    # Detecting the language, scoring silence and writing are three passes, and translating is two more.
    file = encode(speech.noise(0.005, seed=7))
    transcribe(whisper, file, response_format="verbose_json")
    transcribe(whisper, file, TRANSLATIONS)
    assert whisper.get("/load")["encoded_pieces"] == before + 1


def test_a_seed_repeats_a_sample(whisper):
    first, again, other = (transcribe(whisper, LONG, temperature=1, seed=seed) for seed in [1, 1, 2])
    assert first == again != other


@pytest.mark.parametrize("file", [SHORT, LONG], ids=["short", "long"])
@pytest.mark.parametrize(("path", "kind"), [(TRANSCRIPTIONS, "transcription"), (TRANSLATIONS, "translation")])
def test_a_stream_joins_to_the_whole_reply(whisper, file, path, kind):
    fields = {"temperature": 1, "seed": 3, "max_completion_tokens": 10}
    whole = transcribe(whisper, file, path, **fields)
    response = post(
        whisper, file, path, stream=True, stream_include_usage=True, return_token_ids=True, **fields
    )
    assert response.headers["content-type"].startswith("text/event-stream")
    *frames, done, rest = response.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    *chunks, last = (json.loads(frame.removeprefix("data: ")) for frame in frames)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert {chunk["object"] for chunk in chunks} == {f"{kind}.chunk"}
    assert "".join(choice["delta"]["content"] for choice in choices) == whole["text"]
    assert [token for choice in choices[:-1] for token in choice["token_ids"]] == whole["token_ids"] != []
    assert choices[-1]["finish_reason"] == "length"
    assert last["choices"] == [] and last["usage"]["completion_tokens"] >= len(whole["token_ids"])


def test_subtitles_are_the_segments(whisper):
    file, fields = silence(2), {"temperature": 1, "seed": 4}
    segments = transcribe(whisper, file, response_format="verbose_json", **fields)["segments"]
    cues = [segment for segment in segments if segment["text"]]
    assert cues[-1]["end"] > 60

    def clock(seconds):
        return "00:{:02.0f}:{:06.3f}".format(*divmod(seconds, 60))

    lines = [f"{clock(cue['start'])} --> {clock(cue['end'])}\n{cue['text']}\n\n" for cue in cues]
    assert post(whisper, file, response_format="vtt", **fields).text == "WEBVTT\n\n" + "".join(lines)
    srt = "".join(f"{number}\n{line.replace('.', ',')}" for number, line in enumerate(lines, 1))
    assert post(whisper, file, response_format="srt", **fields).text == srt


def test_windows_that_barely_move_are_bounded(tmp_path):
    # Each window can only say that one letter took 0.02 s and that more follows.
    first = ID["notimestamps"] + 1
    allowed = {32, first, first + 1}
    suppressed = [token for token in range(first + speech.TIMESTAMPS) if token not in allowed]
    folder = speech.write_small_whisper(tmp_path, suppress_tokens=suppressed, max_initial_timestamp_index=0)
    with serve(folder, *DUMMY) as server:
        reply = transcribe(server, SHORT, response_format="verbose_json", temperature=100, seed=0)
    assert sorted({segment["seek"] for segment in reply["segments"]}) == [0, 2, 4, 6, 8]
    assert reply["segments"][-1]["end"] == 1.5


def test_an_english_only_model(tmp_path):
    with serve(speech.write_small_whisper(tmp_path, multilingual=False), *DUMMY) as server:
        for fields in [{}, {"language": "en"}]:
            assert transcribe(server, SHORT, **fields)["prompt_token_ids"] == [
                ID["startoftranscript"],
                ID["notimestamps"],
            ]
        assert_refused(post(server, SHORT, language="de"), "language", "only English")
        assert_refused(post(server, SHORT, TRANSLATIONS), "model", "only English")


def test_a_checkpoint_may_name_its_language(tmp_path):
    with serve(speech.write_small_whisper(tmp_path, language="french"), *DUMMY) as server:
        assert transcribe(server, SHORT)["prompt_token_ids"][1] == ID["fr"]


def test_bad_settings_stop_the_server_from_starting(tmp_path):
    folder = speech.write_small_whisper(tmp_path, suppress_tokens="all")
    with (
        pytest.raises(RuntimeError, match=re.escape("generation_config.json: suppress_tokens")),
        serve(folder, *DUMMY),
    ):
        pass


def test_without_a_tokenizer(folder):
    with serve(folder, *DUMMY, "--skip-tokenizer-init") as server:
        assert_refused(post(server, SHORT), "file", "--skip-tokenizer-init")


def test_files_queue_for_the_host_pool_unless_they_could_never_fit(folder):
    with serve(folder, *DUMMY, "--host-pool-bytes", "8MiB") as server:
        assert_refused(post(server, silence(5)), "file", "--host-pool-bytes")
        # Two spectrograms of a minute fit at once.
        file = silence(1)
        with ThreadPoolExecutor(5) as pool:
            replies = list(pool.map(lambda _: transcribe(server, file, max_completion_tokens=3), range(5)))
        assert replies == [replies[0]] * 5
        server.wait_for_load(server_load=0, host_pool_used=0)


def test_a_file_that_could_never_be_decoded(folder):
    with serve(folder, *DUMMY, "--media-pool-bytes", "16MiB") as server:
        response = post(server, silence(4))
        assert response.status_code == 400 and "--media-pool-bytes" in response.text


@contextlib.contextmanager
def upload(server, file, **fields):
    """A connection with a request on it, which leaves at the end of the block."""
    request = httpx.Request("POST", server.url + TRANSCRIPTIONS, files={"file": file}, data=fields)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT) as connection:
        connection.sendall(f"POST {TRANSCRIPTIONS} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        yield connection


@pytest.fixture
def endless(folder):
    """Nothing but the context can end a window, and no test sees it filled."""
    overrides = json.dumps({"max_target_positions": ENDLESS})
    with serve(folder, *DUMMY, "--hf-overrides", overrides, "--shutdown-timeout", 0) as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_the_work(endless, stream):
    with upload(endless, LONG, language="en", stream=stream):
        endless.wait_for_load(server_load=1, running=1)
    load = endless.wait_for_load(server_load=0, running=0, waiting=0, media_held=0, host_pool_used=0)
    assert load["steps"] < ENDLESS / 2


def test_a_shutdown_ends_a_transcription(endless):
    with upload(endless, LONG, stream=True) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert endless.stop() == 0
        assert b"shutting down" in connection.makefile("rb").read()


@pytest.mark.slow
def test_an_hour_of_m4a_at_128_kbit_fits_the_default_flags(tmp_path):
    """It is silence, padded to that size."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as output:
        stream = output.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8192), np.float32), format="fltp", layout="mono")
        silence.sample_rate = 8000
        frame = bytes(stream.encode(silence)[-1])
        for start in range(0, 3600 * 8000, 1024):
            packet = av.Packet(frame)
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 8000), 1024
            packet.pts = packet.dts = start
            output.mux(packet)
    padding = 57_600_000 - len(file.getvalue())
    m4a = file.getvalue() + padding.to_bytes(4) + b"free" + bytes(padding - 8)
    with serve(speech.write_small_whisper(tmp_path), *DUMMY) as server:
        assert transcribe(server, m4a, max_completion_tokens=1)["usage"]["seconds"] == 3600


@pytest.mark.slow
def test_an_uncompressed_hour_fits_the_default_flags(tmp_path):
    """With the spectrogram, the positions and as many values in its alignment heads as large-v3 has."""
    shape = {"num_mel_bins": 128, "max_target_positions": 448, "decoder_layers": 40}
    folder = speech.write_small_whisper(tmp_path, shape=shape)
    file = encode(np.zeros(3600 * speech.RATE, np.float32))
    with serve(folder, *DUMMY) as server:
        reply = transcribe(server, file, max_completion_tokens=2, **speech.WITH_WORDS)
        server.wait_for_load(server_load=0, host_pool_used=0)
    assert reply["usage"] == {"type": "duration", "seconds": 3600}
    assert [segment["seek"] for segment in reply["segments"]] == list(range(0, 360000, 3000))

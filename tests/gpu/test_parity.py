"""Each family's log-probabilities against transformers, on 1 rank and on 3."""

import json
import math

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import gpu_subjects, media_oracle, oracle, pictures, speech
from support.gpu_cards import LLAMA, Bank

QUICK = ["llama", "llava", "ultravox", "gpt-oss", "gemma4-images", "qwen3-vl-images", "qwen3.5"]
FAMILIES = [
    *gpu_subjects.TEXT_FAMILIES,
    *gpu_subjects.GEMMAS_WITH_IMAGES,
    *gpu_subjects.QWENS_WITH_IMAGES,
    "mllama",
    "idefics3",
]
OTHERS = [family for family in FAMILIES if family not in QUICK]
# A random model's greedy output is soon one token over and over.
SAMPLING = {"temperature": 1, "seed": 3}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def answers_of(subject, bank, **ranks):
    with subject.serve(bank, **ranks) as server:
        answers = media_oracle.ask_together(server, subject.turns, **SAMPLING)
    assert "no use for" not in server.log
    return answers


@pytest.mark.parametrize("family", [*QUICK, *map(slow, OTHERS)])
def test_on_1_and_3_ranks(bank, subject_of, family):
    subject = subject_of(family)
    answers = answers_of(subject, bank)
    subject.assert_agrees(answers)
    assert answers_of(subject, bank, tp=3) == answers


@pytest.mark.parametrize("family", [QUICK[0], *map(slow, QUICK[1:] + OTHERS)])
def test_in_float16(bank, subject_of, family):
    """Its bound is eight times tighter than bfloat16's."""
    if not bank.has_bf16:
        pytest.skip("on these cards the other tests are in float16")
    subject = subject_of(family, "float16")
    subject.assert_agrees(answers_of(subject, bank))


@pytest.mark.parametrize("family", [QUICK[0], *map(slow, [*QUICK[1:], "mllama", "phi3-small", "gemma4"])])
def test_on_an_emulated_t4(emulated, subject_of, family):
    bank, subject = Bank(emulated(75)), subject_of(family, "float16")
    answers = answers_of(subject, bank)
    subject.assert_agrees(answers)
    assert answers_of(subject, bank, tp=3) == answers


def test_the_bound_would_notice_another_picture(bank, subject_of):
    subject = subject_of("llava")
    (opening, _, question), _, (other_picture, _) = subject.turns
    with subject.serve(bank) as server:
        answer = media_oracle.ask(server, [opening, other_picture, question])
    with pytest.raises(AssertionError, match="beyond the bound"):
        gpu_subjects.assert_within(*subject.errors(subject.turns[:1], [answer]))


@pytest.mark.slow
def test_the_bound_would_notice_dense_attention_in_place_of_blocksparse(bank, subject_of):
    subject = subject_of("phi3-small")
    with subject.serve(bank, "--hf-overrides", json.dumps({"dense_attention_every_n_layers": 1})) as server:
        answer = media_oracle.ask(server, subject.turns[0])
    with pytest.raises(AssertionError, match="beyond the bound"):
        gpu_subjects.assert_within(*subject.errors(subject.turns[:1], [answer]))


@pytest.mark.slow
@torch.no_grad()
def test_whisper_on_1_and_3_ranks(bank, tmp_path):
    """A transcription shows only two scores. Each may be as far off as the worst of the yardstick's."""
    dtype, samples, tokens = "float16", pictures.clip(0, 40_000), 12
    # With no end token and no later timestamp, there is one window of a known length.
    first_timestamp = speech.ID["notimestamps"] + 1
    ruled_out = [*speech.ID.values(), *range(first_timestamp + 1, first_timestamp + speech.TIMESTAMPS)]
    folder = speech.add_random_weights(speech.write_small_whisper(tmp_path, suppress_tokens=ruled_out))
    gpu_subjects.narrow(folder, dtype)

    def transcribe(**ranks):
        with bank.serve(folder, "--num-gpu-blocks-override", 16, "--max-num-seqs", 2, **ranks) as server:
            return server.upload(
                speech.TRANSCRIPTIONS,
                pictures.file_of(samples),
                language="en",
                response_format="verbose_json",
                max_completion_tokens=tokens,
                return_token_ids="true",
            )

    reply = transcribe()
    prompt, written, (segment,) = reply["prompt_token_ids"], reply["token_ids"], reply["segments"]
    assert len(written) == tokens
    extractor = transformers.WhisperFeatureExtractor()
    features = extractor(samples / 2**15, sampling_rate=speech.RATE, return_tensors="pt").input_features

    def scores(dtype):
        """That of no speech, and then each written token's."""
        model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype).eval()
        logits = model(features.to(dtype), decoder_input_ids=torch.tensor([prompt + written[:-1]])).logits[0]
        rows = [0, *range(len(prompt) - 1, len(logits))]
        return logits.double().log_softmax(-1)[rows, [speech.ID["nospeech"], *written]]

    truth = scores(torch.float32)
    bound = gpu_subjects.MAX_FACTOR * (scores(getattr(torch, dtype)) - truth).abs().max().item()
    assert math.log(segment["no_speech_prob"]) == pytest.approx(truth[0].item(), abs=bound)
    assert segment["avg_logprob"] == pytest.approx(truth[1:].mean().item(), abs=bound)
    assert transcribe(tp=3) == reply


@pytest.mark.slow
def test_word_times_on_any_ranks(bank, tmp_path):
    """Only letters can follow the first timestamp, and in Chinese each is a word."""
    first_timestamp = speech.ID["notimestamps"] + 1
    ruled_out = [
        *range(32),
        *range(58, first_timestamp),
        *range(first_timestamp + 1, first_timestamp + speech.TIMESTAMPS),
    ]
    settings = {"suppress_tokens": ruled_out, "alignment_heads": [[0, 0], [0, 1], [1, 1]]}
    folder = speech.add_random_weights(
        speech.write_small_whisper(tmp_path, shape={"decoder_layers": 2}, **settings)
    )
    gpu_subjects.narrow(folder, "float16")
    samples = (speech.noise(20) * 2**15).astype("int16")

    def words(**ranks):
        with bank.serve(folder, "--num-gpu-blocks-override", 16, "--max-num-seqs", 2, **ranks) as server:
            fields = speech.WITH_WORDS | {
                "language": "zh",
                "max_completion_tokens": 12,
                "repetition_penalty": 100,
            }
            return server.upload(speech.TRANSCRIPTIONS, pictures.file_of(samples), **fields)["words"]

    oracle = speech.Oracle(folder)
    oracle.model.float()
    found = words()
    assert found == oracle.words(samples / 2**15, "chinese", max_new_tokens=12, repetition_penalty=100.0)
    assert len({word["end"] for word in found}) > 5
    assert words(tp=3) == words(pp=2) == found


@pytest.mark.parametrize("flags", [[], ["--kv-cache-dtype", "int8"]], ids=["float16", "int8 cache"])
def test_a_value_that_overflows_float16_fails_its_own_request(bank, tmp_path, flags):
    """Only token 3 has the channel that the value projection magnifies."""
    config = transformers.LlamaConfig(**LLAMA | {"tie_word_embeddings": False})
    weights = load_file(oracle.write_random_model(tmp_path, config, torch.float16) / "model.safetensors")
    weights["model.embed_tokens.weight"][:, 0] = 0
    weights["model.embed_tokens.weight"][3, 0] = 100
    weights["model.layers.0.self_attn.v_proj.weight"][0, 0] = 60_000
    weights["model.layers.0.self_attn.o_proj.weight"] *= 1e-4
    save_file(weights, tmp_path / "model.safetensors")
    with bank.serve(tmp_path, "--dtype", "float16", "--skip-tokenizer-init", *flags) as server:
        for temperature in (0, 1):
            with pytest.raises(AssertionError, match=r"500: .*overflowed float16"):
                server.complete([1, 3, 2], temperature=temperature)
        assert server.complete([1, 2, 4], max_tokens=1)["usage"]["completion_tokens"] == 1

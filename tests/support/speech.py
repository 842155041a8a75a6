"""Speech to send, small Whisper folders to serve, and what transformers makes of both."""

import functools
import io
import json
import subprocess

import numpy as np
import tokenizers

RATE = 16000
TRANSCRIPTIONS, TRANSLATIONS = "/v1/audio/transcriptions", "/v1/audio/translations"
LANGUAGES = ["en", "de", "fr", "zh"]
CONTROL_TOKENS = [
    f"<|{name}|>"
    for name in ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"]
    + ["startoflm", "startofprev", "nospeech", "notimestamps"]
]
TIMESTAMPS = 1501
WITH_WORDS = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
ID = {token.strip("<|>"): 256 + place for place, token in enumerate(CONTROL_TOKENS)}


def resample(samples, rate, new_rate):
    count = len(samples) * new_rate // rate
    return np.fft.irfft(np.fft.rfft(samples), count) * (count / len(samples))


def _as_16_bits(samples):
    return (np.round(np.clip(samples, -1, 0.999) * 2**15) / 2**15).astype(np.float32)


def _soundfile():
    import soundfile  # tests/gpu also runs on machines that lack it.

    return soundfile


@functools.cache
def speak(text, voice="en-us"):
    """Samples at RATE that a 16-bit file holds exactly."""
    wav = subprocess.run(
        ["espeak-ng", "-v", voice, "-s", "140", "--stdout", text], capture_output=True, check=True
    )
    samples, rate = _soundfile().read(io.BytesIO(wav.stdout))
    return _as_16_bits(0.8 * resample(samples, rate, RATE))


def noise(seconds, seed=0):
    """Its loudness wanders, so that no two stretches look alike."""
    time = np.arange(round(seconds * RATE)) / RATE
    return _as_16_bits(np.random.default_rng(seed).normal(0, 0.1, len(time)) * np.sin(time**1.2) ** 4)


def encode(samples, container="WAV", rate=RATE, channels=1, subtype=None):
    if rate != RATE:
        samples = resample(samples, RATE, rate)
    file = io.BytesIO()
    whole = np.round(np.clip(samples, -1, 0.999) * 2**15).astype(np.int16)
    # libsndfile turns 16-bit stereo into noise when it writes MP3.
    written = samples if container == "MP3" else whole
    _soundfile().write(file, np.tile(written[:, None], channels), rate, subtype, format=container)
    return file.getvalue()


def decode(file):
    samples, rate = _soundfile().read(io.BytesIO(file), always_2d=True)
    return resample(samples.mean(axis=1), rate, RATE).astype(np.float32)


def post(server, file, path=TRANSCRIPTIONS, **fields):
    return server.http.post(path, files={"file": ("clip.wav", file)}, data=fields)


def transcribe(server, file, path=TRANSCRIPTIONS, **fields):
    """The JSON reply, with its token ids, to a request that must succeed."""
    response = post(server, file, path, return_token_ids=True, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def write_small_whisper(folder, multilingual=True, shape=None, **generation):
    """Everything but the weights. Its text tokens are the 256 bytes."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))

    ids = {f"{role}_token_id": ID["endoftext"] for role in ["bos", "eos", "pad"]}
    ids["decoder_start_token_id"] = ID["startoftranscript"]
    config = {
        "architectures": ["WhisperForConditionalGeneration"],
        "model_type": "whisper",
        "vocab_size": 256 + len(CONTROL_TOKENS) + TIMESTAMPS,
        "num_mel_bins": 80,
        "d_model": 32,
        "max_source_positions": 1500,
        "max_target_positions": 64,
        "torch_dtype": "float32",
    }
    for side in ["encoder", "decoder"]:
        config |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    settings = {
        "is_multilingual": multilingual,
        "max_length": 64,
        "no_timestamps_token_id": ID["notimestamps"],
        "prev_sot_token_id": ID["startofprev"],
        "max_initial_timestamp_index": 50,
        "suppress_tokens": [*range(0, 256, 3), ID["startoftranscript"], ID["startofprev"]],
        "begin_suppress_tokens": [*range(1, 256, 3), ID["endoftext"]],
    }
    if multilingual:
        settings["lang_to_id"] = {f"<|{code}|>": ID[code] for code in LANGUAGES}
        settings["task_to_id"] = {task: ID[task] for task in ["transcribe", "translate"]}
    (folder / "config.json").write_text(json.dumps(config | ids | (shape or {})))
    (folder / "generation_config.json").write_text(json.dumps(settings | ids | generation))
    return folder


def add_random_weights(folder):
    import safetensors.torch  # Importing these takes seconds, which tests of dummy weights need not pay.
    import transformers

    from support.media_checkpoints import randomise

    model = randomise(
        transformers.WhisperForConditionalGeneration(transformers.AutoConfig.from_pretrained(folder))
    )
    weights = {name: value for name, value in model.state_dict().items() if name != "proj_out.weight"}
    # A tied table makes a random model repeat its last token, unless the layers outweigh it.
    for name, value in weights.items():
        if name.startswith("model.decoder") and name.endswith(("out_proj.weight", "fc2.weight")):
            value *= 4
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


class Oracle:
    """Greedy decoding by transformers."""

    def __init__(self, folder):
        import transformers

        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()
        self.tokenizer = transformers.WhisperTokenizer.from_pretrained(folder)
        self._extractor = transformers.WhisperFeatureExtractor()

    def features(self, samples):
        whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
        return self._extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features

    def segments(self, samples, prompt=None, task="transcribe", **options):
        """Each is (start, end, token ids)."""
        if prompt:
            options["prompt_ids"] = self.tokenizer.get_prompt_ids(prompt, return_tensors="pt")
        if self.model.generation_config.is_multilingual:
            options["task"] = task
        if len(samples) > 30 * RATE:
            options["return_timestamps"] = True
        (found,) = self.model.generate(self.features(samples), return_segments=True, **options)["segments"]
        return [(float(part["start"]), float(part["end"]), part["tokens"].tolist()) for part in found]

    def words(self, samples, language, **options):
        """As a reply lists them. No word begins before the last has ended."""
        from transformers.models.whisper.tokenization_whisper import _combine_tokens_into_words

        whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
        inputs = self._extractor(
            samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **whole
        )
        options |= {"return_timestamps": True, "return_token_timestamps": True, "return_segments": True}
        words, end = [], 0
        for part in self.model.generate(**inputs, language=language, **options)["segments"][0]:
            tokens, times = part["tokens"].tolist(), part["token_timestamps"].tolist()
            text = [place for place, token in enumerate(tokens) if token < self.tokenizer.eos_token_id]
            texts, _, places = _combine_tokens_into_words(self.tokenizer, [tokens[i] for i in text], language)
            for word, own in zip(texts, places, strict=True):
                if word.strip():
                    start = max(end, times[text[own[0]] - 1])
                    end = max(start, times[text[own[-1]]])
                    words.append({"word": word.strip(), "start": round(start, 2), "end": round(end, 2)})
        return words

    def tokens(self, samples, **options):
        return [token for _, _, tokens in self.segments(samples, **options) for token in tokens]

    def text(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

"""Text, images and sound give the same bits on several hosts as in one process."""

import functools

import pytest
from support import media_checkpoints as checkpoints
from support import media_oracle as oracle
from support import speech
from support.hosts import emulated, serve_job
from support.metrics import scrape
from support.paths import BUILD
from support.pictures import clip, picture
from support.server import serve

TILE, CROP = checkpoints.MLLAMA_TILE, checkpoints.IDEFICS3_CROP
ITEMS = {
    "llava": [picture(seed, 50, 40) for seed in range(3)],
    "mllama": [picture(0, 2 * TILE, 2 * TILE), picture(1, TILE, TILE), picture(2, TILE, 3 * TILE)],
    "idefics3": [picture(0, 2 * CROP, CROP), picture(1, CROP, 2 * CROP), picture(2, 2 * CROP, CROP)],
    "qwen3-vl": [picture(0, 130, 37), picture(1, 17, 71), picture(2, 3, 2)],
    "ultravox": [clip(0, checkpoints.ULTRAVOX_PIECE + 5000), clip(1, 500), clip(2, 30_001)],
}
SAMPLING = {"temperature": 0.9, "seed": 11, "presence_penalty": 0.3}
# Short steps, so that several are in the pipeline at once.
FLAGS = [*oracle.FLAGS, "--threads", 1, "--max-num-batched-tokens", 24]

# The digits are the host of each process.
SPLITS = {
    "tensor-2": "01 -tp 2",
    "tensor-3": "012 -tp 3",
    "tensor-uneven": "01 -tp 5",
    "pipeline-2": "01 -pp 2",
    "pipeline-3": "012 -pp 3",
    "two-stages-on-a-host": "01 -pp 3",
    "mixed-2": "01 -tp 2 -pp 2",
    "mixed-across-stages": "012 -tp 3 -pp 2",
    "two-processes-on-a-host": "0012 -tp 2 -pp 2",
    "encoder-copies": "012 -tp 3 --mm-encoder-tp-mode data",
    "replicas-2": "01 -dp 2",
    "replicas-of-stages": "0012 -dp 2 -pp 2",
    "replicas-across-hosts": "01 -dp 3 -tp 2",
    "encoder-2": "01 -tp 2 --mm-encoder-devices cpu",
    "encoder-3": "012 -pp 2 --mm-encoder-devices cpu",
    "encoder-split": "012 --mm-encoder-devices cpu,cpu",
    "encoder-copies-apart": "01 --mm-encoder-devices cpu,cpu,cpu --mm-encoder-tp-mode data",
}
QUICK = [
    ("llava", "mixed-across-stages"),
    ("mllama", "encoder-3"),
    ("ultravox", "tensor-2"),
    ("llava", "replicas-across-hosts"),
]
CASES = [
    pytest.param(family, split, marks=[] if (family, split) in QUICK else pytest.mark.slow)
    for family in ITEMS
    for split in SPLITS
    if family not in ("idefics3", "qwen3-vl") or "copies" in split or split == "mixed-across-stages"
]


def job_of(hosts, split, model, *flags, **options):
    places, *more = SPLITS[split].split()
    return serve_job(hosts, model, *flags, *more, names=[f"node{place}" for place in places], **options)


def turns_of(family):
    a, b, c = ITEMS[family]
    return [["Some words come first. ", a, " and ", b, "?"], ["Only words, and enough for a block."], [c, a]]


@pytest.fixture(scope="module")
def alone(media_checkpoint):
    @functools.cache
    def answers(family):
        with serve(media_checkpoint(family), *FLAGS) as server:
            found = [oracle.ask(server, turn, **SAMPLING) for turn in turns_of(family)]
        # A model that said the same everywhere would agree with anything.
        assert len({score for answer in found for at in answer.scores for score in at.values()}) > 50
        return found

    return answers


@pytest.mark.parametrize(("family", "split"), CASES)
def test_chat(hosts, media_checkpoint, alone, family, split):
    expected = alone(family)
    with job_of(hosts, split, media_checkpoint(family), *FLAGS) as server:
        assert oracle.ask_together(server, turns_of(family), **SAMPLING) == expected
        load = server.wait_for_load(running=0, blocks_used=0, media_held=0)
        assert all(replica["steps"] for replica in load["replicas"])


@pytest.mark.slow
def test_speculation(hosts, media_checkpoint):
    def reply(server):
        fields = {"logit_bias": {"7": 30, "8": 28}, "max_tokens": 60, "logprobs": 2, "seed": 1}
        return server.complete([7, 7, 7], **fields)["choices"]

    model = media_checkpoint("llava")
    with serve(model, *FLAGS, "-sc", "None") as server:
        expected = reply(server)
    with job_of(hosts, "mixed-2", model, *FLAGS, "-sc.method", "ngram") as server:
        assert reply(server) == expected
        assert scrape(server)["spec_decode_num_accepted_tokens_total"] > 0


@pytest.mark.slow
def test_transcription(hosts, tmp_path):
    speech.add_random_weights(speech.write_small_whisper(tmp_path))
    recording = speech.encode(speech.noise(2))

    def transcribe(server):
        return speech.transcribe(
            server, recording, response_format="verbose_json", language="en", temperature=0
        )

    with serve(tmp_path, "--threads", 1) as server:
        expected = transcribe(server)
    assert expected["segments"]
    for split in ("tensor-2", "mixed-across-stages", "encoder-2"):
        with job_of(hosts, split, tmp_path, "--threads", 1) as server:
            assert transcribe(server) == expected, split
            assert "several processes" in speech.post(server, recording, **speech.WITH_WORDS).text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "split", "encoder"),
    [
        ("llava", "tensor-2", []),
        ("llava", "mixed-2", []),
        ("llava", "replicas-across-hosts", []),
        ("llava", "pipeline-2", ["--mm-encoder-devices", "cuda:1"]),
        ("mllama", "mixed-across-stages", ["--mm-encoder-tp-mode", "data"]),
    ],
)
def test_emulated_gpus(hosts, media_checkpoint, tmp_path, family, split, encoder):
    """With a stand-in for NCCL, which has itself never run here."""
    program = emulated(80)
    flags = [*FLAGS, "--dtype", "bfloat16", "--device", "cuda", "--max-model-len", 1024]
    flags += ["--num-gpu-blocks-override", 128, "--max-num-seqs", 4]
    variables = {
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
        "TENON_EMULATED_MEMORY": 4 << 30,
        "TENON_NCCL_FOLDER": tmp_path,
        "LD_LIBRARY_PATH": BUILD / "tests/nccl",
    }

    def ask(server):
        picture_turn, text_turn = turns_of(family)[2], turns_of(family)[1]
        # So many log-probabilities bring the rows to the host.
        whole_rows = oracle.ask(server, text_turn, max_tokens=2, top_logprobs=20, prompt_logprobs=21)
        return whole_rows, oracle.ask_together(server, [picture_turn, text_turn], max_tokens=3, **SAMPLING)

    flags += ["--max-logprobs", 21]
    with serve(media_checkpoint(family), *flags, program=program, env=variables) as server:
        expected = ask(server)
    exports = [word for name, value in variables.items() for word in ("-x", f"{name}={value}")]
    folder = media_checkpoint(family)
    with job_of(hosts, split, folder, *flags, *encoder, program=program, mpirun_flags=exports) as server:
        assert ask(server) == expected


def test_a_classifier_pools_alike(hosts, tmp_path):
    from support import poolers  # It imports torch.

    folder = poolers.write(tmp_path, poolers.random_model("modernbert", "texts"))
    texts = poolers.texts(lengths=(1, 17, 70, 2, 40))
    flags = ["--skip-tokenizer-init", "--threads", 1, "--max-num-batched-tokens", 24]
    with serve(folder, *flags) as server:
        expected = [each.tolist() for each in poolers.pooled(server, texts, "classify")]
    with job_of(hosts, "mixed-across-stages", folder, *flags) as job:
        assert [each.tolist() for each in poolers.pooled(job, texts, "classify")] == expected

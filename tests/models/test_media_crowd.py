"""256 requests at once, each with its own image, all finish inside the plan."""

import json

import pytest
from PIL import Image
from support import media_oracle as oracle
from support.command import output_of, tenon
from support.pictures import picture
from support.server import serve

CROWD = 256
WIDTH, HEIGHT = 1024, 768
MIB = 1 << 20
FLAGS = [
    *("--max-num-seqs", CROWD, "--num-gpu-blocks-override", 4096),
    *("--host-pool-bytes", 160 * MIB, "--media-pool-bytes", 32 * MIB),
]


class Photo:
    """A turn whose picture is made only while it is sent."""

    def __init__(self, seed):
        self.seed = seed

    def __iter__(self):
        photo = picture(self.seed, 4, 3).resize((WIDTH, HEIGHT), Image.Resampling.NEAREST)
        photo.format = "JPEG"
        return iter([photo, "What is it?"])


@pytest.mark.parametrize("family", ["llava", "mllama"])
def test_256_images_at_once(media_checkpoint, family):
    folder = media_checkpoint(family)
    plan = json.loads(output_of(tenon("plan", folder, *FLAGS, "--json")))
    planned = sum(rank["total_bytes"] for rank in plan["ranks"]) + plan["host_bytes"]
    # A server that decoded every image as it arrived would not pass.
    assert planned < CROWD * WIDTH * HEIGHT * 3

    turns = [Photo(seed) for seed in range(CROWD)]
    with serve(folder, *FLAGS, "--server-dev-mode") as server:
        answers = oracle.ask_in_one_batch(server, turns, score_prompt=False)
        load = server.wait_for_load(running=0, waiting=0, blocks_used=0)
        peak = server.peak_bytes()
    print(f"planned {planned // MIB} MiB, peak {peak // MIB} MiB")
    assert peak <= planned
    assert (load["encoded_pieces"], load["media_held"]) == (CROWD, 0)
    assert all(len(answer.ids) == oracle.NEW_TOKENS for answer in answers)
    assert len({str(answer.scores) for answer in answers}) == CROWD

    with serve(folder) as server:
        for index in range(0, CROWD, 51):
            assert oracle.ask(server, turns[index], score_prompt=False) == answers[index]

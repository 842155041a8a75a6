"""Qwen's largest images stay inside the plan, and do not stall a stream."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import media_oracle as oracle
from support import qwen_vl
from support.pictures import messages, picture
from support.plans import plan
from support.server import serve

FLAGS = ["--max-model-len", 4096, "--num-gpu-blocks-override", 1024, "--threads", 1]


def with_images_of(side):
    return ["--mm-processor-kwargs.max_pixels", side**2]


def test_the_largest_images_at_once_stay_inside_the_plan(tmp_path):
    qwen_vl.write("qwen3-vl", tmp_path, tower_changes={"intermediate_size": 4000, "depth": 4})
    side = 24 * qwen_vl.TOKEN_SIDE
    flags = [*FLAGS, *with_images_of(side), "--host-pool-bytes", "8MiB", "--media-pool-bytes", "8MiB"]
    report = plan(tmp_path, *flags)
    (rank,) = report["ranks"]
    with serve(tmp_path, *flags) as server:
        before = server.peak_bytes()
        oracle.ask_together(server, [[picture(seed, side, side)] for seed in range(4)], score_prompt=False)
        peak = server.peak_bytes()
    # A second copy of the tower's widest rows would be 35 MiB.
    assert peak - before <= rank["total_bytes"] - rank["weights_bytes"] + (16 << 20)
    assert peak <= rank["total_bytes"] + report["host_bytes"]


@pytest.mark.slow
def test_a_stream_goes_on_in_the_middle_of_a_large_images_attention(tmp_path):
    """The tower has one block, so nearly all of its time is in one op."""
    qwen_vl.write("qwen3-vl", tmp_path, tower_changes={"depth": 1, "deepstack_visual_indexes": []})
    side = 80 * qwen_vl.TOKEN_SIDE
    with serve(tmp_path, "--threads", 1, *with_images_of(side)) as server, ThreadPoolExecutor() as pool:
        with server.request(prompt=[1], max_tokens=None, ignore_eos=True):
            server.wait_for_load(running=1)
            answer = pool.submit(oracle.ask, server, [picture(0, side, side)], score_prompt=False)
            moves, steps = [time.monotonic()], 0
            while not (load := server.get("/load"))["encoded_pieces"]:
                if load["steps"] > steps:
                    moves.append(time.monotonic())
                    steps = load["steps"]
                time.sleep(0.01)
            moves.append(time.monotonic())
        assert answer.result().ids
    assert max(b - a for a, b in itertools.pairwise(moves)) < (moves[-1] - moves[0]) / 5


@pytest.mark.parametrize("flags", [[], ["--mm-encoder-devices", "cpu"]], ids=["shared", "apart"])
def test_a_large_image_is_dropped_when_its_client_leaves(tmp_path, flags):
    """To finish it would take the tower minutes."""
    qwen_vl.write("qwen3-vl", tmp_path)
    side = 128 * qwen_vl.TOKEN_SIDE
    small = [picture(1, 20, 12)]
    with serve(tmp_path, "--threads", 2, *with_images_of(side), *flags) as server:
        expected = oracle.ask(server, small, cache_salt="before")
        with server.request(oracle.CHAT, messages=messages([picture(0, side, side)])):
            server.wait_for_load(running=1)
            time.sleep(0.5)
        assert oracle.ask(server, small) == expected
        assert server.wait_for_load(running=0, media_held=0)["encoded_pieces"] == 2

"""The wide benchmark gives the peer its best settings, the same inputs and its share of first turns."""

import contextlib

import pytest
from support.paths import BUILD

from bench.programs import BenchError
from bench.wide import contest, results, sampling, servers

FIGURES = {"Prompt": "ms", "Decoding": "tok/s"}
SECONDS = {"Tenon": [0.1, 0.01], "a": [0.15, 0.08], "b": [0.3, 0.04], "c": [0.9, 0.09]}


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.setattr(contest, "PAUSE_S", 0)
    monkeypatch.setattr(contest, "ready_memory", lambda size: None)

    def run(**known):
        turns = []

        def side(name):
            return contextlib.nullcontext(lambda seed: turns.append(f"{name}{seed}") or SECONDS[name])

        setup = contest.Setup(BUILD, "", threads=2, repeats=2, quick=False, **known)
        peers = {name: side(name) for name in "abc"}
        return contest.compare(setup, FIGURES, "HTTP", side("Tenon"), "Peer", peers), turns

    return run


def test_each_figure_is_against_the_settings_that_are_best_for_it(compare):
    lines, turns = compare()
    assert [(line.settings, line.ratios) for line in lines] == [
        ("a", pytest.approx([1.5, 1.5])),
        ("b", [4, 4]),
    ]
    assert turns == ["Tenon0", "a0", "b0", "c0", "a1", "b1", "Tenon1"]


def test_settings_that_lost_before_are_not_tried_again(compare):
    assert compare(best_settings=("b",))[1] == ["Tenon0", "b0", "b1", "Tenon1"]


def test_kept_results_make_the_table(compare, tmp_path):
    results.keep(tmp_path, "row", compare()[0])
    lines = results.read(tmp_path, "row")
    assert "| Decoding | HTTP | Peer | 100 tok/s | 25.0 tok/s | 4.00 | 4.00 to 4.00 |" in results.to_markdown(
        lines
    )
    assert results.meet_targets(lines)
    assert not results.meet_targets(lines[:1])
    lines[0].peer_seconds = [0.09, 0.09]
    assert not results.meet_targets(lines)


def test_a_short_reply_gets_no_figure():
    with pytest.raises(BenchError, match="should have 8 tokens"):
        servers.generated_tokens([{"usage": {"completion_tokens": count}} for count in (8, 7)], 8)


def test_a_reply_outside_its_schema_gets_no_figure():
    reply = {"choices": [{"finish_reason": "stop", "message": {"content": '"seven"'}}]}
    with pytest.raises(BenchError, match="does not match"):
        sampling.check_json(reply, {"type": "integer"})

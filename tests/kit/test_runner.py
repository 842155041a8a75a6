"""The kit must stop on time, keep what it has found, and never call a failure or a skip a pass."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import wait_until

from bench.gpu import engine, isolated, shares
from kit import checks, runner
from kit.layout import SKIPPED_STATUS
from kit.report import Report, Verdict, exit_status
from kit.runner import Part

NAMES = ["first", "second", "third"]


def run(folder, total_s=300, **scripts):
    parts = [Part(name, 1, ["sh", "-c", script]) for name, script in scripts.items()]
    return runner.run_parts(parts, total_s, dict(os.environ), Report(folder, NAMES, "A card."), "digest")


def has_ended(pid):
    status = Path("/proc", str(pid), "status")
    return not status.exists() or "zombie" in status.read_text()


def test_a_failure_is_reported_and_the_other_parts_still_run(tmp_path):
    verdicts = run(
        tmp_path,
        first="echo a finding; echo the reason >&2; exit 4",
        second=f"echo Skipped: no tool; exit {SKIPPED_STATUS}",
        third=f"grep -q 'first | failed' {tmp_path}/report.md",
    )
    assert verdicts == [Verdict.FAILED, Verdict.SKIPPED, Verdict.PASSED]
    report = (tmp_path / "report.md").read_text()
    assert all(text in report for text in ("a finding", "exited with 4", "the reason", "Skipped: no tool"))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["log.txt", "report.json", "report.md"]


@pytest.mark.parametrize("other", Verdict)
def test_the_status_is_zero_only_if_all_passed(other):
    assert exit_status([Verdict.PASSED, other]) == {Verdict.PASSED: 0, Verdict.SKIPPED: 3}.get(other, 1)


def test_a_part_out_of_time_is_ended_with_its_children_and_keeps_its_findings(tmp_path):
    part = Part("first", 1, ["sh", "-c", "sleep 600 & echo $!; wait"])
    report = Report(tmp_path, NAMES, "")
    assert runner.run_parts([part], 2, dict(os.environ), report, "") == [Verdict.OUT_OF_TIME]
    wait_until(lambda: has_ended(int(report.results["first"].text.split()[0])))


def test_checks_run_side_by_side_and_timed_parts_alone(tmp_path):
    def meeting(name, other):
        script = f"touch {tmp_path}/{name}; until [ -e {tmp_path}/{other} ]; do sleep 0.01; done"
        return Part(name, 1, ["sh", "-c", script], is_timed=False)

    after_both = Part("third", 1, ["sh", "-c", f"[ $(grep -c '| passed |' {tmp_path}/report.md) = 2 ]"])
    parts = [meeting("first", "second"), meeting("second", "first"), after_both]
    assert (
        runner.run_parts(parts, 60, dict(os.environ), Report(tmp_path, NAMES, ""), "") == [Verdict.PASSED] * 3
    )


def test_an_interrupt_ends_the_run(tmp_path):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        verdicts = run(tmp_path, first="sleep 0.5; kill -USR1 $PPID; sleep 600", second="true")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert verdicts == [Verdict.UNFINISHED, Verdict.NOT_RUN]


def test_a_second_run_replaces_only_its_own_parts(tmp_path):
    run(tmp_path, first="echo kept", second="echo replaced; false")
    run(tmp_path, second="echo mended")
    results = Report(tmp_path, NAMES, "").results.values()
    assert [(r.verdict, r.text) for r in results] == [
        ("passed", "kept"),
        ("passed", "mended"),
        ("not run", ""),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_parts_that_hang_neither_overrun_nor_starve_the_rest(seed):
    rng = random.Random(seed)
    parts = [Part("", rng.uniform(10, 300), []) for _ in range(rng.randint(1, 8))]
    left = total = rng.uniform(60, 1200)
    reserved = sum(part.reserved_s for part in parts)
    for index, part in enumerate(parts):
        given = runner.time_for(runner.turns_of(parts[index + 1 :]), total, left, reserved)
        assert part.reserved_s * min(1, total / reserved) - 1e-6 <= given < 8 * 60
        left -= given
    assert left >= 0


@pytest.mark.parametrize(
    ("cases", "status", "passes"),
    [
        ("<testcase/>", 0, True),
        ("<testcase/><testcase><skipped message='why'/></testcase>", 0, True),
        ("<testcase><skipped/></testcase>", 0, False),
        ("<testcase status='notrun'/>", 0, False),
        ("<testcase/><testcase><failure/></testcase>", 0, False),
        ("<testcase/><testcase><error/></testcase>", 0, False),
        ("<testcase/>", 1, False),
        ("<testcase/>", checks.SANITIZER_STATUS, False),
        (None, 0, False),
    ],
)
def test_a_suite_passes_only_on_evidence(tmp_path, cases, status, passes):
    results, tally = tmp_path / "results.xml", checks.Tally()
    if cases:
        results.write_text(f"<testsuite>{cases}</testsuite>")
    checks.finish(subprocess.Popen(["sh", "-c", f"exit {status}"]), results, tally, "a suite")
    assert tally.report("A suite") == passes


@pytest.mark.parametrize(
    ("model", "bandwidth", "is_held"),
    [
        ("llama-3.1-8b", 3.35e12, True),
        ("llama-3.1-8b", 0, True),
        ("llama-3.1-8b", 2.04e12, False),
        ("llama-3.2-1b", 3.35e12, False),
    ],
)
def test_the_targets_hold_where_the_card_allows_them(model, bandwidth, is_held):
    assert engine.is_held_to_targets(model, bandwidth) == is_held


def test_a_kernel_is_charged_from_the_end_of_the_one_before():
    embed = "tenon::gpu::(anonymous namespace)::embed(tenon::gpu::Embed)"
    product = (
        "void tenon::gpu::hopper::split_product<(tenon::gpu::HalfType)1, 8>(tenon::gpu::hopper::Product)"
    )
    ends = [
        (1, embed),
        (5, product),
        (100, embed),
        (130, product),
        (110, product),
        (200, embed),
        (900, product),
    ]
    assert shares.charges([f"{end} {name}" for end, name in ends], steps=1) == {
        "`split_product<1,8>` after `embed`": [10],
        "`split_product<1,8>` after `split_product`": [20],
        "`embed` after `split_product`": [70],
    }


def test_an_isolated_call_has_a_network_and_variables_of_its_own():
    script = (
        "import os, socket\n"
        "listener = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_connection(listener.getsockname())\n"
        "print(os.readlink('/proc/self/ns/net'), os.environ['KIT_WORD'])"
    )
    try:
        printed = isolated.call(
            {"KIT_WORD": "given"}, subprocess.check_output, [sys.executable, "-c", script]
        )
    except isolated.NoNamespace as error:
        pytest.skip(f"this system makes no network namespace: {error}")
    namespace, word = printed.decode().split()
    assert namespace != os.readlink("/proc/self/ns/net") and word == "given"

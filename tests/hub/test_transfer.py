"""Resuming, retrying, verifying and locking."""

import contextlib
import fcntl
import os
import random
import resource
import subprocess
import threading
import time

import pytest
from support.command import TIMEOUT, failure_of, output_of, tenon, terminal
from support.hub import cut_after, hang, instead, send_range, status
from support.paths import TENON


@contextlib.contextmanager
def downloading(user):
    command = [TENON, "download", user.NAME]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=user.environment(), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def waits_for_a_lock(process):
    return any("Waiting for another process" in line for line in process.stderr)


def test_a_dropped_connection_resumes_for_as_long_as_it_advances(user, hub):
    cuts = random.Random(1).sample(range(1, 200_000), 6)
    hub.faults[user.WEIGHTS] += map(cut_after, cuts)
    assert user.has_model(user.download())
    assert user.ranges() == [None] + [f"bytes={sum(cuts[: i + 1])}-" for i in range(len(cuts))]


def test_a_killed_download_leaves_nothing_whole_and_resumes(user, hub):
    hub.faults[user.WEIGHTS].append(hang(after=700_000))
    with downloading(user):
        wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == 700_000)
    assert not user.weights_look_whole()
    assert "lacks" in failure_of(user.run(HF_HUB_OFFLINE=1))

    assert user.has_model(user.download())
    assert user.ranges() == [None, "bytes=700000-"]


def test_a_silent_server_is_left_after_the_download_timeout(user, hub):
    hub.faults[user.WEIGHTS].append(hang(after=1000))
    assert user.has_model(user.download(HF_HUB_DOWNLOAD_TIMEOUT=1))
    assert user.ranges()[:2] == [None, "bytes=1000-"]


def test_a_server_that_ignores_ranges(user, hub):
    hub.faults[user.WEIGHTS] += [cut_after(1000), instead(user.files[user.WEIGHTS])]
    assert user.has_model(user.download())
    assert user.ranges() == [None, "bytes=1000-"]


@pytest.mark.parametrize(
    ("left_behind", "ranges"),
    [
        (lambda whole: b"x" * 1000, ["bytes=1000-", None]),
        (lambda whole: whole + b"x", [None]),
        (lambda whole: whole, []),
    ],
    ids=["damaged", "too long", "whole"],
)
def test_what_an_earlier_attempt_left_is_checked(user, left_behind, ranges):
    user.partial.parent.mkdir(parents=True)
    user.partial.write_bytes(left_behind(user.files[user.WEIGHTS]))
    assert user.has_model(user.download())
    assert user.ranges() == ranges


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize(
    ("damage", "expected"),
    [(lambda data: data[:-1] + b"!", "another hash"), (lambda data: data + b"!", "longer")],
)
def test_wrong_bytes_never_enter_the_cache(user, hub, name, damage, expected):
    hub.faults[name] += [instead(damage(user.files[name]))] * 2
    message = failure_of(user.run())
    assert name in message and expected in message
    assert not (user.snapshot / name).is_symlink() and not user.weights_look_whole()
    assert not list(user.cache.rglob("*.incomplete"))


def test_a_short_reply_that_claims_to_be_whole_is_continued(user, hub):
    hub.faults[user.WEIGHTS].append(instead(user.files[user.WEIGHTS][:1000]))
    assert user.has_model(user.download())
    assert user.ranges() == [None, "bytes=1000-"]


def test_passing_server_errors_are_retried(user, hub):
    hub.faults["revision"].append(status(429))
    hub.faults["tree"].append(status(502))
    hub.faults[user.WEIGHTS].append(status(503, Retry_After=1))
    assert user.has_model(user.download())


def test_a_rate_limit_is_waited_out(user, hub):
    hub.faults["revision"].append(status(429, RateLimit='"api";r=0;t=4'))
    start = time.monotonic()
    result = user.run()
    assert time.monotonic() - start >= 4
    assert result.returncode == 0 and "Waiting 4 s" in result.stderr


def test_retries_end(user, hub):
    hub.faults[user.WEIGHTS] += [status(500, X_Error_Message="on fire")] * 50
    message = failure_of(user.run())
    assert "model.safetensors" in message and "HTTP 500: on fire" in message
    assert len(user.ranges()) == 5


def test_a_redirect_to_a_local_file_is_refused(user, hub):
    (user.home / "local").write_bytes(user.files["config.json"])
    hub.faults["config.json"].append(status(302, Location=(user.home / "local").as_uri()))
    assert "config.json" in failure_of(user.run())


def test_two_processes_download_a_file_once(user, hub):
    go_on = threading.Event()
    hub.faults[user.WEIGHTS].append(lambda request, body: go_on.wait(TIMEOUT) and send_range(request, body))
    with downloading(user) as first:
        wait_until(lambda: hub.cdn.requests)
        with downloading(user) as second:
            assert waits_for_a_lock(second)
            go_on.set()
            assert first.stdout.read() == second.stdout.read() == f"{user.snapshot}\n"
    assert user.has_model(user.snapshot)
    assert sorted(hub.downloads()) == sorted(user.files)


def test_a_lock_whose_file_was_replaced_is_taken_again(user, hub):
    path = user.cache / ".locks" / user.folder.name / f"{user.blob.name}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as old:
        fcntl.flock(old, fcntl.LOCK_EX)
        with downloading(user) as process:
            assert waits_for_a_lock(process)
            path.unlink()
            with path.open("w") as new:
                fcntl.flock(new, fcntl.LOCK_EX)
                old.close()
                assert waits_for_a_lock(process)
                assert not hub.cdn.requests
            assert process.wait(TIMEOUT) == 0


def test_a_model_larger_than_the_disk_is_refused_at_once(user, hub):
    hub.edit_entry = lambda entry: entry | ({"size": 1 << 60} if "lfs" in entry else {})
    message = failure_of(user.run())
    assert "the download needs 1048576.0 TiB" in message and "--download-dir" in message
    assert not hub.downloads()


def test_a_disk_that_fills_during_the_download(user):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    message = failure_of(tenon("download", user.NAME, env=user.environment(), preexec_fn=limit_file_size))
    assert f"cannot write {user.partial}" in message
    assert not user.weights_look_whole()
    assert user.has_model(user.download())
    assert user.ranges() == [None, "bytes=600000-"]


def test_a_cache_that_cannot_be_made(user):
    (user.home / "file").touch()
    assert "cannot write" in failure_of(user.run("--download-dir", user.home / "file/cache"))


def test_progress_is_a_bar_on_a_terminal(user):
    with terminal() as (screen, program):
        output_of(tenon("download", user.NAME, env=user.environment(), stderr=program))
        shown = ""
        os.write(program, b"END")
        while not shown.endswith("END"):
            shown += os.read(screen, 4096).decode()
    assert "\rmodel.safetensors [####" in shown and "#] 100% of 1.4 MiB" in shown


def test_progress_is_plain_lines_elsewhere_and_can_be_turned_off(user):
    lines = user.run().stderr.splitlines()
    assert "Downloading 1.4 MiB of acme/tiny" in lines[0]
    assert "model.safetensors 100%" in lines[-1] and "\x1b" not in lines[-1]
    quiet = user.run("--download-dir", "other", HF_HUB_DISABLE_PROGRESS_BARS=1)
    assert output_of(quiet) and quiet.stderr == ""

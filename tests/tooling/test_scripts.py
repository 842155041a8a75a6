"""The scripts behind `make`: set-up against stand-ins for apt and tenon, the checks on small projects."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.paths import ROOT

STAND_INS = {
    "dpkg-query": '[[ " $INSTALLED " == *" ${!#} "* ]] && echo installed',
    # Like a fresh machine, it knows no package before an update.
    "apt-cache": 'grep -qs update "$CALLS" && grep -qFx "${!#}" <<<"$AVAILABLE" && echo Candidate: 1',
    "apt-get": 'echo "apt-get $DEBIAN_FRONTEND $*" >>"$CALLS"',
    "sudo": 'echo sudo >>"$CALLS"; "$@"',
    "id": 'echo "${USER_ID:-0}"',
    "tenon": 'echo "$*" >>"$CALLS"; [[ $1 == serve ]] || exit "$DOWNLOAD_STATUS"',
}


@pytest.fixture
def run_script(tmp_path):
    """Runs a script, and returns its result and the calls that it made."""
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(script, *args, **env):
        calls = tmp_path / "calls"
        calls.write_text("")
        env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(calls)}
        result = subprocess.run([ROOT / "scripts" / script, *args], env=env, capture_output=True, text=True)
        return result, calls.read_text().splitlines()

    return run


def test_apt_is_left_alone_when_nothing_is_missing(run_script):
    result, calls = run_script("install_packages.sh", "a", "b|c", INSTALLED="a c", USER_ID="1000")
    assert (result.returncode, calls) == (0, [])


@pytest.mark.parametrize(("available", "chosen"), [("c1.1\nc", "c1.1"), ("c", "c")])
@pytest.mark.parametrize("user", ["0", "1000"])
def test_only_what_is_missing_is_installed(run_script, available, chosen, user):
    result, calls = run_script(
        "install_packages.sh", "a", "b", "c1.1|c", INSTALLED="a", AVAILABLE=available, USER_ID=user
    )
    assert result.returncode == 0
    assert calls[-1].startswith("apt-get noninteractive") and calls[-1].endswith(f"--no-remove b {chosen}")
    assert ("sudo" in calls) == (user != "0")


@pytest.mark.parametrize(
    ("model", "download_status", "served"),
    [
        ("", "0", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("", "1", "openai-community/gpt2"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "1", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_only_the_default_model_falls_back(run_script, model, download_status, served):
    result, calls = run_script(
        "serve.sh", "tenon", "--port", "9", MODEL=model, DOWNLOAD_STATUS=download_status
    )
    assert calls[-1] == f"serve {served} --port 9"
    assert ("instead" in result.stderr) == ("gpt2" in served)


def test_the_default_model_is_downloaded_where_the_flags_say(run_script):
    flags = ["--download-dir", "there", "--port", "9", "--revision=old"]
    _, calls = run_script("serve.sh", "tenon", *flags, DOWNLOAD_STATUS="0")
    assert calls[0].split()[2:] == ["--download-dir", "there", "--revision=old"]


def test_an_interrupted_download_serves_nothing(run_script):
    result, calls = run_script("serve.sh", "tenon", DOWNLOAD_STATUS="130")
    assert (result.returncode, len(calls)) == (130, 1)


def test_a_timed_phase_keeps_its_status(run_script):
    result, _ = run_script("timed.sh", "The phase", "sh", "-c", "exit 3")
    assert result.returncode == 3 and result.stderr.startswith("== The phase took 0 s")


def check_skips(report, **env):
    command = [sys.executable, ROOT / "scripts/check_skips.py", report]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("reason", "build", "status"),
    [
        ("a sanitizer's own memory would be counted", "build/asan", 0),
        ("a sanitizer's own memory would be counted", "build", 1),
        ("the model cannot be downloaded", "build/asan", 1),
    ],
)
def test_pytest_may_skip_only_what_the_machine_excuses(tmp_path, reason, build, status):
    (tmp_path / "test_one.py").write_text(f"import pytest\ndef test_it(): pytest.skip({reason!r})")
    subprocess.run([sys.executable, "-m", "pytest", "--junit-xml=report.xml"], cwd=tmp_path, check=True)
    result = check_skips(tmp_path / "report.xml", TENON_BUILD_DIR=build)
    assert result.returncode == status and (f"test_it was skipped: {reason}" in result.stdout) == bool(status)


@pytest.mark.parametrize(
    ("name", "state", "status"),
    [
        ("sm_80.Fp8", "SKIP_REGULAR_EXPRESSION FP8", 0),
        ("sm_90.Fp8", "SKIP_REGULAR_EXPRESSION FP8", 1),
        ("sm_80.Fp8", "DISABLED ON", 1),
    ],
)
def test_ctest_may_skip_only_what_is_listed(tmp_path, name, state, status):
    (tmp_path / "CTestTestfile.cmake").write_text(
        f'add_test({name} echo "the card has no FP8 tensor cores")\n'
        f"set_tests_properties({name} PROPERTIES {state})\nadd_test(other true)\n"
    )
    subprocess.run(["ctest", "--output-junit", "report.xml"], cwd=tmp_path, check=True)
    result = check_skips(tmp_path / "report.xml")
    assert result.returncode == status and "1 tests were skipped" in result.stdout


def linter_of(project, sources):
    """Gives a function that lints the project, and expects a status and a message."""
    for name in (".clang-format", ".clang-tidy"):
        shutil.copy(ROOT / name, project)
    entries = [
        {"directory": str(project), "file": str(source), "command": f"c++ -I{source.parent} -c {source}"}
        for source in sources
    ]
    (project / "compile_commands.json").write_text(json.dumps(entries))

    def lint(status, message):
        command = [sys.executable, ROOT / "scripts/lint_cpp.py", "--build", "."]
        env = os.environ | {"XDG_CACHE_HOME": str(project / "cache")}
        result = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        assert result.returncode == status and message in result.stdout, result

    return lint


def test_lint_shares_a_precompiled_header_only_among_files_that_include_it(tmp_path):
    (tmp_path / "src").mkdir()
    sources = [tmp_path / f"src/{index}.cpp" for index in range(6)]
    for source in sources:
        source.write_text("#include <vector>\n\nstd::vector<int> numbers();\n")
    sources[0].write_text("std::vector<int> numbers();\n")
    lint = linter_of(tmp_path, sources)
    lint(1, "0.cpp:1:1: error: use of undeclared identifier 'std'")
    lint(1, "1 files to check, 5 unchanged")


def test_lint_skips_a_file_only_while_all_its_inputs_are_unchanged(tmp_path):
    source, header = tmp_path / "src/a.cpp", tmp_path / "src/inner/c.h"
    header.parent.mkdir(parents=True)
    source.write_text('#include "inner/b.h"\n')
    (tmp_path / "src/inner/b.h").write_text('#include "inner/c.h"\n')
    header.write_text("int well_named();\n")
    lint = linter_of(tmp_path, [source])
    lint(0, "1 files to check")
    lint(0, "0 files to check")
    header.write_text("int BadlyNamed();\n")
    lint(1, "BadlyNamed")
    lint(1, "BadlyNamed")
    header.write_text("int   well_named();\n")
    lint(1, "make format")

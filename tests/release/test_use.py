"""The wheel in use, with no GPU."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
from support import media_checkpoints, pictures
from support.hub import MockHub
from support.installs import check_installation, make_venv, readme_example, run
from support.loopback import LoopbackServer, self_signed
from support.package import files_in, reply_to, serving
from support.server import wait_until

OLDEST, RECENT = "3.9", "3.14"
GENERATE = """
import sys, tenon
llm = tenon.LLM(sys.argv[1], max_model_len=64)
greedy = tenon.SamplingParams(temperature=0, max_tokens=8)
print(llm.generate("The capital of France is", greedy)[0].outputs[0].text)
try:
    llm.generate("word " * 100)
except tenon.RequestError:
    print("refused")
print(open("/proc/self/maps").read())
"""


@pytest.mark.parametrize("version", [OLDEST, RECENT])
def test_it_serves_and_runs_the_example(install, version, real_model):
    tenon = install(version)
    check_installation(tenon.env, tenon.folder, real_model)


@pytest.mark.parametrize(
    ("version", "abi"),
    [(OLDEST, "cpython-39"), ("3.10", "cpython-310"), ("3.11", "cpython-311"), ("3.12", "abi3")],
)
def test_each_python_finds_its_extension_and_the_plugin(install, version, abi, real_model):
    tenon = install(version)
    output = tenon.run("python", "-c", GENERATE, real_model)
    assert "Paris" in output and "refused" in output
    assert f"{tenon.package}/_core.{abi}" in output and f"{tenon.package}/bin/libtenon_cuda.so" in output


def test_the_program_loads_the_plugin(install, real_model):
    tenon = install(OLDEST)
    result = subprocess.run(
        ["tenon", "serve", real_model, "--device", "cuda", "--port", "0"],
        env=tenon.env | {"LD_DEBUG": "files"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert f"calling init: {tenon.package}/bin/libtenon_cuda.so" in result.stderr
    assert result.returncode == 2 and "driver" in result.stderr, result.stderr[-2000:]


def test_it_is_not_mixed_with_the_systems_libstdcxx(wheel, tmp_path, real_model):
    """conda's interpreters would find their own."""
    env = make_venv(sys.executable, tmp_path / "venv")
    run("pip", "install", wheel, env=env)
    script = f"import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL)\n{GENERATE}"
    env |= {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings"), "LD_BIND_NOW": "1"}
    output = run("python", "-c", script, real_model, env=env, cwd=tmp_path)
    assert "Paris" in output and "refused" in output
    log = "".join(path.read_text() for path in tmp_path.glob("bindings.*"))
    used = set(re.findall(r"binding file \S+/site-packages/tenon\S+ \[0\] to \S*/(libstdc\+\+\S+)", log))
    assert len(used) == 1 and "libstdc++.so.6" not in used, used


@pytest.mark.parametrize(
    ("family", "item"), [("llava", pictures.picture(0, 50, 31)), ("ultravox", pictures.clip(0, 9000))]
)
def test_it_takes_pictures_and_sound(install, tmp_path, family, item):
    tenon, model = install(OLDEST), media_checkpoints.WRITERS[family](tmp_path)
    with serving(f"tenon serve {model}", tenon.env, tenon.folder) as client:
        reply_to(client, pictures.messages([item, "What is it?"]))


@pytest.fixture
def old_system(install, toolchain, old_libgcc, tmp_path):
    """The start of a command that sees only glibc 2.28, libgcc_s, Python and a home, and is not root."""
    tenon = install(OLDEST)
    words = ["bwrap", "--die-with-parent", "--unshare-user", "--uid", "1000", "--gid", "1000"]
    for library in [*toolchain.glob("*/sysroot/lib64/*"), old_libgcc]:
        words += ["--ro-bind", library, f"/lib64/{library.name}"]
    for folder in ("/sys", tenon.interpreter, tenon.folder):
        words += ["--ro-bind", folder, folder]
    (tmp_path / "home").mkdir()
    words += ["--bind", tmp_path / "home", "/home", "--bind", "/proc", "/proc", "--dev", "/dev"]
    words += ["--setenv", "PATH", tenon.folder / "bin", "--chdir", "/home"]
    return list(map(str, words))


def test_it_works_on_glibc_2_28_without_root(old_system, real_model, tmp_path_factory):
    """The model comes over HTTPS, from a hub that only Red Hat's place for certificates vouches for."""
    certificate, tls = self_signed(tmp_path_factory)
    trusting = [*old_system, "--ro-bind", str(certificate), "/etc/pki/tls/certs/ca-bundle.crt"]
    name = re.search(r'LLM\("(.*?)"', readme_example())[1]
    with MockHub(tls=tls) as hub:
        hub.publish(name, files_in(real_model))
        env = hub.environment("/home")
        refusal = subprocess.run([*old_system, "tenon", "download", name], env=env, capture_output=True)
        assert refusal.returncode != 0 and b"SSL_CERT_FILE" in refusal.stderr and not hub.requests

        facts = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'), os.getuid())\n"
        output = run(*trusting, "python", "-c", facts + readme_example(), env=env)
        assert output.startswith("glibc 2.28 1000\n") and "Paris" in output

        # bwrap passes no signal on, so the server is sent its own.
        info = tmp_path_factory.mktemp("sandbox") / "info"
        sandbox = f"env --ignore-signal=TERM {shlex.join(trusting)} --info-fd 3 3>{info}"
        collector = LoopbackServer(lambda request: request.reply(200), tls=tls)
        command = f"tenon serve {name} --max-model-len 256 --otlp-traces-endpoint {collector.url}/v1/traces"
        with contextlib.closing(collector), serving(f"{sandbox} {command}", env, "/") as client:
            reply_to(client, [{"role": "user", "content": "Hello"}])
            wait_until(lambda: collector.requests, lambda: "no trace came over HTTPS")
            os.kill(json.loads(info.read_text())["child-pid"], signal.SIGTERM)

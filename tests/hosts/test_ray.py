"""A real Ray cluster of two nodes. Ray contacts outside addresses, so it runs only in the namespaces."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
from support.hosts import cluster, command_of
from support.package import PACKAGE, TIMEOUT, finish
from support.paths import BUILD, ROOT
from support.server import serve, wait_until

pytestmark = pytest.mark.slow

RAY = BUILD / "ray"
PORT = 6379
FLAGS = {"device": "cpu", "dtype": "float32", "max_model_len": 1024, "max_num_seqs": 8}
ON_RAY = FLAGS | {"distributed_executor_backend": "ray", "tensor_parallel_size": 2, "threads": 1}
# Ray is only told of these. No test opens one.
GPUS = ["4,5", "6,7"]
HELD = """
import ray
ray.init()
print(sum(group["state"] != "REMOVED" for group in ray.util.placement_group_table().values()))
"""


def as_arguments(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


class RayCluster:
    def __init__(self, hosts, folder):
        self.hosts, self.folder = hosts, folder
        self.environment = os.environ | hosts.environment
        self.environment |= {
            "PYTHONPATH": f"{RAY}:{PACKAGE}",
            "RAY_ADDRESS": f"{hosts[0].address}:{PORT}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "disabled",
            "RAY_TMPDIR": str(folder),
            "TMPDIR": str(folder),
        }

    def start_node(self, index):
        host = self.hosts[index]
        head = ["--head", f"--port={PORT}", "--include-dashboard=false"]
        role = head if index == 0 else [f"--address={self.environment['RAY_ADDRESS']}"]
        flags = [f"--node-ip-address={host.address}", "--disable-usage-stats", "--num-cpus=2", "--num-gpus=2"]
        command = ["-m", "ray.scripts.scripts", "start", *role, *flags, "--object-store-memory=80000000"]
        finish(self.python(*command, on=index, CUDA_VISIBLE_DEVICES=GPUS[index]))

    def python(self, *arguments, on=0, **variables):
        return subprocess.Popen(
            [*self.hosts[on].enter, sys.executable, *map(str, arguments)],
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def user(self, scene, model, flags, **options):
        return self.python(
            Path(__file__).with_name("ray_user.py"), scene, model, json.dumps(flags), **options
        )

    def of_the_job(self, host):
        """Its processes there, with their commands."""
        commands = {pid: command_of(pid) for pid in host.pids()}
        marks = ("tenon/_ray/", "tenon._ray", "tenon.ray_launcher", "tenon serve", "mpirun", "orted", "prted")
        return {pid: command for pid, command in commands.items() if any(mark in command for mark in marks)}

    def follower(self):
        (pid,) = (pid for pid, command in self.of_the_job(self.hosts[1]).items() if "tenon serve" in command)
        return pid

    def groups_held(self):
        return int(finish(self.python("-c", HELD))[0])

    def wait_until_clean(self):
        def left():
            return [*self.of_the_job(self.hosts[0]).values(), *self.of_the_job(self.hosts[1]).values()]

        wait_until(lambda: not left(), left)
        wait_until(lambda: self.groups_held() == 0)
        assert not list(self.folder.glob("tenon-ray-*"))

    @contextlib.contextmanager
    def serving(self, model, flags=ON_RAY):
        path = self.folder / "http"
        process = self.python("-m", "tenon", "serve", model, *as_arguments(flags), "--uds", path)
        try:
            log = ""
            while "Serving" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            transport = httpx.HTTPTransport(uds=str(path))
            with httpx.Client(base_url="http://localhost", transport=transport, timeout=TIMEOUT) as client:
                yield process, client
        finally:
            process.kill()
            process.communicate()


@pytest.fixture(scope="module")
def nodes():
    if not (RAY / "ray").is_dir():
        pytest.skip("Ray is not in build/ray; `make test-slow` installs it")
    # Pytest's folders have names too long for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, cluster(2) as hosts:
        made = RayCluster(hosts, Path(folder))
        made.start_node(0)
        made.start_node(1)
        yield made


@pytest.fixture
def ray(nodes):
    """However a test ends its job, no process, reservation or file may be left."""
    yield nodes
    nodes.wait_until_clean()


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    from support.media_checkpoints import write_llava

    return write_llava(tmp_path_factory.mktemp("llava"))


def last_said(process):
    return json.loads(finish(process)[0].splitlines()[-1])


def reply_to_a_picture(client):
    url = "data:image/png;base64," + base64.b64encode((ROOT / "examples/house.png").read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is it?"}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 8, "ignore_eos": True}
    response = client.post(
        "/v1/chat/completions", json=body | {"seed": 1, "logprobs": True, "top_logprobs": 5}
    )
    assert response.status_code == 200, response.text
    assert len(response.json()["choices"][0]["logprobs"]["content"]) == 8
    return response.json()["choices"]


def test_the_command_serves_the_bits_of_one_process(ray, llava):
    with serve(llava, *as_arguments(FLAGS)) as alone:
        expected = reply_to_a_picture(alone.http)
    with ray.serving(llava) as (process, client):
        assert reply_to_a_picture(client) == expected
        assert ray.follower() and ray.groups_held() == 1
        os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
        finish(process)


def test_llm_gives_the_bits_of_one_process(ray, llava):
    expected = last_said(ray.user("everything", llava, FLAGS))
    assert len(expected["outputs"]) == 3 and expected["refusal"][0] == "RequestError"
    assert expected["closed"][0] == "EngineError"
    assert last_said(ray.user("everything", llava, ON_RAY)) == expected


def test_replicas_take_a_node_each(ray, llava):
    expected = last_said(ray.user("everything", llava, FLAGS))
    replicas = FLAGS | {"data_parallel_size": 2, "data_parallel_backend": "ray"}
    assert last_said(ray.user("everything", llava, replicas)) == expected
    with ray.serving(llava, replicas) as (_, client):
        assert client.get("/plan").json()["hosts"] == ["node0", "node1"]
        assert reply_to_a_picture(client) == reply_to_a_picture(client)


def test_ctrl_c_ends_a_call_and_not_the_engine(ray, llava):
    assert last_said(ray.user("interrupt", llava, ON_RAY)) is True


def test_one_rank_takes_only_this_node(ray, llava):
    assert last_said(ray.user("load", llava, ON_RAY | {"tensor_parallel_size": 1})) is None


def test_killing_the_command_leaves_nothing(ray, llava):
    with ray.serving(llava) as (process, _):
        os.kill(ray.follower(), signal.SIGSTOP)  # It cannot leave by itself.
        process.kill()


def test_killing_the_users_program_leaves_nothing(ray, llava):
    process = ray.user("work", llava, ON_RAY)
    assert json.loads(process.stdout.readline()) == "loaded" and ray.follower()
    process.kill()
    finish(process, -signal.SIGKILL)


def test_a_lost_process_fails_the_call(ray, llava):
    process = ray.user("work", llava, ON_RAY)
    assert json.loads(process.stdout.readline()) == "loaded"
    os.kill(ray.follower(), signal.SIGKILL)
    assert last_said(process)[0] == "EngineError"


def test_a_lost_process_fails_the_command(ray, llava):
    with ray.serving(llava) as (process, _):
        os.kill(ray.follower(), signal.SIGKILL)
        assert "rank 1" in process.communicate(timeout=TIMEOUT)[1]
        assert process.returncode != 0


def test_an_error_in_loading_is_raised_as_itself(ray, llava):
    flags = {"max_model_len": 10**9}
    expected = last_said(ray.user("load", llava, FLAGS | flags))
    assert expected[0] == "UsageError"
    assert last_said(ray.user("load", llava, ON_RAY | flags)) == expected


def test_a_busy_cluster_is_given_a_deadline(ray, llava):
    kind, message, _ = last_said(ray.user("load_beside_a_rival", llava, ON_RAY | {"distributed_timeout": 10}))
    assert kind == "UsageError" and "could not reserve 1 CPU on each of 2 nodes within 10 s" in message


@pytest.mark.parametrize("address", ["local", "{head}:1"])
def test_no_cluster_is_ever_started(ray, llava, address):
    flags = ON_RAY | {"distributed_timeout": 3}
    address = address.format(head=ray.hosts[0].address)
    kind, message, _ = last_said(ray.user("load", llava, flags, RAY_ADDRESS=address))
    assert kind == "UsageError" and "RAY_ADDRESS" in message


def test_each_process_gets_the_gpus_that_ray_assigns(ray, llava, tmp_path):
    program = tmp_path / "tenon"
    program.write_text('#!/bin/sh\necho "$OMPI_COMM_WORLD_RANK $CUDA_VISIBLE_DEVICES"\n')
    program.chmod(0o755)
    output, _ = finish(ray.python("-m", "tenon.ray_launcher", program, "serve", llava, "-tp", 2, "-pp", 2))
    seen = [line.split()[1] for line in sorted(output.splitlines())]
    # Ray lists them in any order.
    assert [",".join(sorted(gpus.split(","))) for gpus in seen] == GPUS

"""Several hosts on one machine: network namespaces on a bridge of their own, with no route to anywhere else.

with cluster(2) as hosts, serve_job(hosts, folder, "-pp", 2) as server:
    server.complete("Hello")
"""

import contextlib
import ctypes
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import server as server_support
from support.paths import BUILD, TENON
from support.server import Server, wait_until

CLONE_NEWNET = 0x40000000
SUBNET = "10.77.0"
# In place of ssh, which gets a host's name and then a command for its shell.
AGENT = """#!/bin/sh
host=$1; shift
exec {ip} netns exec "{prefix}-$host" unshare --uts sh -c "hostname $host; $*"
"""


def _run(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def command_of(pid):
    """Empty once it has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().decode().replace("\0", " ").strip()
    return ""


class Host:
    device = "eth0"

    def __init__(self, prefix, index):
        self.name = f"node{index}"
        self.address = f"{SUBNET}.{index + 1}"
        self.namespace = f"{prefix}-{self.name}"
        self._switch = f"{prefix}-switch"
        self.enter = [
            *(shutil.which("ip"), "netns", "exec", self.namespace, "unshare", "--uts"),
            *("sh", "-c", f'hostname {self.name}; exec "$@"', "sh"),
        ]

    def plug_in(self):
        _run("ip", "netns", "add", self.namespace)
        peer = ["peer", "name", self.device, "netns", self.namespace]
        _run("ip", "-n", self._switch, "link", "add", self.name, "type", "veth", *peer)
        _run("ip", "-n", self._switch, "link", "set", self.name, "master", "bridge0", "up")
        _run("ip", "-n", self.namespace, "address", "add", f"{self.address}/24", "dev", self.device)
        for device in ("lo", self.device):
            _run("ip", "-n", self.namespace, "link", "set", device, "up")

    def cut(self):
        """Packets vanish, and neither end is told."""
        _run("ip", "-n", self._switch, "link", "set", self.name, "nomaster")

    def mend(self):
        _run("ip", "-n", self._switch, "link", "set", self.name, "master", "bridge0")

    def pids(self):
        """Not the test's own, which may be inside too."""
        inside = map(int, _run("ip", "netns", "pids", self.namespace).split())
        return [pid for pid in inside if pid != os.getpid() and command_of(pid)]

    def tenon_pids(self):
        return [pid for pid in self.pids() if Path(command_of(pid).split(" ")[0]).name == "tenon"]

    def received(self):
        """The bytes and the packets that have come in, headers included."""
        (link,) = json.loads(_run("ip", "-n", self.namespace, "-s", "-j", "link", "show", self.device))
        return link["stats64"]["rx"]["bytes"], link["stats64"]["rx"]["packets"]

    @contextlib.contextmanager
    def inside(self):
        """Sockets that this thread makes belong to the host."""
        libc = ctypes.CDLL(None, use_errno=True)

        def enter(namespace):
            if libc.setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "setns")

        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.namespace}") as other:
            enter(other)
            try:
                yield
            finally:
                enter(own)


class Cluster(list):
    def __init__(self, prefix, count, folder):
        super().__init__(Host(prefix, index) for index in range(count))
        self.folder = folder
        self._agent = folder / "agent"
        self._agent.write_text(AGENT.format(ip=shutil.which("ip"), prefix=prefix))
        self._agent.chmod(0o755)
        self.environment = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            # Looking for other networks takes seconds.
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "tcp,self",
            "OMPI_MCA_osc": "^ucx",
        }

    def mpirun(self, names=None):
        """The start of a command line, for a process on each of `names`."""
        names = names or [host.name for host in self]
        agent = ["--mca", "plm_rsh_agent", str(self._agent), "--mca", "plm_rsh_no_tree_spawn", "1"]
        return [*self[0].enter, "mpirun", *agent, "--host", ",".join(names), "-n", str(len(names))]

    def pids(self):
        return [pid for host in self for pid in host.pids()]

    def left_running(self):
        return [command_of(pid) for pid in self.pids()]

    def kill_all(self):
        while pids := self.pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def cluster(count):
    """Skips the test where it cannot be made. Whatever still runs in it at the end is killed."""
    for program in ("ip", "mpirun", "unshare"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if not (BUILD / "libtenon_mpi.so").exists():
        pytest.skip("the MPI plug-in was not built")
    prefix = f"tenon-{secrets.token_hex(3)}"
    with contextlib.ExitStack() as stack:
        hosts = Cluster(prefix, count, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        # mpirun looks names up, and `ip netns exec` puts a namespace's own files in /etc.
        names = "".join(f"{host.address} {host.name}\n" for host in hosts)
        try:
            switch = f"{prefix}-switch"
            _run("ip", "netns", "add", switch)
            stack.callback(_run, "ip", "netns", "delete", switch)
            _run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
            for host in hosts:
                stack.callback(subprocess.run, ["ip", "netns", "delete", host.namespace], capture_output=True)
                host.plug_in()
                own_files = Path("/etc/netns", host.namespace)
                own_files.mkdir(parents=True)
                stack.callback(shutil.rmtree, own_files)
                (own_files / "hosts").write_text("127.0.0.1 localhost\n" + names)
            _run(*hosts[0].enter, "true")
        except (subprocess.CalledProcessError, OSError) as error:
            pytest.skip(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
        stack.callback(hosts.kill_all)
        yield hosts


def emulated(architecture):
    """The program that has emulated GPUs of this kind, with the MPI plug-in beside it."""
    program = BUILD / f"tests/sm_{architecture}/tenon"
    if not program.exists():
        pytest.skip("the emulated GPUs were not built")
    with contextlib.suppress(FileExistsError):
        program.with_name("libtenon_mpi.so").symlink_to(BUILD / "libtenon_mpi.so")
    return program


class JobServer(Server):
    """Its `process` is mpirun. Its requests are made from inside the first host."""

    def __init__(self, hosts, model, flags, names, mpirun_flags, program):
        self.hosts = hosts
        script = hosts.folder / "launch"
        script.write_text(
            f'#!/bin/sh\nexec {shlex.join(map(str, [*hosts.mpirun(names), *mpirun_flags, program]))} "$@"\n'
        )
        script.chmod(0o755)
        super().__init__(model, flags, hosts.environment, program=script)

    def wait_for_exit(self):
        """The status of mpirun, once nothing of the job is left on any host."""
        wait_until(lambda: self.process.poll() is not None, lambda: f"mpirun goes on:\n{self.log}")
        self._reader.join()
        wait_until(lambda: not self.hosts.pids(), lambda: f"left running: {self.hosts.left_running()}")
        return self.process.returncode


@contextlib.contextmanager
def serve_job(hosts, model, *flags, names=None, mpirun_flags=(), program=TENON):
    """A JobServer, with the calling thread inside the first host. Unless the test has ended the job, it must
    last, and then end cleanly when its first process is told to."""
    with contextlib.ExitStack() as stack:
        stack.callback(hosts.kill_all)
        server = JobServer(hosts, model, flags, names, mpirun_flags, program)
        stack.callback(lambda: print(server.log))  # pytest shows it if the test fails.
        stack.enter_context(hosts[0].inside())
        stack.callback(server.http.close)
        yield server
        if server.process.returncode is None:
            os.kill(min(hosts[0].tenon_pids()), signal.SIGTERM)
            assert server.wait_for_exit() == 0, server.log


def run_job(hosts, *arguments, names=None, mpirun_flags=(), program=TENON):
    """For a job that ends by itself."""
    command = [*hosts.mpirun(names), *mpirun_flags, program, *arguments]
    try:
        result = subprocess.run(
            list(map(str, command)),
            env=os.environ | hosts.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=server_support.TIMEOUT,
        )
        wait_until(lambda: not hosts.pids(), lambda: f"left running: {hosts.left_running()}")
    finally:
        hosts.kill_all()
    return result

"""What a job costs in processor time when idle, and in bytes on the network when it is not."""

import json
import os
import time
from pathlib import Path

import pytest
from support.command import output_of, tenon
from support.hosts import serve_job

# Ethernet, IP, and TCP with its time stamps.
HEADER_BYTES = 66
# Open MPI's headers and a step's own description, for each token.
OVERHEAD = 0.15
TOKENS = 200


def processor_seconds(pids):
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


def test_an_idle_job_does_not_spin(hosts, endless_model):
    with serve_job(hosts, *endless_model, "-tp", 3, "-pp", 2) as server:
        server.complete([5], max_tokens=2)
        time.sleep(0.5)
        pids = [pid for host in hosts for pid in host.tenon_pids()]
        before, began = processor_seconds(pids), time.monotonic()
        time.sleep(2)
        share = (processor_seconds(pids) - before) / (time.monotonic() - began) / len(pids)
    print(f"each idle process takes {share:.1%} of a core")
    assert share < 0.1


def payload_during(hosts, action):
    def payload():
        return sum(size - HEADER_BYTES * packets for size, packets in (host.received() for host in hosts))

    before = payload()
    action()
    return payload() - before


@pytest.mark.parametrize(
    "split",
    [
        "2 -tp 2",
        *(
            pytest.param(s, marks=pytest.mark.slow)
            for s in ("2 -pp 2", "2 -tp 2 -pp 2", "3 -tp 3", "3 -tp 3 -pp 2")
        ),
    ],
)
def test_traffic_is_as_planned(hosts, endless_model, split):
    count, *flags = split.split()
    names = [host.name for host in hosts[: int(count)]]
    flags += ["--hf-overrides", '{"vocab_size": 4096}', "-sc", "None"]
    plan = json.loads(output_of(tenon("plan", *endless_model, *flags, "--hosts", ",".join(names), "--json")))
    planned = plan["network_per_token"]
    with serve_job(hosts, *endless_model, *flags, names=names) as server:
        server.complete([5], max_tokens=2)
        prompt = list(range(10, 10 + 10 * TOKENS))
        measured = {
            "generated_bytes": payload_during(
                hosts, lambda: server.complete([6], max_tokens=TOKENS, ignore_eos=True)
            )
            / TOKENS,
            "prompt_bytes": payload_during(hosts, lambda: server.complete(prompt, max_tokens=1))
            / len(prompt),
        }
    for name, value in measured.items():
        print(f"{split}: {name} planned {planned[name]}, measured {value:.0f}")
        assert planned[name] <= value <= planned[name] * (1 + OVERHEAD)

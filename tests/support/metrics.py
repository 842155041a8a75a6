"""Reads a server's /metrics with Prometheus's own parser."""

import time
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from support.server import TIMEOUT


def families(server):
    response = server.http.get("/metrics")
    assert response.status_code == 200 and response.headers["content-type"].startswith("text/plain")
    return {family.name: family for family in text_string_to_metric_families(response.text)}


def scrape(server):
    """Values by name, without "vllm:". Those of request_success_total go by their finish reasons."""
    values = Counter()
    for family in families(server).values():
        for name, labels, value, *_ in family.samples:
            if "le" not in labels:
                values[labels.get("finished_reason", name.removeprefix("vllm:"))] = value
    return values


def wait_for(server, name, value):
    deadline = time.monotonic() + TIMEOUT
    while (values := scrape(server))[name] < value:
        assert time.monotonic() < deadline, f"waited for {name} to reach {value}: {values}"
        time.sleep(0.01)
    return values

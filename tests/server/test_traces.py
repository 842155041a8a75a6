"""OTLP traces, as a loopback collector gets them and OpenTelemetry's own classes decode them."""

import contextlib
import queue
import threading
import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.command import failure_of, tenon
from support.loopback import ClosedPort, LoopbackServer
from support.metrics import wait_for
from support.server import TIMEOUT, serve

TRACE, PARENT = "0123456789abcdef" * 2, "fedcba9876543210"
DIRECT = {"no_proxy": "127.0.0.1"}
QUICK = DIRECT | {"OTEL_BSP_SCHEDULE_DELAY": "10"}
DROPPED = "tenon:dropped_spans_total"


def attributes_of(message):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in message.attributes}


class Collector(LoopbackServer):
    """Answers with `statuses` first, and then accepts `spans`."""

    def __init__(self, *statuses):
        self.spans = queue.SimpleQueue()
        self._statuses = list(statuses)
        super().__init__(self._receive)

    def _receive(self, request):
        if self._statuses:
            request.reply(self._statuses.pop(0))
            return
        (batch,) = ExportTraceServiceRequest.FromString(request.body).resource_spans
        self.resource = attributes_of(batch.resource)
        for span in batch.scope_spans[0].spans:
            self.spans.put(span)
        request.reply(200)

    def next_span(self):
        return self.spans.get(timeout=TIMEOUT)

    def labels(self):
        return [attributes_of(self.next_span())["gen_ai.request.id"] for _ in range(self.spans.qsize())]


def ask(server, label="id", parent=None, **fields):
    headers = {"X-Request-Id": label} | ({"traceparent": parent} if parent else {})
    response = server.http.post("/v1/completions", json={"prompt": [5]} | fields, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.fixture(scope="module")
def traced(model):
    env = QUICK | {
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_RESOURCE_ATTRIBUTES": "team=a%2Cb, zone = west",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20sesame",
    }
    flags = ["--served-model-name", "bigram", "--threads", 1, "--otlp-traces-endpoint"]
    with Collector() as collector, serve(model.folder, *flags, collector.url, env=env) as server:
        yield server, collector
    assert "sesame" not in server.log


def test_span_describes_the_request_under_its_parent(traced):
    server, collector = traced
    began = time.time_ns()
    fields = {"prompt": "confidential", "n": 2, "max_tokens": 6, "temperature": 0.7, "top_p": 0.9}
    usage = ask(server, "order-1", f"00-{TRACE}-{PARENT}-01", ignore_eos=True, **fields)["usage"]
    span = collector.next_span()

    assert (span.name, span.kind, span.status.code) == ("llm_request", span.SPAN_KIND_SERVER, 0)
    assert (span.trace_id.hex(), span.parent_span_id.hex(), len(span.span_id)) == (TRACE, PARENT, 8)
    assert began < span.start_time_unix_nano < span.end_time_unix_nano < time.time_ns()
    found = attributes_of(span)
    names = [name for name in found if name.startswith("gen_ai.latency.")]
    latency = {name.rsplit(".")[-1]: found.pop(name) for name in names}
    assert found == {
        "gen_ai.request.id": "order-1",
        "gen_ai.response.model": "bigram",
        **{f"gen_ai.request.{name}": fields[name] for name in ["n", "max_tokens", "temperature", "top_p"]},
        "gen_ai.usage.num_sequences": 2,
        "gen_ai.usage.prompt_tokens": usage["prompt_tokens"],
        "gen_ai.usage.completion_tokens": usage["completion_tokens"],
        "tenon.cached_tokens": 0,
        "tenon.finish_reason": "length",
    }
    assert latency["e2e"] == pytest.approx((span.end_time_unix_nano - span.start_time_unix_nano) / 1e9)
    assert 0 < latency["time_in_queue"] < latency["time_to_first_token"] < latency["e2e"]
    phases = latency["time_in_model_prefill"] + latency["time_in_model_decode"]
    assert phases == pytest.approx(latency["time_in_model_inference"])

    sent = collector.requests[-1]
    assert (sent.path, sent.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
    assert sent.headers["Authorization"] == "Bearer sesame" and b"confidential" not in sent.body
    assert {"service.name": "shop", "team": "a,b", "zone": "west"}.items() <= collector.resource.items()


def test_missing_or_malformed_parent_begins_a_new_trace(traced):
    server, collector = traced
    parents = [
        None,
        "nonsense",
        f"00-{TRACE.upper()}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"00-{TRACE}-{PARENT}-01-more",
        f"00-{TRACE}-{PARENT}-0",
        f"ff-{TRACE}-{PARENT}-01",
    ]
    for parent in parents:
        ask(server, parent=parent)
    spans = [collector.next_span() for _ in parents]
    assert all(len(span.trace_id) == 16 and not span.parent_span_id for span in spans)
    assert len({span.trace_id.hex() for span in spans} - {TRACE}) == len(parents)


def test_callers_decision_to_sample_holds(traced):
    server, collector = traced
    ask(server, "unsampled", f"00-{TRACE}-{PARENT}-00")
    ask(server, "sampled", f"01-{TRACE}-{PARENT}-03-later-version")
    span = collector.next_span()
    assert (attributes_of(span)["gen_ai.request.id"], span.trace_id.hex()) == ("sampled", TRACE)


def test_ratio_sampler_goes_by_the_trace_id_and_shutdown_flushes(endless_model):
    env = DIRECT | {
        "OTEL_TRACES_SAMPLER": "traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.5",
        "OTEL_BSP_SCHEDULE_DELAY": "3600000",
    }
    with Collector() as collector:
        with serve(*endless_model, "--otlp-traces-endpoint", f"{collector.url}/own", env=env) as server:
            for digit in "17f8":
                ask(server, digit, f"00-{digit * 32}-{PARENT}-00")
        assert collector.labels() == ["1", "7"]
        assert [request.path for request in collector.requests] == ["/own"]


def test_busy_collector_gets_the_span_of_an_abandoned_request_later(endless_model):
    with (
        Collector(503, 429) as collector,
        serve(*endless_model, "--otlp-traces-endpoint", collector.url, env=QUICK) as server,
    ):
        with server.request(prompt=[5], max_tokens=100_000):
            server.wait_for_load(running=1)
        assert attributes_of(collector.next_span())["tenon.finish_reason"] == "abort"
    assert server.log.count("not reaching the collector") == 1 and "collector again" in server.log


def test_absent_collector_costs_only_the_spans(endless_model):
    with ClosedPort() as port, serve(*endless_model, "--otlp-traces-endpoint", port.url, env=QUICK) as server:
        for _ in range(3):
            ask(server)
        assert wait_for(server, DROPPED, 3)[DROPPED] == 3
    assert server.log.count("not reaching the collector") == 1


def test_silent_collector_holds_up_neither_requests_nor_shutdown(endless_model):
    entered, released = threading.Event(), threading.Event()

    def hang(_):
        entered.set()
        released.wait()

    env = QUICK | {"OTEL_BSP_MAX_QUEUE_SIZE": "4", "OTEL_BSP_EXPORT_TIMEOUT": "3600000"}
    with LoopbackServer(hang) as collector, contextlib.ExitStack() as stack:
        stack.callback(released.set)
        with serve(*endless_model, "--otlp-traces-endpoint", collector.url, env=env) as server:
            ask(server)
            assert entered.wait(TIMEOUT)
            for _ in range(10):
                ask(server)
            assert wait_for(server, DROPPED, 6)[DROPPED] == 6
    assert "no answer before shutdown" in server.log


@pytest.mark.parametrize(
    "endpoint, env, words",
    [
        ("grpc://127.0.0.1:4317", {}, "http://HOST:4318/v1/traces"),
        ("127.0.0.1:4317", {}, "http://HOST:4318/v1/traces"),
        (None, {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, "http/protobuf"),
        (None, {"OTEL_TRACES_SAMPLER": "xray"}, "OTEL_TRACES_SAMPLER"),
        (None, {"OTEL_BSP_SCHEDULE_DELAY": "soon"}, "OTEL_BSP_SCHEDULE_DELAY"),
        (None, {"OTEL_EXPORTER_OTLP_HEADERS": "a=sesame%0Ab"}, "line breaks"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_start_up(endless_model, monkeypatch, endpoint, env, words):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with ClosedPort() as port:
        result = tenon("serve", *endless_model, "--port", 0, "--otlp-traces-endpoint", endpoint or port.url)
    assert words in failure_of(result, status=2) and "sesame" not in result.stderr

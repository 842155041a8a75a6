"""Media by http(s). Every URL here leads to a loopback server that the test has started."""

import contextlib
import signal
import ssl
import subprocess
import threading
from urllib.parse import unquote
from urllib.request import urlopen

import pytest
from support.dummy_media import (
    CHAT,
    IDLE,
    chat,
    check_idle,
    distinct_answers,
    refusal,
    scores,
    serve_dummy,
    url_part,
)
from support.loopback import ClosedPort, LoopbackServer
from support.pictures import data_url, picture
from support.server import TIMEOUT

DIRECT = {"no_proxy": "*", "NO_PROXY": "*"}
LISTED = ["--allowed-media-domains", "127.0.0.1"]
LIMIT = 300_000


def inline(seed):
    return url_part(data_url(picture(seed, 20, 20)))


def png(seed):
    with urlopen(inline(seed)["image_url"]["url"]) as data:
        return data.read()


class Site(LoopbackServer):
    """Serves /KIND/NUMBER."""

    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(self.serve, tls)
        self.pair = threading.Barrier(2, timeout=TIMEOUT)
        self.holding = threading.Semaphore(0)
        self.dropped = threading.Semaphore(0)

    def part(self, path):
        return url_part(self.url + path)

    def serve(self, request):
        _, kind, number = request.route.split("/")
        number = int(number)
        if kind == "pair":
            self.pair.wait()
        if kind in ("png", "pair"):
            request.reply(200, png(number) + bytes(int(request.query or 0)), Content_Type="text/html")
        elif kind == "chunks":
            request.begin(200, Transfer_Encoding="chunked")
            for chunk in [png(number), bytes(int(request.query)), b""]:
                request.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        elif kind == "hops":
            request.reply(302, b"moved", Location=f"/hops/{number - 1}" if number > 1 else "/png/0")
        elif kind == "wordy":
            with contextlib.suppress(OSError):
                request.reply(302, bytes(number), Location="/png/0")
        elif kind == "status":
            request.reply(number, b"private words", Location=unquote(request.query))
        else:
            request.begin(200, Content_Length=number)
            request.close_connection = True
            if kind == "stall":
                self.holding.release()
                with contextlib.suppress(OSError):
                    request.rfile.read(1)
                self.dropped.release()


@pytest.fixture
def site():
    with Site() as running:
        yield running


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    flags = [*LISTED, "--max-media-bytes", LIMIT, "--limit-mm-per-prompt", "image=3"]
    flags += ["--media-fetch-timeout", TIMEOUT, "--host-pool-bytes", 8 << 20]
    with serve_dummy("llava", tmp_path_factory.mktemp("llava"), *flags, env=DIRECT) as server:
        yield server


@pytest.fixture
def llava(running):
    yield running
    check_idle(running)


@pytest.mark.parametrize("path", ["/png/0", "/png/0?250000", "/chunks/0?250000", "/hops/5"])
def test_fetched_image_is_the_inline_one(llava, site, path):
    assert scores(llava, site.part(path), "hello") == scores(llava, inline(0), "hello")


def test_items_are_fetched_together_once_and_keep_their_order(llava, site):
    parts = [site.part("/pair/1"), inline(2), site.part("/pair/3")]
    assert scores(llava, *parts) == scores(llava, inline(1), inline(2), inline(3))
    assert len(site.requests) == 2
    assert llava.post("/tokenize", **chat(*parts)) == llava.post("/tokenize", **chat(*[inline(0)] * 3))


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/status/404", "answered with the status 404"),
        ("/hops/6", "redirects more than 5 times"),
        ("/status/302?file:///dev/null", "only http and https"),
        ("/status/302?ftp://127.0.0.1:{port}/", "only http and https"),
        ("/status/307?http://localhost:{port}/png/0", "after a redirect, the host localhost is not among"),
        (f"/png/0?{LIMIT}", "--max-media-bytes"),
        (f"/chunks/0?{LIMIT}", "--max-media-bytes"),
        ("/cut/1000", "fetching from 127.0.0.1 failed"),
    ],
)
def test_failure_names_its_part_and_no_secret(llava, site, path, reason):
    url = site.url.replace("//", "//me:secret@") + path.format(port=site.server_port) + "#secret"
    message = refusal(llava, site.part("/stall/9"), url_part(url))
    assert "content[1]" in message and reason in message
    assert "secret" not in message + llava.log and "private words" not in message


def test_redirect_with_a_huge_body_is_not_read_to_its_end(llava, site):
    assert "the status 302" in refusal(llava, site.part("/wordy/3000000"))


def test_closed_port(llava):
    with ClosedPort() as closed:
        assert "fetching from 127.0.0.1 failed" in refusal(llava, url_part(closed.url))


def test_nothing_is_fetched_for_a_request_with_a_bad_part(llava, site):
    good = site.part("/png/0")
    for parts, fields, reason in [
        ([good] * 4, {}, "the limit is 3"),
        ([good, {"type": "file"}], {}, "has the type file"),
        ([good, url_part(site.url, "audio_url")], {}, "takes only text and image"),
        ([good, url_part(f"http://localhost:{site.server_port}/png/0")], {}, "--allowed-media-domains"),
        ([good, url_part(f"http://127.0.0.1@localhost:{site.server_port}/png/0")], {}, "localhost is not"),
        ([good, url_part(site.url + "/png/0\r\nHeader: 1")], {}, "not valid"),
        ([good], {"mm_processor_kwargs": {"unheard_of": 1}}, "unheard_of"),
    ]:
        assert reason in refusal(llava, *parts, **fields)
    assert site.requests == []


def test_slow_fetches_hold_up_nobody_and_end_when_their_clients_leave(llava, site):
    count = 8  # more than the server has workers
    with contextlib.ExitStack() as clients:
        for _ in range(count):
            clients.enter_context(llava.request(CHAT, **chat(site.part("/stall/9"))))
            assert site.holding.acquire(timeout=TIMEOUT)
        assert llava.get("/load")["host_pool_used"] > 0
        assert scores(llava, site.part("/png/0")) == scores(llava, inline(0))
    assert all(site.dropped.acquire(timeout=TIMEOUT / 2) for _ in range(count))


def test_256_requests_whose_files_together_exceed_the_pool_all_finish(llava, site):
    turns = [[site.part(f"/png/{seed}?100000"), site.part("/chunks/0?100000")] for seed in range(256)]
    assert distinct_answers(llava, turns) == 256
    assert len(site.requests) == 512


def test_limits_on_time_and_memory(tmp_path, site):
    flags = [*LISTED, "--media-fetch-timeout", 1, "--host-pool-bytes", 1 << 20]
    with serve_dummy("llava", tmp_path, *flags, env=DIRECT) as server:
        assert "within 1 s (--media-fetch-timeout)" in refusal(server, site.part("/stall/9"))
        assert "--host-pool-bytes" in refusal(server, site.part("/png/0?400000"))


def test_stopping_answers_a_request_that_is_fetching(tmp_path, site):
    with (
        serve_dummy("llava", tmp_path, *LISTED, "--shutdown-timeout", 0, env=DIRECT) as server,
        server.request(CHAT, **chat(site.part("/stall/9"))) as client,
    ):
        assert site.holding.acquire(timeout=TIMEOUT)
        assert server.stop(signal.SIGTERM) == 0
        assert client.getresponse().status == 503


def test_loopback_is_refused_by_default_however_it_is_spelled_and_with_a_proxy(tmp_path, site):
    proxied = {"http_proxy": site.url, "ALL_PROXY": site.url, "no_proxy": "", "NO_PROXY": ""}
    with serve_dummy("llava", tmp_path, env=proxied) as server:
        for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]:
            message = refusal(server, url_part(f"http://{host}:{site.server_port}/png/0"))
            assert "is loopback" in message and "--allowed-media-domains" in message
        server.wait_for_load(**IDLE)
    assert site.requests == []


def test_listed_host_is_reached_through_the_proxy(tmp_path, site):
    proxied = {"http_proxy": site.url, "no_proxy": "", "NO_PROXY": ""}
    with ClosedPort() as closed, serve_dummy("llava", tmp_path, *LISTED, env=proxied) as server:
        assert scores(server, url_part(closed.url + "/png/0")) == scores(server, inline(0))


def test_https_needs_a_trusted_certificate(llava, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    trusting = DIRECT | {"SSL_CERT_FILE": str(certificate)}
    with Site(tls) as site, serve_dummy("llava", tmp_path / "model", *LISTED, env=trusting) as server:
        assert scores(server, site.part("/png/0")) == scores(server, inline(0))
        assert "certificate" in refusal(llava, site.part("/png/0"))

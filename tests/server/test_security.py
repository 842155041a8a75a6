"""API keys, CORS, TLS, and where the server listens."""

import contextlib
import json
import os
import re
import signal
import socket
import ssl
import subprocess

import httpx
import pytest
from support.command import failure_of, tenon
from support.server import TIMEOUT, serve
from support.wire import connect, head, read_reply, read_to_end

PATH = "/v1/completions"
HELLO = {"prompt": "hello", "temperature": 0}
ANSWER = " world the model token"
KEYS = ["first-secret", "second-secret"]
SITE = "https://app.example"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def preflight(server, origin=SITE, method="POST", headers="authorization, content-type"):
    asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    return server.http.options(PATH, headers={"Origin": origin} | asked)


def cors_of(response):
    return {
        name.removeprefix("access-control-"): value
        for name, value in response.headers.items()
        if name.startswith("access-control-allow") or name == "vary"
    }


@pytest.fixture(scope="module")
def guarded(model):
    flags = ["--api-key", *KEYS, "--root-path", "/llm/", "--threads", 1, "--uvicorn-log-level", "debug"]
    flags += ["--allowed-origins", json.dumps([SITE]), "--allowed-methods", '["GET", "POST"]']
    flags += ["--allowed-headers", '["Authorization"]', "--allow-credentials"]
    with serve(model.folder, *flags) as running:
        yield running
    assert "secret" not in running.log


def test_openai_client_gets_in_with_either_key_and_no_other(guarded):
    import openai

    for key in KEYS:
        client = guarded.openai().with_options(api_key=key)
        assert client.completions.create(model="", **HELLO).choices[0].text == ANSWER
    with pytest.raises(openai.AuthenticationError):
        guarded.openai().models.list()


@pytest.mark.parametrize(
    "value",
    ["", "Bearer", "first-secret", "Basic first-secret", "Bearer first-secre", "Bearer first-secret2"],
)
def test_what_is_not_a_key_gets_401(guarded, value):
    response = guarded.http.post(PATH + "?key=first-secret", json=HELLO, headers={"Authorization": value})
    assert (response.status_code, response.json()["error"]["code"]) == (401, 401)
    assert response.headers["www-authenticate"] == "Bearer"


def test_key_guards_all_but_the_probes_and_the_page(guarded):
    closed = ["/v1/models", "/tokenize", "/load", "/version", "/plan", "/openapi.json", "/nowhere"]
    closed += ["/health/../load", "//v1/models", "/health/"]
    for prefix in ("", "/llm"):
        for path in ["/health", "/ping", "/metrics", "/"]:
            assert guarded.http.get(prefix + path).status_code == 200, path
        for path in closed:
            with connect(guarded) as connection:
                connection.sendall(f"GET {prefix}{path} HTTP/1.1\r\n\r\n".encode())
                assert read_reply(connection)[0] == 401, path
    assert guarded.http.options(PATH).status_code == 401
    assert [guarded.http.post("/ping", content=body).status_code for body in (b"", b"x")] == [200, 401]
    assert guarded.http.get("/load", headers={"Authorization": "bearer first-secret"}).status_code == 200


@pytest.mark.parametrize("length", [1000, 2**40])
def test_key_is_checked_before_the_body_comes(guarded, length):
    with connect(guarded) as connection:
        connection.sendall(head("Expect: 100-continue", length=length))
        assert read_to_end(connection).startswith(b"HTTP/1.1 401")


def test_body_of_a_refused_request_is_never_taken_for_a_request(guarded):
    body = b"GET /health HTTP/1.1\r\n\r\n"
    with connect(guarded) as connection:
        connection.sendall(head(length=len(body)) + body)
        assert read_to_end(connection).count(b"HTTP/1.1 ") == 1


def test_root_path_may_be_left_on_or_taken_off(guarded):
    for path, status in [("/llm/v1/models", 200), ("/v1/models", 200), ("/llmx/v1/models", 404)]:
        assert guarded.http.get(path, headers=bearer(KEYS[0])).status_code == status
    assert guarded.http.get("/llm").headers["location"] == "/llm/"


def test_no_other_site_may_call_by_default(server):
    assert preflight(server).status_code == 400
    assert "allow-origin" not in cors_of(server.http.get("/version", headers={"Origin": SITE}))


def test_an_empty_key_in_the_environment_is_refused(endless_model):
    result = tenon("serve", *endless_model, "--port", 0, env=os.environ | {"VLLM_API_KEY": ""})
    assert "VLLM_API_KEY" in failure_of(result, 2)


def status_of_plain_post(server, **headers):
    body = json.dumps({"prompt": [5], "max_tokens": 1})
    return server.http.post(PATH, content=body, headers={"Content-Type": "text/plain"} | headers).status_code


def test_a_foreign_page_cannot_make_the_server_work(server):
    for origin in (SITE, "null", f"http://127.0.0.1:{server.port + 1}"):
        assert status_of_plain_post(server, Origin=origin) == 403
    assert status_of_plain_post(server, Origin=server.url) == status_of_plain_post(server) == 200


def test_a_name_that_was_pointed_at_loopback_is_refused(server):
    for name in ("app.example", "127.0.0.1.app.example", "localhost.app.example"):
        host = f"{name}:{server.port}"
        assert status_of_plain_post(server, Host=host, Origin=f"http://{host}") == 403
        assert "--allowed-hosts" in server.http.get("/v1/models", headers={"Host": host}).text
    for host in ("localhost", "LocalHost:80", "[::1]:8000", "127.0.0.1"):
        assert status_of_plain_post(server, Host=host) == 200


def test_a_proxy_can_be_named(endless_model):
    flags = ["--allowed-hosts", '["llm.example"]', "--allowed-origins", json.dumps([SITE])]
    with serve(*endless_model, *flags) as server:
        for origin in ("https://llm.example", SITE):
            assert status_of_plain_post(server, Host="llm.example", Origin=origin) == 200
        assert status_of_plain_post(server, Host="other.example") == 403


def test_a_wildcard_lets_any_site_call(endless_model):
    with serve(*endless_model, "--allowed-origins", '["*"]') as server:
        response = preflight(server)
        assert (response.status_code, response.headers["access-control-max-age"]) == (200, "600")
        assert cors_of(response) == {
            "allow-origin": "*",
            "allow-methods": "DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT",
            "allow-headers": "authorization, content-type",
        }
        assert cors_of(server.http.get("/version", headers={"Origin": SITE})) == {"allow-origin": "*"}
        assert cors_of(server.http.get("/version")) == {}


def test_preflight_needs_no_key_and_names_what_is_not_allowed(guarded):
    assert cors_of(preflight(guarded)) == {
        "vary": "Origin",
        "allow-origin": SITE,
        "allow-credentials": "true",
        "allow-methods": "GET, POST",
        "allow-headers": "Accept, Accept-Language, Authorization, Content-Language, Content-Type",
    }
    for change, text in [
        ({}, "OK"),
        ({"origin": SITE + ".other.example"}, "Disallowed CORS origin"),
        ({"method": "PUT", "headers": "authorization,x-other"}, "Disallowed CORS method, headers"),
    ]:
        response = preflight(guarded, **change)
        assert (response.status_code, response.text) == (400 if change else 200, text)
    assert "allow-origin" not in cors_of(preflight(guarded, origin="null"))


@pytest.mark.parametrize(
    ("body", "key", "status"),
    [(HELLO, KEYS[0], 200), (HELLO | {"stream": True}, KEYS[0], 200), ({}, KEYS[0], 400), (HELLO, "no", 401)],
)
def test_replies_streams_and_errors_tell_only_listed_sites_that_they_may_read(guarded, body, key, status):
    listed = guarded.http.post(PATH, json=body, headers=bearer(key) | {"Origin": SITE})
    assert listed.status_code == status
    assert cors_of(listed) == {"vary": "Origin", "allow-origin": SITE, "allow-credentials": "true"}
    other = guarded.http.post(PATH, json=body, headers=bearer(key) | {"Origin": "https://other.example"})
    assert other.status_code == status and "allow-origin" not in cors_of(other)


def test_with_credentials_a_wildcard_becomes_the_origin(endless_model):
    with serve(*endless_model, "--allowed-origins", '["*"]', "--allow-credentials") as server:
        for response in (preflight(server), server.http.get("/version", headers={"Origin": SITE})):
            assert cors_of(response)["allow-origin"] == SITE


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A root that signs a client and an intermediate, which signs the server; and a stranger."""
    folder = tmp_path_factory.mktemp("pki")

    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    for name, issuer, extension in [
        ("root", None, "keyUsage=keyCertSign"),
        ("middle", "root", "keyUsage=keyCertSign"),
        ("server", "middle", "subjectAltName=IP:127.0.0.1"),
        ("client", "root", "extendedKeyUsage=clientAuth"),
        ("stranger", None, "extendedKeyUsage=clientAuth"),
    ]:
        signer = f"-CA {issuer}.pem -CAkey {issuer}.key" if issuer else ""
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        openssl(f"req -x509 {key} -subj /CN={name} -addext {extension} {signer} -out {name}.pem")
    openssl("pkey -in server.key -aes128 -passout pass:word -out locked.key")
    chain = (folder / "server.pem").read_text() + (folder / "middle.pem").read_text()
    (folder / "chain.pem").write_text(chain)
    (folder / "all.pem").write_text(chain + (folder / "server.key").read_text())
    return folder


def trusting(pki, identity=None):
    context = ssl.create_default_context(cafile=pki / "root.pem")
    if identity:
        context.load_cert_chain(pki / f"{identity}.pem", pki / f"{identity}.key")
    return context


def connect_securely(server, context, **options):
    return context.wrap_socket(connect(server), server_hostname="127.0.0.1", **options)


@pytest.fixture(scope="module")
def secure(model, pki):
    flags = ["--ssl-certfile", pki / "chain.pem", "--ssl-keyfile", pki / "server.key", "--threads", 1]
    with serve(model.folder, *flags) as running:
        yield running


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_client_that_trusts_only_the_root_gets_streams_and_large_replies(secure, pki, version):
    import openai

    context = trusting(pki)
    context.maximum_version = version
    with httpx.Client(base_url=secure.url, verify=context, trust_env=False, timeout=TIMEOUT) as http:
        client = openai.OpenAI(base_url=f"{secure.url}/v1", api_key="unused", http_client=http)
        chunks = client.completions.create(model="", stream=True, **HELLO)
        assert "".join(chunk.choices[0].text for chunk in chunks) == ANSWER
        text = "hello é😀 " * 40_000
        tokens = http.post("/tokenize", json={"prompt": text, "add_special_tokens": False}).json()["tokens"]
        assert http.post("/detokenize", json={"tokens": tokens}).json()["prompt"] == text


def test_pipelined_requests_in_one_record_are_all_answered(secure, pki):
    with connect_securely(secure, trusting(pki), suppress_ragged_eofs=False) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n" * 500 + b"GET /health HTTP/1.0\r\n\r\n")
        assert read_to_end(connection).count(b"HTTP/1.1 200") == 501


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_tls_and_plain_http_are_refused(secure, pki):
    context = trusting(pki)
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        connect_securely(secure, context)
    with pytest.raises(httpx.TransportError):
        secure.http.get(secure.url.replace("https", "http") + "/health")
    assert secure.http.get("/health").status_code == 200


@pytest.mark.parametrize(("demand", "admitted"), [(1, {None, "client"}), (2, {"client"})])
def test_client_certificates(endless_model, pki, demand, admitted):
    def gets_in(identity):
        with contextlib.suppress(OSError), connect_securely(server, trusting(pki, identity)) as connection:
            connection.sendall(b"GET /version HTTP/1.1\r\n\r\n")
            return read_reply(connection)[0] == 200

    flags = ["--ssl-certfile", pki / "all.pem", "--ssl-ca-certs", pki / "root.pem", "--ssl-cert-reqs", demand]
    with serve(*endless_model, *flags) as server:
        assert set(filter(gets_in, [None, "client", "stranger"])) == admitted


def test_unfinished_handshake_is_closed(endless_model, pki):
    with (
        serve(*endless_model, "--ssl-certfile", pki / "all.pem", "--idle-timeout", 1) as server,
        connect(server) as connection,
    ):
        connection.sendall(b"\x16\x03\x01\x02\x00\x01")
        assert read_to_end(connection) == b""


def test_tls_connections_take_no_more_than_they_are_charged(endless_model, pki):
    count, charge = 300, 56 << 10
    context = trusting(pki)
    with (
        serve(*endless_model, "--ssl-certfile", pki / "all.pem") as server,
        contextlib.ExitStack() as clients,
    ):
        server.get("/version")
        before = server.peak_bytes()
        for _ in range(count):
            connection = clients.enter_context(connect_securely(server, context))
            connection.sendall(b"GET /version HTTP/1.1\r\n\r\n")
            assert read_reply(connection)[0] == 200
            # Most of the largest record, which OpenSSL has to keep.
            socket.socket.sendall(connection, b"\x17\x03\x03\x40\x00" + bytes(16_000))
        server.get("/version")
        growth = server.peak_bytes() - before
    print(f"{growth // count} bytes for each connection")
    assert count * 16_000 < growth <= count * charge


def test_the_plan_counts_the_tls_of_the_first_connections(server, secure):
    assert secure.get("/plan")["host_bytes"] - server.get("/plan")["host_bytes"] >= 1024 * (48 << 10)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--ssl-keyfile server.key", "--ssl-certfile"),
        ("--ssl-certfile missing.pem", "--ssl-certfile.*missing.pem"),
        ("--ssl-certfile server.key", "--ssl-certfile.*certificate"),
        ("--ssl-certfile chain.pem", "unless --ssl-keyfile"),
        ("--ssl-certfile chain.pem --ssl-keyfile client.key", "--ssl-keyfile.*mismatch"),
        ("--ssl-certfile chain.pem --ssl-keyfile locked.key", "--ssl-keyfile.*password"),
        ("--ssl-certfile all.pem --ssl-cert-reqs 2", "--ssl-ca-certs"),
        ("--ssl-certfile all.pem --ssl-ca-certs root.key", "--ssl-ca-certs"),
    ],
)
def test_bad_tls_files_are_reported_before_the_model_is_looked_for(pki, flags, problem):
    result = tenon("serve", pki / "no-model", "--port", 0, *flags.split(), cwd=pki)
    assert re.search(problem, failure_of(result, 2))


def test_unix_socket_is_taken_over_only_when_stale_and_removed_at_exit(endless_model, tmp_path):
    path = tmp_path / "s"
    with serve(*endless_model, "--uds", path) as killed:
        assert "in use" in failure_of(tenon("serve", *endless_model, "--uds", path), 2)
        assert killed.complete([5])["usage"]["completion_tokens"] == 16
        killed.stop(signal.SIGKILL)
    assert path.is_socket()
    with serve(*endless_model, "--uds", path) as server:
        assert len(server.stream(PATH, prompt=[5])) == 16
    assert not path.exists()

    path.write_text("precious")
    for bad in (path, tmp_path / "no" / "folder", tmp_path / ("long" * 30)):
        assert "--uds" in failure_of(tenon("serve", *endless_model, "--uds", bad), 2)
    assert path.read_text() == "precious"

"""Hugging Face's variables: folders, tokens, proxies, certificates and time-outs."""

import pytest
from support.command import failure_of, output_of
from support.hub import MockHub, hang, status
from support.loopback import ClosedPort, LoopbackServer, self_signed

FOLDERS = [
    ("HF_HUB_CACHE", "~/a", "a"),
    ("HUGGINGFACE_HUB_CACHE", "b", "b"),
    ("HF_HOME", "$HOME/c", "c/hub"),
    ("XDG_CACHE_HOME", "${HOME}/d", "d/huggingface/hub"),
]


@pytest.mark.parametrize("first", range(len(FOLDERS)))
def test_each_cache_variable_wins_over_the_later_ones(user, first):
    folder = user.download(**{name: value for name, value, _ in FOLDERS[first:]})
    assert folder.parents[2] == user.home / FOLDERS[first][2]


def test_download_dir_wins_over_them_all(user):
    assert user.download("--download_dir", "mine", HF_HUB_CACHE="a").parents[2] == user.home / "mine"


@pytest.mark.parametrize("source", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "file"])
def test_the_token_reaches_the_hub_and_no_other_host(user, hub, source):
    user.publish(access="private")
    assert "set HF_TOKEN" in failure_of(user.run())
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_text(f"{hub.TOKEN}\n" if source == "file" else "stale")
    (user.home / "secret").write_text(f" {hub.TOKEN}\r\n")
    variables = {"file": {}, "HF_TOKEN_PATH": {source: "~/secret"}}.get(source, {source: hub.TOKEN})

    assert user.has_model(user.download(**variables))
    assert [request.headers["Authorization"] for request in hub.cdn.requests] == [None]


def test_the_flags_token_wins_and_is_not_logged(user, hub):
    user.publish(access="private")
    refused = user.run("--hf-token", "stale", HF_TOKEN=hub.TOKEN)
    assert refused.returncode != 0 and "stale" not in refused.stderr
    assert user.has_model(user.download("--hf-token", hub.TOKEN, HF_TOKEN="stale"))


def test_ignore_patterns_are_kept_to(user):
    assert "--ignore-patterns *.safetensors rules out" in failure_of(
        user.run("--ignore-patterns", "*.safetensors"), 2
    )
    assert not list(user.cache.rglob("*.safetensors"))
    assert user.has_model(user.download("--ignore-patterns", "original/**/*", "*.bin"))


def test_the_token_does_not_follow_a_listing_to_another_host(user, hub):
    with LoopbackServer(lambda request: request.reply(200, b"[]")) as other:
        link = f'<{other.url}/more>; rel="next"'
        hub.faults["tree"].append(lambda request, body: request.reply(200, body, Link=link))
        assert user.has_model(user.download(HF_TOKEN=hub.TOKEN))
        assert [request.headers["Authorization"] for request in other.requests] == [None]


def test_the_token_can_be_withheld(user, hub):
    user.download(HF_TOKEN=hub.TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN=1)
    assert {request.headers["Authorization"] for request in hub.requests} == {None}


@pytest.mark.parametrize("access", ["gated", "gated-files"])
def test_a_gated_model(user, hub, access):
    user.publish(access=access)
    message = failure_of(user.run())
    assert f"acme/tiny is gated: ask for access at {hub.url}/acme/tiny" in message and "HF_TOKEN" in message
    message = failure_of(user.run(HF_TOKEN="hf_stranger"))
    assert "is gated" in message and "hf_stranger" not in message
    assert user.has_model(user.download(HF_TOKEN=hub.TOKEN))


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used_unless_no_proxy_says_not(user, variable):
    with LoopbackServer(lambda request: request.reply(418)) as proxy:
        assert "HTTP 418" in failure_of(user.run(**{variable: proxy.url}))
        assert proxy.requests[0].path.startswith(user.hub.url)
        assert user.has_model(user.download(NO_PROXY="127.0.0.1", **{variable: proxy.url}))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory)


@pytest.fixture
def secure_hub(user, certificate):
    with MockHub(tls=certificate[1]) as user.hub:
        user.publish()
        yield user.hub


@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"]
)
def test_a_private_certificate_must_be_named(user, secure_hub, certificate, variable):
    assert "SSL_CERT_FILE" in failure_of(user.run())
    assert not secure_hub.requests
    path = certificate[0].parent if variable == "SSL_CERT_DIR" else certificate[0]
    assert user.has_model(user.download(**{variable: path}))


def test_https_is_tunnelled_through_its_proxy(user, secure_hub, certificate):
    user.download(SSL_CERT_FILE=certificate[0])
    with LoopbackServer(lambda request: request.reply(403)) as proxy:
        output_of(user.run(HTTPS_PROXY=proxy.url, SSL_CERT_FILE=certificate[0]))
        assert [(r.method, f"https://{r.path}") for r in proxy.requests] == [("CONNECT", secure_hub.url)]


def test_https_is_never_redirected_to_http(user, secure_hub, certificate):
    with LoopbackServer(lambda request: request.reply(404)) as plain:
        secure_hub.faults["revision"].append(status(302, Location=plain.url))
        failure_of(user.run(SSL_CERT_FILE=certificate[0]))
        assert not plain.requests


@pytest.mark.parametrize("seconds", ["1500000000", "4294967.297", "1e300", "0", ""])
def test_extreme_timeouts_do_not_overflow(user, seconds):
    assert user.has_model(user.download(HF_HUB_ETAG_TIMEOUT=seconds, HF_HUB_DOWNLOAD_TIMEOUT=seconds))


def test_a_silent_hub_is_asked_again_after_the_timeout(user, hub):
    hub.faults["revision"].append(hang())
    assert user.has_model(user.download(HF_HUB_ETAG_TIMEOUT=1))


def test_variables_that_make_no_sense(user):
    assert "HF_HUB_ETAG_TIMEOUT" in failure_of(user.run(HF_HUB_ETAG_TIMEOUT="soon"), status=2)
    with ClosedPort() as closed:
        assert "HF_ENDPOINT" in failure_of(user.run(HF_ENDPOINT=f"127.0.0.1:{closed.port}"), status=2)
    assert user.has_model(user.download(HF_ENDPOINT=user.hub.url + "/"))

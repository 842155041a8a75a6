"""Drives headless Chromium through chromedriver's WebDriver API. It can reach nothing but 127.0.0.1."""

import base64
import contextlib
import re
import shutil
import subprocess
import time

import httpx
import pytest

from support.server import TIMEOUT

ARGUMENTS = [
    "--headless",
    "--no-sandbox",  # It cannot start as root or in most containers, and only Tenon's page is opened.
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--window-size=1280,800",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-breakpad",
    "--disable-sync",
    "--disable-features=MediaRouter,OptimizationHints,NetworkTimeServiceQuerying,AutofillServerCommunication",
]
ENTER = "\ue007"


class Browser:
    def __init__(self, http):
        self._http = http

    def _post(self, path, **body):
        response = self._http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()["value"]

    def _element(self, selector):
        (reference,) = self._post("element", using="css selector", value=selector).values()
        return f"element/{reference}"

    def open(self, url):
        self._post("url", url=url)

    def click(self, selector):
        self._post(f"{self._element(selector)}/click")

    def type(self, selector, text):
        """For a file input, `text` is a path."""
        self._post(f"{self._element(selector)}/value", text=str(text))

    def clear(self, selector):
        self._post(f"{self._element(selector)}/clear")

    def evaluate(self, expression, *arguments):
        return self._post("execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector):
        return self.evaluate("[...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def wait_for(self, selector, pattern=""):
        """The text of the last match of `selector`, once there is one that has `pattern` in it."""
        deadline = time.monotonic() + TIMEOUT
        while not ((texts := self.texts(selector)) and re.search(pattern, texts[-1])):
            assert time.monotonic() < deadline, f"waited for {pattern!r} in {selector}: {self.texts('body')}"
            time.sleep(0.05)
        return texts[-1]

    def take_console(self):
        """The errors and warnings since the last call."""
        return [entry["message"] for entry in self._post("se/log", type="browser")]

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._post("goog/cdp/execute", cmd="Emulation.setEmulatedMedia", params={"features": features})

    def screenshot(self):
        return base64.b64decode(self._http.get("screenshot").json()["value"])


@contextlib.contextmanager
def chromium():
    if not shutil.which("chromedriver"):
        pytest.skip("chromedriver is not installed; `make test-slow` installs it")
    with contextlib.ExitStack() as stack:
        driver = stack.enter_context(
            subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
        )
        stack.callback(driver.terminate)
        port = next(
            found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line))
        )
        http = stack.enter_context(httpx.Client(timeout=TIMEOUT, trust_env=False))
        wanted = {"goog:chromeOptions": {"args": ARGUMENTS}, "goog:loggingPrefs": {"browser": "WARNING"}}
        sessions = f"http://127.0.0.1:{port}/session"
        response = http.post(sessions, json={"capabilities": {"alwaysMatch": wanted}})
        assert response.status_code == 200, response.text
        http.base_url = session = f"{sessions}/{response.json()['value']['sessionId']}"
        stack.callback(http.delete, session)
        yield Browser(http)

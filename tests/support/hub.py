"""A Hugging Face hub on the loopback interface, which can be told to misbehave.

with MockHub() as hub:
    hub.publish("acme/tiny", {"config.json": b"{}"})
    subprocess.run([TENON, "download", "acme/tiny"], env=hub.environment(tmp_path))

As on the real hub, large files redirect to a second host, and a missing repository answers 401.
"""

import contextlib
import hashlib
import json
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, unquote

from support.loopback import Handler, LoopbackServer, without_proxies


def content_id(name, content):
    """What the hub calls the file: the SHA-256 of a large one, else the id of its git blob."""
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    # "public", "private", "gated" (listed with its hashes blanked out) or "gated-files" (listed in full).
    access: str = "public"


class MockHub:
    """`requests` and `cdn.requests` record what arrived at each host.

    `faults[KEY]` lists functions that answer the next requests, one each, in place of the hub. KEY is a
    file's name, "revision" or "tree"; a function takes the request's Handler and the true body.
    """

    TOKEN = "hf_mock_token"

    def __init__(self, tls=None):
        self.repositories = defaultdict(Repository)
        self.renamed = {}
        self.faults = defaultdict(list)
        self.page_size = 1000
        self.edit_entry = lambda entry: entry
        self._front = LoopbackServer(self._answer, tls=tls)
        self.cdn = LoopbackServer(self._answer_at_cdn, tls=tls)
        self.url = self._front.url
        self.requests = self._front.requests

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._front.close()
        self.cdn.close()

    def publish(self, name, files, ref="main", access="public"):
        """Commits `files`, names to bytes, and returns the commit."""
        commit = hashlib.sha1(repr([(n, content_id(n, c)) for n, c in files.items()]).encode()).hexdigest()
        repository = self.repositories[name]
        repository.commits[commit] = dict(files)
        repository.refs[ref] = commit
        repository.access = access
        return commit

    def environment(self, home, **variables):
        """An environment that knows only this hub, with `home` as the user's. None unsets a variable."""
        theirs = re.compile(r"HF_|HUGGING|TRANSFORMERS_|VLLM_|XDG_|SSL_CERT_|.*_CA_BUNDLE")
        clean = {name: value for name, value in without_proxies(os.environ).items() if not theirs.match(name)}
        clean |= {"HOME": home, "HF_ENDPOINT": self.url} | variables
        return {name: str(value) for name, value in clean.items() if value is not None}

    def downloads(self):
        """The names of the files that were asked for, in order."""
        found = (re.search(r"/resolve/[^/]+/(.*)", r.path) for r in self.requests if r.method == "GET")
        return [unquote(match[1]) for match in found if match]

    def _answer(self, request):
        path = request.route
        match = re.fullmatch(r"/api/models/(.+?)(?:/(revision|tree)/([^/]+))?()", path) or re.fullmatch(
            r"/(.+?)/(resolve)/([^/]+)/(.+)", path
        )
        if not match:
            return request.reply(404)
        name, kind, revision, file = match[1], match[2] or "revision", unquote(match[3] or "main"), match[4]
        if name in self.renamed:
            return request.reply(307, Location=request.path.replace(name, self.renamed[name], 1))

        repository = self.repositories.get(name)
        trusted = request.headers["Authorization"] == f"Bearer {self.TOKEN}"
        if repository is None or (repository.access == "private" and not trusted):
            return request.reply(404 if trusted else 401, X_Error_Code="RepoNotFound")
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return request.reply(404, X_Error_Code="RevisionNotFound")
        files = repository.commits[commit]
        if kind == "revision":
            return self._send(request, kind, json.dumps({"id": name, "sha": commit}).encode())
        if kind == "tree":
            return self._list(request, files, blank=repository.access == "gated" and not trusted)
        if repository.access != "public" and not trusted:
            return request.reply(403 if request.headers["Authorization"] else 401, X_Error_Code="GatedRepo")
        return self._resolve(request, name, commit, unquote(file))

    def _list(self, request, files, blank):
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "docs"}]
        for name, content in files.items():
            entry = {"type": "file", "oid": content_id(name, content), "size": len(content), "path": name}
            if is_large(name):
                lfs = {"oid": "*" * 64 if blank else entry["oid"], "size": len(content), "pointerSize": 130}
                entry |= {"oid": content_id("pointer", entry["oid"].encode()), "lfs": lfs}
            entries.append(self.edit_entry(entry))
        start = int(parse_qs(request.query).get("cursor", [0])[0])
        end = start + self.page_size
        more = {"Link": f'<{self.url}{request.route}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        self._send(request, "tree", json.dumps(entries[start:end]).encode(), **more)

    def _resolve(self, request, name, commit, file):
        content = self.repositories[name].commits[commit].get(file)
        if content is None:
            return request.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        etag = f'"{content_id(file, content)}"'
        if not is_large(file):
            return self._send(request, file, content, ETag=etag, X_Repo_Commit=commit)
        location = f"{self.cdn.url}/{quote(name, safe='')}/{commit}/{quote(file, safe='')}"
        return request.reply(
            302, Location=location, X_Linked_Etag=etag, X_Linked_Size=len(content), X_Repo_Commit=commit
        )

    def _answer_at_cdn(self, request):
        name, commit, file = map(unquote, request.route[1:].split("/"))
        self._send(request, file, self.repositories[name].commits[commit][file])

    def _send(self, request, key, body, **headers):
        if self.faults[key]:
            self.faults[key].pop(0)(request, body)
        else:
            send_range(request, body, **headers)


def send_range(request: Handler, body, at_most=None, **headers):
    """Honours a Range header. Promises the rest of `body`, but sends `at_most` bytes of it."""
    wanted = re.fullmatch(r"bytes=(\d+)-", request.headers["Range"] or "")
    start = int(wanted[1]) if wanted else 0
    if wanted:
        headers["Content_Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
    request.begin(206 if wanted else 200, Content_Length=len(body) - start, **headers)
    if request.command != "HEAD":
        request.wfile.write(body[start:][:at_most])


def status(code, **headers):
    """A fault: answers with this status."""
    return lambda request, _: request.reply(code, **headers)


def instead(body):
    """A fault: answers 200 with other bytes."""
    return lambda request, _: request.reply(200, body)


def cut_after(count):
    """A fault: drops the connection after `count` bytes."""

    def fault(request, body):
        send_range(request, body, at_most=count)
        request.close_connection = True

    return fault


def hang(after=None):
    """A fault: falls silent until the client leaves, at once or `after` so many bytes."""

    def fault(request, body):
        if after is not None:
            send_range(request, body, at_most=after)
        request.close_connection = True
        with contextlib.suppress(OSError):
            request.connection.recv(1)

    return fault

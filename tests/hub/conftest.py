import json
import random
from pathlib import Path

import pytest
from support.command import output_of, tenon
from support.hub import MockHub, content_id


class User:
    """Someone with a home folder of their own and a hub that has one model, `NAME`, made of `files`."""

    NAME = "acme/tiny"
    WEIGHTS = "model.safetensors"

    def __init__(self, hub, home):
        self.hub = hub
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--acme--tiny"
        self.files = {
            "config.json": b'{"model_type": "none"}',
            "generation_config.json": b'{"eos_token_id": 2}',
            "tokenizer.json": b'{"model": {}}',
            "tokenizer_config.json": b'{"eos_token": "</s>"}',
            self.WEIGHTS: random.Random(0).randbytes(1_500_000),
        }
        self.commit = self.publish()

    def publish(self, changes=None, **options):
        """Commits `changes` to the files; None removes one."""
        self.files = {name: data for name, data in (self.files | (changes or {})).items() if data is not None}
        self.commit = self.hub.publish(self.NAME, self.files, **options)
        return self.commit

    def publish_shards(self, shards):
        index = {"weight_map": {f"layer.{i}": name for i, name in enumerate([*shards, *shards])}}
        self.publish(
            {self.WEIGHTS: None, "model.safetensors.index.json": json.dumps(index).encode()} | shards
        )

    def environment(self, **variables):
        return self.hub.environment(self.home, **variables)

    def run(self, *flags, model=NAME, **variables):
        return tenon("download", model, *flags, env=self.environment(**variables), cwd=self.home)

    def download(self, *flags, **options):
        return Path(output_of(self.run(*flags, **options)).removesuffix("\n"))

    def has_model(self, folder):
        return self.contents(folder) == self.files

    @staticmethod
    def contents(folder):
        return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if not p.is_dir()}

    @property
    def snapshot(self):
        return self.folder / "snapshots" / self.commit

    @property
    def blob(self):
        return self.folder / "blobs" / content_id(self.WEIGHTS, self.files[self.WEIGHTS])

    @property
    def partial(self):
        return self.blob.with_suffix(".incomplete")

    def weights_look_whole(self):
        return self.blob.exists() or (self.snapshot / self.WEIGHTS).is_symlink()

    def ranges(self):
        """The Range header of each request for a large file."""
        return [request.headers["Range"] for request in self.hub.cdn.requests]


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def user(hub, tmp_path):
    (tmp_path / "home").mkdir()
    return User(hub, tmp_path / "home")

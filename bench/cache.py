"""What the benchmarks fetch or make once, and keep outside the tree."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.programs import progress, run

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon"


def digest(*parts: object) -> str:
    return hashlib.sha256("".join(map(repr, parts)).encode()).hexdigest()[:16]


def identity_of(model: Path) -> str:
    """Changes whenever the model's files do."""
    files = [model / "config.json", *sorted(model.glob("*.safetensors"))]
    return digest([(str(file.resolve()), file.stat().st_mtime_ns) for file in files])


@contextlib.contextmanager
def making(target: Path) -> Iterator[Path]:
    """A place to make a file or folder. It becomes `target` only if the block runs to its end."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial = Path(scratch, target.name)
        yield partial
        partial.replace(target)


def install(requirements: Path) -> Path:
    """A folder with just the packages that the file pins, to go before those of this environment."""
    name = requirements.stem.removeprefix("requirements-")
    target = ROOT / f"{name}-{digest(requirements.read_text(), sys.version)}"
    if not target.exists():
        progress(f"Installing {requirements.name} in {target}")
        with making(target) as partial:
            run(
                [sys.executable, "-m", "pip", "install", "--no-deps", "--target", partial, "-r", requirements]
            )
    return target


def unpack_source(package: str, version: str, sha256: str, member: str, target: Path) -> None:
    """Makes `target` from one file or folder of a Python source distribution, which pip checks by hash."""
    progress(f"Fetching {package} {version} into {target.parent}")
    with making(target) as partial:
        scratch = partial.parent
        pin = scratch / "requirements.txt"
        pin.write_text(f"{package}=={version} --hash=sha256:{sha256}\n")
        pip = [sys.executable, "-m", "pip", "download", "--require-hashes", "--no-deps"]
        run([*pip, "--no-binary", package, "--requirement", pin, "--dest", scratch])
        (archive,) = scratch.glob("*.tar.gz")
        run(["tar", "--no-same-owner", "-xf", archive, "-C", scratch, member])
        (scratch / member).rename(partial)

"""Usage: make_wheel_licences.py UNPACKED_WHEEL

Adds the copyright file of each Debian package whose code the wheel holds, and a list of their versions.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def query(*arguments: str) -> str:
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout


def owner_of(library: Path) -> str:
    # auditwheel puts a hash in each name.
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name, count=1)
    owners = query("--search", f"*/lib/*-linux-gnu*/{name}", f"/lib/*-linux-gnu*/{name}")
    if not owners:
        sys.exit(f"No package owns {name}, so its licence is unknown.")
    return owners.split(":")[0]


def compiled_against() -> set[str]:
    """Headers and static libraries leave code in the wheel too."""
    lines = (ROOT / "build-packages.txt").read_text().splitlines()
    names = {name for line in lines if not line.startswith("#") for name in line.split("|")}
    return {name for name in names if name.endswith("-dev") and copyright_of(name).exists()}


def copyright_of(package: str) -> Path:
    return Path("/usr/share/doc", package, "copyright")


def main(wheel: Path) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit("The licences of the bundled libraries are taken from dpkg, which this system lacks.")
    folder = next(wheel.glob("*.dist-info")) / "licenses"
    packages = sorted({owner_of(library) for library in wheel.glob("*.libs/*")} | compiled_against())
    for package in packages:
        text = copyright_of(package).read_bytes()
        (folder / package).mkdir(parents=True)
        (folder / package / "copyright").write_bytes(text)
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
    sources = query(
        "--show", "--showformat=${Package}: source ${source:Package} ${source:Version}\\n", *packages
    )
    system = re.search(r'PRETTY_NAME="(.*)"', Path("/etc/os-release").read_text())
    (folder / "BUNDLED.txt").write_text(
        f"This wheel holds code from these packages of {system[1] if system else 'Debian'}.\n"
        f"`apt-get source NAME=VERSION` gives the source of each.\n\n{sources}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

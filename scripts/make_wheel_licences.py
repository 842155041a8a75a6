"""Usage: make_wheel_licences.py UNPACKED_WHEEL [CONDA_PREFIX]

Adds the licence of each package whose code the wheel holds, and a list of their versions. A library is looked
for in the conda environment, if there is one, and then among Debian's packages.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# conda-forge's headers and static libraries, which leave code in the wheel but no file.
COMPILED_IN = {"cli11", "cuda-cudart-static_linux-64", "libboost-headers", "nlohmann_json"}
# Every wheel has this from Debian, for the page.
EMBEDDED = {"libjs-markdown-it"}
# GCC's packages carry no licence files, but for this one in libstdcxx. The GPL is in common-licenses.
GCC_LICENCE = "GPL-3.0-only WITH GCC-exception-3.1"
GCC_EXCEPTION = "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION"


def query(*arguments: str) -> str:
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True).stdout


def owner_of(library: str) -> str:
    owners = query("--search", f"*/lib/*-linux-gnu*/{library}", f"/lib/*-linux-gnu*/{library}")
    if not owners:
        sys.exit(f"No package owns {library}, so its licence is unknown.")
    return owners.split(":")[0]


def compiled_against() -> set[str]:
    """Headers and static libraries leave code in the wheel too."""
    lines = (ROOT / "build-packages.txt").read_text().splitlines()
    names = {name for line in lines if not line.startswith("#") for name in line.split("|")}
    return {name for name in names if name.endswith("-dev") and copyright_of(name).exists()}


def copyright_of(package: str) -> Path:
    return Path("/usr/share/doc", package, "copyright")


def add_debian(packages: set[str], folder: Path) -> str:
    for package in packages:
        (folder / package).mkdir(parents=True)
        shutil.copyfile(copyright_of(package), folder / package / "copyright")
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
    line = "${Package}: source ${source:Package} ${source:Version}\\n"
    system = re.search(r'PRETTY_NAME="(.*)"', Path("/etc/os-release").read_text())
    return (
        f"This wheel holds code from these packages of {system[1] if system else 'Debian'}.\n"
        "`apt-get source NAME=VERSION` gives the source of each.\n\n"
        + query("--show", f"--showformat={line}", *sorted(packages))
    )


def libraries_of(record: dict[str, Any]) -> set[str]:
    return {file.removeprefix("lib/") for file in record["files"]}


def add_conda(records: list[dict[str, Any]], prefix: Path, folder: Path) -> str:
    text = (
        "This wheel holds code from these packages of conda-forge.\n"
        "The recipe beside each licence says where the source is, and how it was built.\n\n"
    )
    for record in records:
        about, destination = Path(record["extracted_package_dir"], "info"), folder / record["name"]
        if record["license"] == GCC_LICENCE:
            destination.mkdir()
            shutil.copy(prefix / GCC_EXCEPTION, destination)
        else:
            shutil.copytree(about / "licenses", destination)
        recipe = next(about.glob("recipe/meta.yaml"), about / "recipe/rendered_recipe.yaml")
        shutil.copyfile(recipe, destination / "recipe.yaml")
        text += "{name} {version} {build}: {license}\n".format_map(record)
    return text + "\n"


def main(wheel: Path, prefix: Path | None = None) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit("The licences of the bundled libraries are taken from dpkg, which this system lacks.")
    folder = next(wheel.glob("*.dist-info")) / "licenses"
    # Each name has a hash in it.
    libraries = {re.sub(r"-[0-9a-f]{8}(?=\.)", "", path.name, count=1) for path in wheel.glob("*.libs/*")}
    if prefix:
        installed = [json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))]
        used = [each for each in installed if each["name"] in COMPILED_IN or libraries & libraries_of(each)]
        others = libraries.difference(*map(libraries_of, used))
        text = add_conda(used, prefix, folder) + add_debian(set(map(owner_of, others)) | EMBEDDED, folder)
    else:
        text = add_debian(set(map(owner_of, libraries)) | compiled_against() | EMBEDDED, folder)
    (folder / "BUNDLED.txt").write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

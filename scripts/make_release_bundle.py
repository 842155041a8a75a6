"""Usage: make_release_bundle.py UNPACKED_WHEEL CONDA_PREFIX

Copies the libraries that the wheel needs into it, and keeps them apart from those already in the process.
auditwheel would leave libstdc++ to the system, whose copy may be older than this code.
"""

import hashlib
import re
import subprocess
import sys
from io import BytesIO
from os.path import relpath
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

FROM_THE_SYSTEM = re.compile(
    r"(lib(c|m|dl|rt|pthread|resolv|mpi|av(format|codec|util)|swscale)|ld-linux-x86-64)\.so"
)
GCC_RUNTIME = ("libgcc_s", "libstdc++")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needs_a_new_libgcc(binary: Path) -> bool:
    """Highway's library does, for 16-bit floats. The rest keep the system's: a process has one unwinder."""
    imports = run("nm", "--dynamic", "--undefined-only", binary)
    is_new = re.search(r"@GCC_\d\d", imports) is not None
    if is_new and "_Unwind_" in imports:
        sys.exit(f"{binary} unwinds, and needs a newer libgcc_s than old systems have.")
    return is_new


def needed_by(binary: Path) -> list[str]:
    """The libraries that the wheel must hold for it."""
    names = run("patchelf", "--print-needed", binary).split()
    if not needs_a_new_libgcc(binary):
        names = [name for name in names if not name.startswith("libgcc_s")]
    return [name for name in names if not FROM_THE_SYSTEM.match(name)]


def copy_libraries(binaries: list[Path], source: Path, destination: Path) -> dict[str, Path]:
    """Each copy, by the name under which it is needed. They are named as auditwheel would name them."""
    destination.mkdir()
    copies: dict[str, Path] = {}
    wanted = [name for binary in binaries for name in needed_by(binary)]
    while wanted:
        name = wanted.pop()
        if name not in copies:
            original = (source / name).resolve(strict=True)
            content = original.read_bytes()
            digest = hashlib.sha256(content).hexdigest()[:8]
            copies[name] = destination / original.name.replace(".", f"-{digest}.", 1)
            copies[name].write_bytes(content)
            wanted += needed_by(original)
    return copies


def forget_prefix(binary: Path, prefix: Path) -> None:
    """OpenSSL and others load settings, certificates and modules from the folder they were installed in.

    On a user's machine, anyone might own that folder. Tenon names the system's certificates itself.
    """
    old = bytes(prefix)
    binary.write_bytes(binary.read_bytes().replace(old, b"/nonexistent".ljust(len(old), b"/")))


def cxx_symbols(binary: Path) -> set[str]:
    rows = map(str.split, run("nm", "--dynamic", "--defined-only", binary).splitlines())
    names = {name.partition("@")[0] for _, kind, name in rows if kind != "A"}
    return {name for name in names if name.startswith("_Z") or binary.name.startswith("libstdc++")}


def rename_cxx_symbols(binaries: list[Path]) -> None:
    """A private file name is not enough for libstdc++.

    Symbols bind first to a copy that was loaded globally, as PyTorch's is, and the two would then be mixed.
    """
    with NamedTemporaryFile("w") as table:
        table.writelines(f"{name} tenon{name}\n" for name in set().union(*map(cxx_symbols, binaries)))
        table.flush()
        run("patchelf", "--rename-dynamic-symbols", table.name, *binaries)


def rename_versions(binary: Path, needed: list[str]) -> None:
    """Writes the symbol versions of the wheel's own GCC runtime in lower case, as in glibcxx_3.4.32.

    Then neither the loader nor auditwheel takes them for versions of the system's.
    """
    content = bytearray(binary.read_bytes())
    elf = ELFFile(BytesIO(content))
    strings = elf.get_section_by_name(".dynstr")["sh_offset"]

    def rename(section: Any, name: str, offset: int) -> None:
        content[strings + offset : strings + offset + len(name)] = name.lower().encode()
        entries = slice(section["sh_offset"], section["sh_offset"] + section["sh_size"])
        old, new = (ELFHashTable.elf_hash(each).to_bytes(4, "little") for each in (name, name.lower()))
        content[entries] = content[entries].replace(old, new)

    for section in elf.iter_sections("SHT_GNU_verneed"):
        for library, versions in section.iter_versions():
            if library.name in needed and library.name.startswith(GCC_RUNTIME):
                for version in versions:
                    rename(section, version.name, version["vna_name"])
    if binary.name.startswith(GCC_RUNTIME):
        section = next(elf.iter_sections("SHT_GNU_verdef"))
        for _, (version, *_parents) in section.iter_versions():
            rename(section, version.name, version["vda_name"])
    binary.write_bytes(content)


def link_to_copies(binary: Path, copies: dict[str, Path], folder: Path) -> None:
    needed = needed_by(binary)
    rename_versions(binary, needed)
    for name in needed:
        run("patchelf", "--replace-needed", name, copies[name].name, binary)
    run("patchelf", "--set-rpath", Path("$ORIGIN", relpath(folder, binary.parent)), binary)
    if binary.parent == folder:
        run("patchelf", "--set-soname", binary.name, binary)


def main(wheel: Path, prefix: Path) -> None:
    ours = [*wheel.glob("tenon/*.so"), *wheel.glob("tenon/bin/*")]
    folder = wheel / "tenon_llm.libs"
    copies = copy_libraries(ours, prefix / "lib", folder)
    binaries = [*ours, *copies.values()]
    for binary in binaries:
        binary.chmod(0o755)
        # strip cannot always read what patchelf has written, so it goes first.
        run("strip", "--strip-unneeded", binary)
        forget_prefix(binary, prefix)
        link_to_copies(binary, copies, folder)
    rename_cxx_symbols(binaries)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

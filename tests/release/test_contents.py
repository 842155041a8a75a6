"""What the wheel holds, and what that asks of a system."""

import collections
import re
import zipfile

import pytest
from support.installs import run
from support.paths import ROOT


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def binaries(unpacked):
    return [*unpacked.glob("tenon/*.so"), *unpacked.glob("tenon/bin/*"), *unpacked.glob("*.libs/*")]


def test_auditwheel_confirms_the_glibc_floor(wheel):
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    # Otherwise it would count what this machine's MPI needs, as if that were bundled.
    report = " ".join(run(ROOT / "build/wheel/tools/bin/auditwheel", "show", "--ldpaths=", wheel).split())
    floor = re.search(r'constrains the platform tag to "manylinux_2_(\d+)_x86_64"', report)
    assert floor and int(floor[1]) <= 28, report


def test_it_is_small_enough_for_a_package_index(wheel):
    assert wheel.stat().st_size < 100e6


def test_the_plugin_has_machine_code_for_every_architecture(unpacked, toolchain):
    """A driver cannot compile the PTX of a newer toolkit than its own."""
    (plugin,) = unpacked.rglob("libtenon_cuda.so")
    listing = run(toolchain / "bin/cuobjdump", "--list-elf", plugin)
    found = collections.Counter(re.findall(r"\.sm_(\d+a?)\.cubin", listing))
    assert found.pop("90a") > 0
    assert found.keys() == {"75", "80", "86", "89", "90", "100", "120"}
    assert len(set(found.values())) == 1, listing
    zstd_frame = bytes.fromhex("28b52ffd")
    assert zstd_frame not in plugin.read_bytes(), "drivers before 550 cannot unpack it"


def test_only_the_c_runtime_mpi_and_ffmpeg_come_from_the_system(binaries):
    bundled = {binary.name for binary in binaries}
    assert not [name for name in bundled if re.match(r"lib(mpi|cuda|av[a-z]+|swscale)\b", name)]
    assert bundled >= {f"libtenon_ffmpeg{version}.so" for version in range(58, 64)}
    for binary in binaries:
        system = r"(lib(c|m|dl|rt|pthread|resolv|gcc_s)|ld-linux-x86-64)\.so\.\d"
        if binary.name == "libtenon_mpi.so":
            system += r"|libmpi\.so\.40"
        if binary.name.startswith("libtenon_ffmpeg"):
            system += r"|lib(avformat|avcodec|avutil|swscale)\.so\.\d+"
        for name in re.findall(r"NEEDED +(\S+)", run("objdump", "--private-headers", binary)):
            assert name in bundled or re.fullmatch(system, name), (binary.name, name)


def test_nothing_looks_in_the_builders_folders(binaries, toolchain):
    assert not [binary.name for binary in binaries if bytes(toolchain) in binary.read_bytes()]


def test_each_package_that_it_holds_has_a_licence(unpacked):
    folder = next(unpacked.glob("*.dist-info/licenses"))
    listed = set(re.findall(r"^(\S+)(?: \S+ \S+)?: ", (folder / "BUNDLED.txt").read_text(), re.MULTILINE))
    assert listed >= {"libcurl", "libstdcxx", "cuda-cudart-static_linux-64", "libkissfft-float131"}
    assert listed >= {"libedit", "libjs-markdown-it"}
    for package in [*listed, "nanobind", "xgrammar"]:
        assert {path.name for path in (folder / package).iterdir()} - {"recipe.yaml"}, package

"""What `./dev install` leaves, as a C++ project outside the checkout uses it."""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest

from tools import public_api

ROOT = pathlib.Path(__file__).parents[3]


def run(*command, **keywords):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, **keywords
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has moved since it was installed."""
    if "SEDNN_PREFIX" not in os.environ:
        pytest.skip("./dev test sets $SEDNN_PREFIX")
    moved = tmp_path_factory.mktemp("moved") / "prefix"
    return shutil.copytree(os.environ["SEDNN_PREFIX"], moved, symlinks=True)


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Its build gets no flag or folder of the conda environment."""
    for name in list(os.environ):
        if re.search("FLAGS|^CMAKE_|^PKG_CONFIG|^LD_", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{os.environ['SEDNN_CLIENT_TOOLS']}/bin", prepend=":")
    shutil.copy(ROOT / "examples/frontend.cc", tmp_path)
    return shutil.copytree(ROOT / "examples/installed", tmp_path / "client")


def flags_of(prefix, package="sednn"):
    environment = {**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", package, env=environment)
    return [*flags.split(), f"-Wl,-rpath,{prefix}/lib"]


def test_a_cmake_project_builds_and_runs(prefix, client):
    run("cmake", "-S", client, "-B", client / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", client / "build")
    assert run(client / "build/client") == "14\n"
    run(client / "build/frontend")  # It checks its own result.


def test_a_frontend_client_needs_one_include_path_and_one_library(prefix, client):
    flags = flags_of(prefix, "sednn-frontend")
    assert [x[:2] for x in flags[:-1]] == ["-I", "-L", "-l"]
    source = client / "../frontend.cc"
    run(os.environ["CXX"], "-std=c++17", source, "-o", client / "frontend", *flags)
    run(client / "frontend")


def test_all_that_the_frontend_declares_is_exported(prefix, client):
    """`-fkeep-inline-functions` makes the headers' own code call the library."""
    (client / "all.cc").write_text("#include <cudnn_frontend.h>\nint main() {}\n")
    flags = ["-fkeep-inline-functions", *flags_of(prefix, "sednn-frontend")]
    run(
        os.environ["CXX"], "-std=c++17", client / "all.cc", "-o", client / "all", *flags
    )


def test_pkg_config_builds_a_client_that_includes_every_header(prefix, client):
    folder = prefix / "include"
    names = (f"sednn/{name}" for name in public_api.headers(ROOT))
    includes = (f'#include "{x}"\n' for x in names if (folder / x).exists())
    source = client / "client.cc"
    source.write_text("".join(includes) + source.read_text())
    flags = flags_of(prefix)
    run(os.environ["CXX"], "-std=c++20", source, "-o", client / "client", *flags)
    assert run(client / "client") == "14\n"


def test_only_public_names_are_exported(prefix):
    listed = run("nm", "-DC", "--defined-only", prefix / "lib/libsednn.so")
    names = [line.split(" ", 2)[2] for line in listed.splitlines()]
    # The library itself never calls the second.
    for public in ("sednn::Executable::Run(", "sednn::CommandBuffer::CreateWhile("):
        assert any(name.startswith(public) for name in names)
    owners = {re.search(r"(\w+)::", name)[1] for name in names}
    assert owners <= {"sednn", "cudnn_frontend", "absl", "std"}
    for hidden in ("sednn::Tuner", "sednn::Simplify", "Emitter", "protobuf::"):
        assert [name for name in names if hidden in name.partition("(")[0]] == []


def test_public_macros_have_the_prefix(prefix):
    own = set((prefix / "include/sednn").rglob("*.h"))
    for others in ("third_party", "frontend"):  # The second has NVIDIA's names.
        own -= set((prefix / "include/sednn" / others).rglob("*.h"))
    macros = {x for h in own for x in re.findall(r"#define (\w+)", h.read_text())}
    assert "SEDNN_RETURN_IF_ERROR" in macros
    assert [x for x in macros if not x.startswith("SEDNN_")] == []


def test_it_runs_beside_the_abseil_and_protobuf_of_pytorch_and_jax(prefix, client):
    flags = flags_of(prefix)
    plugin = client / "client.so"
    run(
        os.environ["CXX"],
        "-std=c++20",
        "-shared",
        "-fPIC",
        "-o",
        plugin,
        client / "client.cc",
        *flags,
    )
    program = f"""
import ctypes, jax, torch
assert jax.numpy.ones(2).sum() == torch.ones(2).sum().item()
assert ctypes.CDLL({str(plugin)!r}, ctypes.RTLD_GLOBAL).main() == 0
assert jax.numpy.ones(3).sum() == 3
"""
    assert run(sys.executable, "-c", program) == "14\n"


def test_it_carries_the_licences_of_what_it_holds(prefix):
    folder = prefix / "share/licenses/sednn"
    for name in ("eigen", "libabseil", "libprotobuf-static", "xxhash"):
        assert any((folder / name).iterdir())
        assert f"{name}: " in (folder / "NOTICE").read_text()

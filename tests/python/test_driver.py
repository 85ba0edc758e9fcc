"""An NVIDIA driver that is too old, and none at all."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("h200")  # It skips a build without CUDA.

# As much of a driver for CUDA 12.8 as the runtime asks for before it gives up.
OLD_DRIVER = """
#include <dlfcn.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 12080; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int version,
                        unsigned long long flags, int* found) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (found) *found = *function ? 0 : 1;
  return 0;
}
__typeof__(cuGetProcAddress_v2) cuGetProcAddress
    __attribute__((alias("cuGetProcAddress_v2")));
"""
GRAPH = "input x: f32[2]\noutput y = neg(x)"


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    compiler = os.environ.get("CC") or shutil.which("cc")
    if compiler is None:
        pytest.skip("there is no C compiler")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-ldl"]
    library = tmp_path / "libcuda.so.1"
    subprocess.run(
        [compiler, *flags, "-o", library], input=OLD_DRIVER, text=True, check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")


def python(script):
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )


def names_both_versions(message):
    return "CUDA 12.8" in message and "CUDA 13" in message


@pytest.mark.parametrize("name", ["auto", "cuda", "cuda:1"])
def test_the_command_refuses_an_old_driver(sednn, old_driver, name):
    result = sednn("run", sednn.graph(GRAPH), "--device", name, status=1)
    assert names_both_versions(result.stderr)


def test_with_an_old_driver_the_cpu_works_and_the_list_says_why(sednn, old_driver):
    sednn("run", sednn.graph(GRAPH), "--device=cpu", "--check")
    assert names_both_versions(sednn("devices").stdout)
    result = python("import sednn; print(*sednn.devices())")
    assert result.stdout == "cpu\n"
    assert "RuntimeWarning" in result.stderr and names_both_versions(result.stderr)


@pytest.mark.parametrize(
    "call",
    [
        f"sednn.compile({GRAPH!r})",
        "sednn.open_device('cuda:0')",
        "sednn.frontend.create_handle()",
    ],
)
def test_python_refuses_an_old_driver(old_driver, call):
    result = python(f"import sednn.frontend; {call}")
    assert result.returncode == 1
    assert names_both_versions(result.stderr.splitlines()[-1])


# Without a driver, a described GPU brings the toolkit's stub into the process.
@pytest.mark.parametrize("first", ["cpu", "h200"])
def test_without_a_gpu_auto_is_the_cpu(first, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = python(
        f"import sednn; sednn.open_device('{first}');"
        "print(sednn.open_device().name, *sednn.devices())"
    )
    assert (result.stdout, result.stderr) == ("cpu cpu\n", "")

import json
import os
import pathlib
import subprocess

import pytest
from safetensors.torch import load_file, save_file

from sednn import InvalidArgumentError, devices, open_device


class Sednn:
    """The command, with a folder and a tuning cache of its own."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, status=0):
        result = subprocess.run(
            [os.environ["SEDNN"], *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, "SEDNN_CACHE": str(self.folder / "cache")},
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def graph(self, text):
        path = self.folder / "test.graph"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def tensors(self, tensors, name="inputs"):
        path = self.folder / f"{name}.safetensors"
        save_file({key: t.contiguous() for key, t in tensors.items()}, path)
        return path

    def run(self, graph, inputs, *flags):
        path = self.folder / "outputs.safetensors"
        self("run", graph, "--inputs", self.tensors(inputs), "--outputs", path, *flags)
        return load_file(path)


@pytest.fixture
def sednn(tmp_path):
    return Sednn(tmp_path)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def h200():
    """A described GPU."""
    try:
        return open_device("h200")
    except InvalidArgumentError as error:
        assert "no CUDA backend" in str(error)
        pytest.skip("this build has no CUDA backend")


@pytest.fixture
def examples():
    return pathlib.Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True, scope="session")
def private_tuning_cache(tmp_path_factory):
    os.environ["SEDNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def traced_passes(tmp_path_factory, monkeypatch):
    """The folder of PyTorch's caches. Tests patch the backend, so each has its own."""
    folder = tmp_path_factory.mktemp("torch")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder))
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and len(devices()) < 2:
        pytest.skip("there is no GPU")


def pytest_terminal_summary(terminalreporter):
    if len(devices()) > 1:
        gpu = open_device("cuda")
        terminalreporter.write_line(f"{gpu.label} with cuDNN {gpu.dnn_version}")

"""The wheel beside whatever pip gives today. `./dev newest` installs and runs it."""

import importlib.metadata
import os
import pathlib
import re
import subprocess
import sys

import pytest

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


def run(*command):
    environment = os.environ | {"SEDNN_CACHE": ""}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("gpu", ["h200", "a100", "b200"])
def test_the_command_plans_for_a_described_gpu(gpu):
    command = pathlib.Path(sys.executable).with_name("sednn")
    printed = run(command, "explain", EXAMPLES / "llama_block.graph", "--device", gpu)
    assert re.search(r"(?s)matmul +cudnn.*attention +hopper", printed), printed


def test_a_backward_of_a_single_row_is_planned(tmp_path):
    """The heuristics of cuDNN 9.26 to 9.28 crash on it."""
    graph = tmp_path / "row.graph"
    graph.write_text(
        "input q: f16[1,1,1,64]\ninput k: f16[1,1,128,64]\ninput lse: f32[1,1,1]\n"
        "output dq = attention_backward(q, q, k, k, q, lse)"
    )
    printed = run(sys.executable, "-m", "sednn", "explain", graph, "--device=h200")
    assert "attention_backward" in printed


PLAN = f"""
import sednn
h200 = sednn.open_device("h200")
planned = sednn.compile(sednn.load({str(EXAMPLES / "llama_block.graph")!r}), h200)
engines = {{piece.plan.engine for piece in planned.pieces}}
assert {{"cudnn", "fusion"}} <= engines, engines
"""
USE_PYTORCH = """
import torch
x = torch.linspace(-1, 1, 12).reshape(4, 3)
model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.GELU())
compiled = torch.compile(model, backend="sednn", options={"strict": True})
torch.testing.assert_close(compiled(x), model(x))
torch.backends.cudnn.version()  # It loads cuDNN.
"""
REPORT = """
assert h200.dnn_version == torch.backends.cudnn.version()
print(h200.dnn_version)
for line in open("/proc/self/maps"):
    if any(name in line for name in ("libcudnn", "libcublasLt", "libnvrtc.")):
        print(line.split()[-1])
"""


@pytest.mark.parametrize(
    "steps", [(PLAN, USE_PYTORCH), (USE_PYTORCH, PLAN)], ids=["sednn", "torch"]
)
def test_python_plans_with_pips_libraries_whichever_comes_first(steps):
    version, *files = run(sys.executable, "-c", "".join(steps) + REPORT).split()
    installed = importlib.metadata.version("nvidia-cudnn-cu13")
    major, minor, patch = map(int, installed.split(".")[:3])
    assert int(version) == major * 10000 + minor * 100 + patch
    assert files and all(file.startswith(sys.prefix) for file in files), files


def test_jax_takes_the_handlers():
    script = """
import jax.numpy as jnp, sednn.jax
print(*sednn.jax.rms_norm(jnp.array([1.0, 7.0]), epsilon=0))
"""
    printed = run(sys.executable, "-c", script)
    assert [float(word) for word in printed.split()] == pytest.approx([0.2, 1.4])

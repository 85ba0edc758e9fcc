"""The package in environments that hold nothing else."""

import collections
import os
import pathlib
import re
import signal
import subprocess
import sys
import zipfile

import pytest

ROOT = pathlib.Path(__file__).parents[3]

# With the standard library alone: `array` has no DLPack, so it passes addresses.
MAIN_JOB = """
import array, importlib.metadata, sednn
assert sednn.__version__ == importlib.metadata.version("sednn")
b = sednn.Builder()
b.output("y", b.relu(b.input("x", "f32", [2])) + 1)
x, y = array.array("f", [-1, 2]), array.array("f", [0, 0])
sednn.compile(b.build(), "cpu").run([x.buffer_info()[0], y.buffer_info()[0]], raw=True)
assert list(y) == [1, 3]
import sednn.frontend
loaded = open("/proc/self/maps").read()
assert "libcud" not in loaded, "it loaded CUDA"
print(sednn.__file__, *(l.split()[-1] for l in loaded.splitlines() if "libabsl" in l))
"""


def setting(name):
    if name not in os.environ:
        pytest.skip(f"./dev test sets ${name}")
    return os.environ[name]


def run(*command, **keywords):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, **keywords
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def url_of_working_tree(folder):
    """Commits it to a new repository. Unlike HEAD, it is already in the build's cache."""
    run("git", "init", folder)
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}")
    names = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
    run(
        *git,
        "update-index",
        "--add",
        "--remove",
        "-z",
        "--stdin",
        input=names,
        cwd=ROOT,
    )
    settings = ("user.name=Test", "user.email=test@example.com", "commit.gpgsign=false")
    options = [word for pair in settings for word in ("-c", pair)]
    run(*git, *options, "commit", "--no-verify", "--message=The working tree", cwd=ROOT)
    return f"git+file://{folder}"


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(form, tmp_path):
    python, source = sys.executable, setting("SEDNN_WHEEL")
    if form == "git":
        python = f"{setting('OLDEST_PYTHON_PATH')}/bin/python"
        source = url_of_working_tree(tmp_path / "repository")
    run(python, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", "--no-index", source, cwd=tmp_path)
    files = run(programs / "python", "-c", MAIN_JOB, cwd=tmp_path).split()
    assert len(files) > 1 and all(file.startswith(str(tmp_path)) for file in files)
    graph = ROOT / "examples/attention.graph"
    printed = run(
        programs / "sednn", "run", graph, "--check", "--device=cpu", cwd=tmp_path
    )
    assert "attention" in printed


def test_the_wheel_has_types():
    names = set(zipfile.ZipFile(setting("SEDNN_WHEEL")).namelist())
    assert {"sednn/py.typed", "sednn/_native.pyi", "sednn/_ops.py"} <= names


def test_the_wheel_has_the_licences_of_the_code_in_it():
    wheel = zipfile.ZipFile(setting("SEDNN_WHEEL"))
    texts = collections.defaultdict(str)
    for name in wheel.namelist():
        _, found, path = name.partition(".dist-info/licenses/")
        if found:
            texts[path.split("/")[0]] += wheel.read(name).decode(errors="replace")
    for project, words in {
        "cli11": "University of Cincinnati",
        "dlpack": "Apache License",
        "eigen": "Mozilla Public License",
        "libabseil": "Apache License",
        "libprotobuf-static": "Google Inc.",
        "nanobind": "Wenzel Jakob",
        "nlohmann_json": "Niels Lohmann",
        "xla": "Apache License",
        "xxhash": "Yann Collet",
    }.items():
        assert words in texts[project]
        assert f"\n{project}: " in texts["NOTICE"]
    bundled = re.findall(r"^sednn\.libs/(.+)", "\n".join(wheel.namelist()), re.M)
    assert bundled and all(name.startswith("libabsl_") for name in bundled)


@pytest.mark.parametrize(
    ("inherited", "status"), [(signal.SIG_DFL, -signal.SIGINT), (signal.SIG_IGN, 0)]
)
def test_ctrl_c_ends_the_command_unless_it_is_ignored(inherited, status, tmp_path):
    pipe = tmp_path / "graph"
    os.mkfifo(pipe)
    previous = signal.signal(signal.SIGINT, inherited)
    try:
        command = subprocess.Popen(
            [sys.executable, "-m", "sednn", "explain", pipe, "--device=cpu"]
        )
    finally:
        signal.signal(signal.SIGINT, previous)
    with command, pipe.open("w") as graph:  # It opens once the command reads.
        print("input x: f32[2]\noutput y = neg(x)", file=graph, flush=True)
        command.send_signal(signal.SIGINT)
    assert command.returncode == status


def test_pytorch_finds_the_backend_by_its_entry_point():
    setting("SEDNN_WHEEL")  # A checkout has none.
    script = """
import torch
assert torch.compile(lambda x: -x, backend="sednn")(torch.ones(1)).item() == -1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_works_when_it_comes_before_pytorch_and_jax(device):
    """All other tests import PyTorch first."""
    script = f"""
import sednn
product = sednn.compile("input x: f16[1,8,4,4]\\nweight w: f16[8,8,1,1]\\noutput y = conv(x, w)", "{device}")
import jax, torch
x, w = (torch.ones(s, dtype=torch.half, device="{device}") for s in ([1, 8, 4, 4], [8, 8, 1, 1]))
assert product.bind({{"w": w}})(x).equal(torch.conv2d(x, w))
assert jax.lax.conv(x.cpu().numpy(), w.cpu().numpy(), (1, 1), "VALID").max() == 8
if "{device}" == "cuda":
    assert product.device.dnn_version == torch.backends.cudnn.version()
"""
    subprocess.run([sys.executable, "-c", script], check=True)

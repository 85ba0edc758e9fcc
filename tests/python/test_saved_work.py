"""The cache commands, saved executables, and what `run` shows of its steps."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file


@pytest.fixture
def saved(examples):
    return examples.parent / "tests/saved/1"


@pytest.mark.parametrize("form", [[], ["--text"]])
def test_a_cache_travels_as_one_file(sednn, saved, form):
    shutil.copytree(f"{saved}/cache", sednn.folder / "cache")
    file, other = sednn.folder / "exported", sednn.folder / "other"
    sednn("cache", "export", file, *form)
    assert "Imported 1" in sednn("cache", "import", file, "--cache", other).stdout
    (entry,) = sednn.json("cache", "list", "--cache", other)["entries"]
    assert (entry["device"], entry["ops"], entry["plan"]) == (
        "a device",
        ["neg"],
        "eng0{}",
    )
    assert "Removed 0" in sednn("cache", "prune", "--to=1MiB").stdout
    assert "Removed 1" in sednn("cache", "prune", "--to=0").stdout
    assert sednn.json("cache", "list")["entries"] == []
    file.write_bytes(file.read_bytes()[:-9])
    assert str(file) in sednn("cache", "import", file, status=2).stderr


@pytest.mark.parametrize("size", ["-1", "lots", "99999999999TB"])
def test_a_bad_size_prunes_nothing(sednn, saved, size):
    shutil.copytree(f"{saved}/cache", sednn.folder / "cache")
    sednn("cache", "prune", f"--to={size}", status=2)
    assert len(sednn.json("cache", "list")["entries"]) == 1


def test_another_devices_executable_is_compiled_again_unless_strict(sednn, saved):
    file = f"{saved}/h200.sednn"
    report = sednn.json("run", file, "--device=cpu", "--check")
    assert report["check"]["passed"]
    assert (
        'Compiled again: the executable was compiled for "NVIDIA H200'
        in report["notes"][0]
    )
    assert (
        "NVIDIA H200" in sednn("run", file, "--device=cpu", "--strict", status=2).stderr
    )


def test_require_cached_refuses_a_miss(sednn, h200):
    graph = sednn.graph("input x: f32[8,64]\noutput y = exp(x)")
    explain = ["explain", graph, "--device=h200"]
    refusal = sednn(*explain, "--require-cached", status=1).stderr
    assert "no entry for a piece of exp" in refusal
    sednn(*explain)
    sednn(*explain, "--require-cached")


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("command", [["run", "--outputs"], ["compile", "-o"]])
def test_a_write_that_stops_halfway_leaves_the_old_file(sednn, command, killed):
    # `preexec_fn` could deadlock, since other tests leave threads.
    limited = f"""
import os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
os.execv(os.environ["SEDNN"], ["sednn", *sys.argv[1:]])
"""
    graph = sednn.graph("input x: f32[999]\noutput y = neg(x)")
    target = sednn.folder / "target"
    target.write_text("old")
    result = subprocess.run(
        [sys.executable, "-c", limited, *command, target, graph, "--device=cpu"],
        capture_output=True,
    )
    assert result.returncode == (-signal.SIGXFSZ if killed else 2)
    assert target.read_text() == "old"


def test_a_huge_file_is_refused_unread(sednn):
    huge = sednn.folder / "huge"
    with open(huge, "wb") as file:
        file.truncate(100 << 30)
    graph = sednn.graph("input x: f32\noutput y = neg(x)")
    for arguments in (
        ["run", huge],
        ["run", graph, "--inputs", "/dev/zero"],
        ["cache", "import", huge],
        ["run", "/dev/zero"],
    ):
        assert "past the limit" in sednn(*arguments, status=2).stderr
    assert "not a safetensors" in sednn("run", graph, "--inputs", huge, status=2).stderr


# No loop holds a cumsum, so each op is a piece.
LOGS = """
input x: f32[2]
"a\\"/.." = cumsum(x, axis=0)
b = log("a\\"/..")
output c = cumsum(b, axis=0)
"""


def test_a_trace_has_each_piece_end_to_end(sednn):
    trace = sednn.folder / "trace.json"
    report = sednn.json("run", sednn.graph(LOGS), "--device=cpu", "--trace", trace)
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"] for event in events] == ['a"/..', "b", "c"]
    assert [event["dur"] for event in events] == [
        piece["microseconds"] for piece in report["pieces"]
    ]
    assert events[2]["ts"] == events[0]["dur"] + events[1]["dur"]


@pytest.mark.parametrize(
    ("x", "first"),
    [
        ([1.0, 4.0], None),
        ([1.0, -3.0], {"piece": 1, "name": "b", "inherited": False}),
        ([1.0, float("nan")], {"piece": 0, "name": 'a"/..', "inherited": True}),
    ],
)
def test_a_dump_names_the_first_nan(sednn, x, first):
    folder = sednn.folder / "steps"
    inputs = sednn.tensors({"x": torch.tensor(x)})
    report = sednn.json(
        "run", sednn.graph(LOGS), "--device=cpu", "--inputs", inputs, "--dump", folder
    )
    assert report["first_nan"] == first
    assert sorted(os.listdir(folder)) == [
        "0000-cumsum.safetensors",
        "0001-log.safetensors",
        "0002-cumsum.safetensors",
    ]
    step = load_file(folder / "0001-log.safetensors")
    assert (step["input0"][0], step["output0"][0]) == (1, 0)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
)
def test_five_fresh_processes_choose_alike_under_determinism(sednn, device):
    graph = sednn.graph(
        "input a: f32[512,512]\ninput b: f32[512,512]\noutput c = matmul(a, b)"
    )
    outputs = sednn.folder / "c.safetensors"
    seen = set()
    for _ in range(5):
        flags = ["--deterministic", "--cache", "", "--outputs", outputs]
        (piece,) = sednn.json("run", graph, f"--device={device}", *flags)["pieces"]
        seen.add((piece["engine"], piece["plan"], outputs.read_bytes()))
    assert len(seen) == 1

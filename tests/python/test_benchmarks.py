import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import figures, report

MARKS = "<!-- figures -->\nold\n<!-- /figures -->\n<!-- costs -->\n<!-- /costs -->\n"


def batch(path, name, ours):
    result = {
        "ratio": 100 / ours,
        "share_of_roof": 0.9,
        "microseconds": {"slow": 1500, "fast": 100, "sednn": ours},
        "quartiles": {"sednn": [0.99 * ours, ours, 1.02 * ours]},
        "peak_bytes": {"slow": 400, "fast": 0, "sednn": 100},
        "left_out": {"JAX": "not installed"},
    }
    path.write_text(json.dumps({"gpu": "NVIDIA H200", "results": {name: result}}))
    return path


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(text, *files):
        page = tmp_path / "page.md"
        page.write_text(text)
        monkeypatch.setattr(sys, "argv", ["report", f"--page={page}", *map(str, files)])
        report.main()
        return page.read_text()

    return run


def test_batches_join_and_losses_show_like_wins(run, tmp_path):
    given = [("win", 80), ("a<b|c", 200), ("win", 50)]
    files = [batch(tmp_path / f"{i}.json", *x) for i, x in enumerate(given)]
    lines = run("A\n<!-- figures -->\nold\n<!-- /figures -->\nZ\n", *files).splitlines()
    peers = "3.0% | fast 100.0; slow 1,500.0; JAX did not run"
    assert lines[4:6] == [
        f"| `win` | H200 | 50.0 | {peers} | 2.00 | 90% | 0.25 |",
        f"| `a<b\\|c` | H200 | 200.0 | {peers} | 0.50 | 90% | 0.25 |",
    ]
    assert (lines[0], lines[-1]) == ("A", "Z") and "old" not in lines
    svg = ElementTree.parse(tmp_path / "page.svg")
    win, loss = ((int(r.get("x")), int(r.get("width"))) for r in svg.findall("{*}rect"))
    assert win[1] == loss[1] > 0 and loss[0] + loss[1] == win[0]
    assert svg.findall("{*}text")[1].text.endswith("a<b|c")


@pytest.fixture
def compare(examples, monkeypatch, tmp_path):
    """Runs the command, with a launch_cost that prints two figures and then exits."""

    def compare(*names, status=0):
        lines = [
            {"name": name, "device": "NVIDIA H200", "samples": samples}
            for name, samples in (
                ("quick", {"sednn": [1, 2, 4], "slow": [9, 9e3, 9e3], "fast": [3]}),
                ("once", {"sednn": [2.5e6], "fast": [5e5]}),
            )
        ]
        program = tmp_path / "launch_cost"
        echoes = "".join(f"echo '{json.dumps(line)}'\n" for line in lines)
        program.write_text(f"#!/bin/sh\n{echoes}exit {status}\n")
        program.chmod(0o755)
        monkeypatch.setenv("SEDNN", str(tmp_path / "sednn"))
        command = ["-m", "benchmarks.compare", f"--json={tmp_path}/run.json", *names]
        return subprocess.run(
            [sys.executable, *command],
            cwd=examples.parent,
            capture_output=True,
            text=True,
        )

    return compare


@pytest.mark.parametrize("status", [0, 1])
def test_costs_reach_their_own_table_even_from_a_program_that_fails(
    compare, run, tmp_path, status
):
    done = compare("launch_cost", status=status)
    assert done.returncode == status, done.stderr
    assert ("failed: launch_cost" in done.stderr) == bool(status)
    lines = run(MARKS, tmp_path / "run.json").splitlines()
    assert lines[:4] == MARKS.splitlines()[:4]
    assert lines[6:8] == [
        "| `quick` | H200 | 2 µs | 150.0% | fast 3 µs; slow 9 ms | 1.50 |",
        "| `once` | H200 | 2.5 s |  | fast 500 ms | 0.20 |",
    ]
    assert [path.name for path in tmp_path.glob("*.svg")] == ["page.costs.svg"]


def test_an_unknown_name_runs_nothing_and_leaves_the_file(compare, tmp_path):
    (tmp_path / "run.json").write_text("earlier")
    done = compare("launch_cost", "lunch_cost")
    assert done.returncode == 2 and "lunch_cost" in done.stderr and not done.stdout
    assert (tmp_path / "run.json").read_text() == "earlier"


def test_a_first_result_compares_with_the_peers_that_are_installed(
    monkeypatch, tmp_path
):
    from benchmarks import first_result

    seconds = iter([1, 8, 0.5, 0.25, 0.125, 10])

    def child(who):
        script = f"echo {figures.NOT_INSTALLED}"
        if who != "JAX":
            script = f"echo ready; cat; echo '[{next(seconds)}, \"H200\"]'"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(script, shell=True, text=True, **pipes)

    monkeypatch.setattr(
        first_result, "start", lambda runs, _: [child(who) for _, who in runs]
    )
    monkeypatch.setattr(sys, "argv", ["first_result", f"--json={tmp_path}/run.json"])
    first_result.main()
    costs = json.loads((tmp_path / "run.json").read_text())["costs"]
    assert {name: cost["ratio"] for name, cost in costs.items()} == {
        "first_result_untuned": 10,
        "first_result_tuned": 1.25,
        "first_result_warm": 40,
    }
    assert costs["first_result_warm"]["left_out"] == {"JAX": "not installed"}


@pytest.mark.parametrize(
    ("microseconds", "text"),
    [(0.456, "0.456 µs"), (999.4, "999 µs"), (999.6, "1 ms"), (1.234e9, "1230 s")],
)
def test_a_duration_has_three_digits(microseconds, text):
    assert figures.duration(microseconds) == text


def without_optional_peers(examples, module, *arguments):
    script = (
        "import runpy, sys; sys.modules.update(cudnn=None, jax=None); "
        f"runpy.run_module('benchmarks.{module}', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=examples.parent, capture_output=True, text=True)


def test_the_benchmark_starts_without_its_optional_peers(examples):
    done = without_optional_peers(examples, "compare", "--help")
    assert done.returncode == 0, done.stderr
    assert "decode_paged" in done.stdout and "batch_norm_64" in done.stdout


@pytest.mark.parametrize("cost", ["python_launch", "first_norm"])
def test_a_cost_names_the_peer_that_it_lacks(examples, cost):
    done = without_optional_peers(examples, cost)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "nvidia-cudnn-frontend, is not installed" in done.stderr


def test_bad_input_leaves_the_page(run, tmp_path, capsys):
    good = batch(tmp_path / "good.json", "win", 50)
    (tmp_path / "other.json").write_text("{}")
    for file, message in (
        (tmp_path / "other.json", "has no figures"),
        (good, "has no <!-- figures"),
        (tmp_path / "none", "JSON of"),
    ):
        with pytest.raises(SystemExit):
            run("A\n", file)
        assert message in capsys.readouterr().err
        assert (tmp_path / "page.md").read_text() == "A\n"

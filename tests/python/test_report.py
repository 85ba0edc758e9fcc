import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import report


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


def test_the_benchmark_starts_without_its_optional_peers(examples):
    script = (
        "import runpy, sys; sys.modules.update(cudnn=None, jax=None); "
        "runpy.run_module('benchmarks.compare', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "--help"]
    text = subprocess.check_output(command, cwd=examples.parent, text=True)
    assert "decode_paged" in text and "batch_norm_64" in text


def test_bad_input_leaves_the_page(run, tmp_path, capsys):
    good = batch(tmp_path / "good.json", "win", 50)
    for file, message in (
        (good, "has no <!-- figures"),
        (tmp_path / "none", "JSON of"),
    ):
        with pytest.raises(SystemExit):
            run("A\n", file)
        assert message in capsys.readouterr().err
        assert (tmp_path / "page.md").read_text() == "A\n"

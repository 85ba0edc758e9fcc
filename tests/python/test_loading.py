"""Two installations of cuDNN on the loader's path."""

import os
import pathlib
import re
import shutil
import subprocess

import pytest


@pytest.fixture
def explain(h200, examples):
    def run(**variables):
        return subprocess.run(
            [
                os.environ["SEDNN"],
                "explain",
                examples / "attention.graph",
                "--device=h200",
            ],
            capture_output=True,
            text=True,
            env={**os.environ, "SEDNN_CACHE": "", **variables},
        )

    return run


@pytest.fixture
def installed(explain):
    """The files of the real one, and a small library that is no part of it."""
    paths = re.findall(r"calling init: (\S+)", explain(LD_DEBUG="libs").stderr)
    files = {pathlib.Path(path).name: pathlib.Path(path) for path in paths}
    return list(files["libcudnn.so.9"].parent.glob("libcudnn*.so.9")), files[
        "libdl.so.2"
    ]


@pytest.fixture
def stubs(installed, tmp_path):
    folder = tmp_path / "newer"
    folder.mkdir()
    shutil.copy(installed[1], folder / "libcudnn_heuristic.so.9.99.0")
    (folder / "libcudnn_heuristic.so.9").symlink_to("libcudnn_heuristic.so.9.99.0")
    return folder


def link(files, folder):
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file)
    return folder


def test_a_missing_part_is_named_with_both_versions(
    explain, installed, stubs, tmp_path
):
    partial = link(
        [f for f in installed[0] if "heuristic" not in f.name], tmp_path / "partial"
    )
    result = explain(LD_LIBRARY_PATH=f"{partial}:{stubs}")
    assert result.returncode == 1
    assert re.search(r"cuDNN 9\d{4}", result.stderr)
    assert f"{partial}/libcudnn_heuristic.so.9" in result.stderr
    assert f"{stubs}/libcudnn_heuristic.so.9.99.0" in result.stderr


def test_a_stray_part_earlier_on_the_path_is_passed_over(
    explain, installed, stubs, tmp_path
):
    result = explain(
        LD_LIBRARY_PATH=f"{stubs}:{link(installed[0], tmp_path / 'whole')}"
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"(?s)matmul +cudnn.*attention +hopper", result.stdout)


def test_every_part_of_the_same_release_is_loaded_from_its_folder(
    explain, installed, tmp_path
):
    whole = link(installed[0], tmp_path / "whole")
    release = (whole / "libcudnn.so.9").resolve().name.removeprefix("libcudnn")
    shutil.copy(installed[1], tmp_path / f"libcudnn_future{release}")
    (whole / "libcudnn_future.so.9").symlink_to(tmp_path / f"libcudnn_future{release}")
    (whole / "libcudnn_stale.so.9.1.0").write_text("Another release left it behind.")
    (whole / "libcudnn_stale.so.9").symlink_to("libcudnn_stale.so.9.1.0")
    result = explain(LD_LIBRARY_PATH=str(whole), LD_DEBUG="libs")
    assert result.returncode == 0, result.stderr
    loaded = re.findall(r"calling init: (\S*libcudnn\S*)", result.stderr)
    assert {pathlib.Path(path) for path in loaded} == {
        whole / name
        for name in ["libcudnn_future.so.9", *(file.name for file in installed[0])]
    }

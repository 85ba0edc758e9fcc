"""The example of a compiler backend."""

import os
import subprocess

import pytest


@pytest.mark.parametrize("gpus", ["", pytest.param("0", marks=pytest.mark.gpu)])
def test_a_fresh_process_rebuilds_what_was_tuned(tmp_path, gpus):
    def backend(command):
        return subprocess.check_output(
            [os.environ["SEDNN_BACKEND"], command, tmp_path / "algorithms"],
            env={**os.environ, "SEDNN_CACHE": "", "CUDA_VISIBLE_DEVICES": gpus},
            text=True,
        )

    assert backend("tune").count("The fastest of") == 2
    # 1 and -1, and on the second buffers 2 and -2.
    assert [line[-9:] for line in backend("run").splitlines()] == [
        "3c00 bc00",
        "4000 c000",
    ]

"""Lets pip build the package, through `./dev wheel`."""

import os
import pathlib
import subprocess


def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: str | None = None,
) -> str:
    # pip's isolation would hide the tools' own packages from them.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    try:
        printed = subprocess.check_output(
            ["./dev", "wheel", wheel_directory], env=environment, text=True
        )
    finally:
        subprocess.run(["./dev", "bazel", "shutdown"], env=environment)
    return pathlib.Path(printed.splitlines()[-1]).name

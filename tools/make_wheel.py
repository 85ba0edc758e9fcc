"""Called by `./dev wheel DIR`: packs the package, with the libraries that it needs."""

import os
import pathlib
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib

from pyproject_metadata import StandardMetadata

from tools import licences

# Python 3.11 takes the first extension, and later ones take the second.
EXTENSIONS = ("_native.cpython-311-x86_64-linux-gnu.so", "_native.abi3.so")
GENERATED = ("_native.pyi", "_ops.py")
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp311-abi3-linux_x86_64\n"
XLA_NOTICE = "xla: the headers of its FFI, from jaxlib, https://github.com/openxla/xla"


def run(*command: object) -> None:
    done = subprocess.run([str(word) for word in command], capture_output=True)
    if done.returncode != 0:
        sys.exit((done.stdout + done.stderr).decode())


def stage_package(package: pathlib.Path) -> None:
    stale = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree("python/sednn", package, ignore=stale)
    for name in GENERATED + EXTENSIONS:
        shutil.copyfile(f"bazel-bin/python/{name}", package / name)
    run("strip", *(package / name for name in EXTENSIONS))


def stage_licences(folder: pathlib.Path) -> None:
    licences.stage(folder, licences.LIBRARY + licences.EXTENSION, [XLA_NOTICE])
    packages = pathlib.Path(os.environ["JAXLIB_PATH"], "lib/python3.12/site-packages")
    (jaxlib,) = packages.glob("jaxlib-*.dist-info/licenses")
    shutil.copytree(jaxlib, folder / "xla")


def stage_metadata(root: pathlib.Path) -> None:
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())
    version = runpy.run_path("python/sednn/version.py")["__version__"]
    project["project"] |= {"version": version, "dynamic": []}
    metadata = StandardMetadata.from_pyproject(project)
    info = root / f"sednn-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_bytes(bytes(metadata.as_rfc822()))
    (info / "WHEEL").write_text(WHEEL)
    stage_licences(info / "licenses")
    with (info / "entry_points.txt").open("w") as file:
        groups = {"console_scripts": metadata.scripts, **metadata.entrypoints}
        for group, entries in groups.items():
            print(f"[{group}]", file=file)
            for name, target in entries.items():
                print(f"{name} = {target}", file=file)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        stage_package(folder / "root/sednn")
        stage_metadata(folder / "root")
        run("wheel", "pack", "--dest-dir", folder, folder / "root")
        # Abseil's libraries get names of their own, so no other copy is mistaken.
        (plain,) = folder.glob("*.whl")
        run("auditwheel", "repair", "--wheel-dir", folder / "whole", plain)
        (whole,) = folder.glob("whole/*.whl")
        pathlib.Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        print(shutil.copy(whole, sys.argv[1]))


if __name__ == "__main__":
    main()

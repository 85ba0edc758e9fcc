"""Called by `./dev wheel DIR`: packs the package, with the libraries that it needs."""

import json
import os
import pathlib
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib

from pyproject_metadata import StandardMetadata

# Python 3.11 takes the first extension, and later ones take the second.
EXTENSIONS = ("_native.cpython-311-x86_64-linux-gnu.so", "_native.abi3.so")
GENERATED = ("_native.pyi", "_ops.py")
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp311-abi3-linux_x86_64\n"

# The conda packages whose code is bundled, linked statically or compiled from headers.
CONDA_PACKAGES = (
    "cli11",
    "dlpack",
    "eigen",
    "libabseil",
    "libprotobuf-static",
    "nanobind",
    "nlohmann_json",
    "xxhash",
)
# Under the toolkit's folder, by how it was installed.
CUDA_LICENCES = ("EULA.txt", "LICENSE", "*/nvidia_cuda_runtime-*/licenses/License.txt")
NOTICE = """\
This wheel holds code from the projects below, unchanged. Each has its licence in the
folder of its name.

{projects}
xla: the headers of its FFI, from jaxlib, https://github.com/openxla/xla
cuda: its runtime, in a build for GPUs, https://docs.nvidia.com/cuda/eula
"""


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


def stage_conda_licence(name: str, folder: pathlib.Path) -> str:
    """Copies it from conda's cache of packages, and returns the package's notice."""
    prefix = pathlib.Path(os.environ["CONDA_PREFIX"])
    (path,) = prefix.glob(f"conda-meta/{name}-[0-9]*.json")
    record = json.loads(path.read_text())
    info = pathlib.Path(record["link"]["source"], "info")
    if not (info / "licenses").is_dir():
        sys.exit(
            f"dev: the licence of {name} has gone from conda's cache. "
            f"Remove {prefix}, and the next build fetches it again."
        )
    shutil.copytree(info / "licenses", folder / name)
    home = json.loads((info / "about.json").read_text())["home"]
    return f"{name}: {record['version']}, {home}"


def stage_licences(folder: pathlib.Path) -> None:
    notices = [stage_conda_licence(name, folder) for name in CONDA_PACKAGES]
    (folder / "NOTICE").write_text(NOTICE.format(projects="\n".join(notices)))
    packages = pathlib.Path(os.environ["JAXLIB_PATH"], "lib/python3.12/site-packages")
    (jaxlib,) = packages.glob("jaxlib-*.dist-info/licenses")
    shutil.copytree(jaxlib, folder / "xla")
    named = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME")
    toolkit = pathlib.Path(named or "/usr/local/cuda")
    if found := [path for pattern in CUDA_LICENCES for path in toolkit.glob(pattern)]:
        (folder / "cuda").mkdir()
        shutil.copyfile(found[0], folder / "cuda/EULA.txt")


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

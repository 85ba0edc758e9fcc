"""Gathers the licences of the code that the wheel and the installed library hold."""

import json
import os
import pathlib
import shutil
import sys
from collections.abc import Iterable

# The conda packages whose code is bundled, linked statically or compiled from headers.
LIBRARY = ("eigen", "libabseil", "libprotobuf-static", "nlohmann_json", "xxhash")
EXTENSION = ("cli11", "dlpack", "nanobind")

# Under the toolkit's folder, by how it was installed.
_CUDA_LICENCES = ("EULA.txt", "LICENSE", "*/nvidia_cuda_runtime-*/licenses/License.txt")
_NOTICE = """\
This build of sednn holds code from the projects below, unchanged. Each has its licence
in the folder of its name.

{projects}
cuda: its runtime, in a build for GPUs, https://docs.nvidia.com/cuda/eula
"""


def _stage_conda_licence(name: str, folder: pathlib.Path) -> str:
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


def stage(
    folder: pathlib.Path, packages: Iterable[str], more_notices: Iterable[str] = ()
) -> None:
    notices = [_stage_conda_licence(name, folder) for name in sorted(packages)]
    projects = "\n".join([*notices, *more_notices])
    (folder / "NOTICE").write_text(_NOTICE.format(projects=projects))
    named = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME")
    toolkit = pathlib.Path(named or "/usr/local/cuda")
    if found := [path for pattern in _CUDA_LICENCES for path in toolkit.glob(pattern)]:
        (folder / "cuda").mkdir()
        shutil.copyfile(found[0], folder / "cuda/EULA.txt")

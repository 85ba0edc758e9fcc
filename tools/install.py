"""Called by `./dev install PREFIX`: lays out the shared library for C++ projects."""

import os
import pathlib
import re
import runpy
import shutil
import string
import subprocess
import sys
import tempfile

from tools import licences, public_api

VERSION: str = runpy.run_path("python/sednn/version.py")["__version__"]
# Before 1.0, each minor release may change the binary interface.
SERIES = VERSION.rpartition(".")[0]
CONDA = pathlib.Path(os.environ["CONDA_PREFIX"])
# The folders that hold nothing but sednn's files. An install replaces them whole.
OWN_FOLDERS = ("include/sednn", "lib/sednn", "lib/cmake/sednn", "share/licenses/sednn")
# The parts of Abseil that the public headers' inline code calls.
LINKED_ABSEIL = re.compile(
    r"libabsl_(status|statusor|strings|str_format_internal|cord|time|int128|"
    r"raw_logging_internal|throw_delegate)\.so"
)


def patchelf(*arguments: object) -> str:
    return subprocess.check_output(["patchelf", *map(str, arguments)], text=True)


def stage_headers(folder: pathlib.Path, with_cuda: bool) -> None:
    """Each include of the project's own gets the prefix `sednn/`."""
    own = public_api.headers(pathlib.Path())
    for name in own:
        if with_cuda or not name.startswith("cuda/"):
            text = public_api.INCLUDE.sub(
                lambda line: (
                    f'#include "sednn/{line[1]}"' if line[1] in own else line[0]
                ),
                pathlib.Path(name).read_text(),
            )
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    shutil.copytree(public_api.FRONTEND, folder / "frontend")
    shutil.copytree(CONDA / "include/absl", folder / "third_party/absl")


def stage_libraries(folder: pathlib.Path) -> list[str]:
    """Gives the names of Abseil's, which have its version in them."""
    library = folder / f"libsednn.so.{VERSION}"
    (folder / "sednn").mkdir(parents=True)
    shutil.copyfile("bazel-bin/libsednn.so", library)
    subprocess.check_call(["strip", library])
    patchelf("--set-soname", f"libsednn.so.{SERIES}", library)
    patchelf("--set-rpath", "$ORIGIN/sednn", library)
    (folder / f"libsednn.so.{SERIES}").symlink_to(library.name)
    (folder / "libsednn.so").symlink_to(f"libsednn.so.{SERIES}")
    pending = [library]
    while pending:
        for name in patchelf("--print-needed", pending.pop()).split():
            copy = folder / "sednn" / name
            if name.startswith("libabsl_") and not copy.exists():
                shutil.copyfile(CONDA / "lib" / name, copy)
                patchelf("--set-rpath", "$ORIGIN", copy)
                pending.append(copy)
    return sorted(path.name for path in (folder / "sednn").iterdir())


def stage_packages(folder: pathlib.Path, abseil: list[str], with_cuda: bool) -> None:
    linked = list(filter(LINKED_ABSEIL.match, abseil))
    words = {
        "version": VERSION,
        "series": SERIES,
        "abseil": ";".join(linked),
        "abseil_flags": " ".join(f"-l:{name}" for name in linked),
        "definitions": "SEDNN_HAS_CUDA" if with_cuda else "",
        "definition_flags": "-DSEDNN_HAS_CUDA" if with_cuda else "",
    }

    class Template(string.Template):
        delimiter = "@"

    for template in pathlib.Path("tools/packages").iterdir():
        place = folder / ("pkgconfig" if template.suffix == ".pc" else "cmake/sednn")
        place.mkdir(parents=True, exist_ok=True)
        text = Template(template.read_text()).substitute(words)
        (place / template.name).write_text(text)


def move_into(prefix: pathlib.Path, staged: pathlib.Path) -> None:
    for name in OWN_FOLDERS:
        if (prefix / name).exists():
            shutil.rmtree(prefix / name)
    # A running program keeps the library that it has mapped.
    for path in (staged / "lib").glob("libsednn.*"):
        (prefix / "lib" / path.name).unlink(missing_ok=True)
    # `copytree` would also give the folders that exist the staged ones' modes.
    for path in sorted(staged.rglob("*")):
        target = prefix / path.relative_to(staged)
        if path.is_dir():
            target.mkdir(parents=True, exist_ok=True)
        else:
            shutil.copy(path, target, follow_symlinks=False)


def main() -> None:
    prefix, with_cuda = pathlib.Path(sys.argv[1]), sys.argv[2:] == ["cuda"]
    with tempfile.TemporaryDirectory() as name:
        staged = pathlib.Path(name, "root")
        stage_headers(staged / "include/sednn", with_cuda)
        stage_packages(staged / "lib", stage_libraries(staged / "lib"), with_cuda)
        licences.stage(staged / "share/licenses/sednn", licences.LIBRARY)
        try:
            move_into(prefix, staged)
        except OSError as error:
            sys.exit(f"dev: cannot install into {prefix}: {error}")


if __name__ == "__main__":
    main()

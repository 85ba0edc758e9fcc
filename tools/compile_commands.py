"""Writes compile_commands.json for clang-tidy and editors.

Takes Bazel's execution root, and the JSON of `bazel aquery` on standard input.
"""

import json
import os
import pathlib
import subprocess
import sys

GCC_ONLY = {
    "-fno-canonical-system-headers",
    "-Wno-free-nonheap-object",
    "-Wno-maybe-uninitialized",
}


def ask_gcc(question: str) -> str:
    return subprocess.check_output([os.environ["CC"], question], text=True).strip()


def main() -> None:
    execroot = pathlib.Path(sys.argv[1])
    workspace = pathlib.Path.cwd()
    toolchain = [
        f"--sysroot={ask_gcc('-print-sysroot')}",
        f"--gcc-install-dir={os.path.dirname(ask_gcc('-print-libgcc-file-name'))}",
    ]
    entries = {}
    for action in json.load(sys.stdin)["actions"]:
        # The links in the execution root come and go with each build.
        arguments = [
            str(execroot.parents[1] / argument)
            if argument.startswith("external/")
            else argument
            for argument in action["arguments"]
            if argument not in GCC_ONLY
        ]
        source = arguments[arguments.index("-c") + 1]
        if not source.startswith("bazel-out"):
            entries[source] = {
                "directory": str(workspace),
                "file": source,
                "arguments": arguments + toolchain,
            }
    database = json.dumps(list(entries.values()), indent=1)
    (workspace / "compile_commands.json").write_text(database)


if __name__ == "__main__":
    main()

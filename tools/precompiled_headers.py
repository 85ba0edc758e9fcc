"""Precompiles the third-party headers that take two seconds to parse in most sources.

Takes Bazel's output base and the folder for the results, which is on the compiler's own
include path, and the JSON of `bazel aquery` on standard input. Prints Bazel's flags.
"""

import collections
import concurrent.futures
import dataclasses
import hashlib
import json
import os
import pathlib
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence

HEADERS = ("absl/status/statusor.h", "gmock/gmock.h")
CORES = len(os.sched_getaffinity(0))

_LEAST_SOURCES = 4  # Fewer would not repay the seconds that precompiling takes.
# Merged sources' spare files are mostly empty, and a header would cost each a second.
_UNFIT = re.compile(r"^external/|\.pb\.cc$|_merged/spare")
_PATH_OPTIONS = ("-iquote", "-isystem")
_FILE_OPTIONS = ("-c", "-o", "-MF", "-include")


@dataclasses.dataclass(frozen=True)
class Command:
    """The compilation of one source."""

    source: str
    flags: tuple[str, ...]  # They name no file or folder of the project.
    include_paths: tuple[str, ...]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "Command":
        flags, paths, words = [], [], iter(arguments[1:])
        for word in words:
            if word in _FILE_OPTIONS:
                next(words)
            elif word in _PATH_OPTIONS:
                paths += [word, next(words)]
            elif word.startswith("-I"):
                paths.append(word)
            elif not word.startswith(("-MD", "-frandom-seed")):
                flags.append(word)
        return cls(arguments[arguments.index("-c") + 1], tuple(flags), tuple(paths))


@dataclasses.dataclass(frozen=True)
class Precompiled:
    """Some headers, for exactly these flags.

    GCC would accept them under other optimization flags, and silently ignore those.
    """

    headers: tuple[str, ...]
    flags: tuple[str, ...]

    @property
    def name(self) -> str:
        return digest(*self.headers, *self.flags)[:16]

    def build(
        self, compiler: Sequence[str], like: Command, output: pathlib.Path
    ) -> None:
        text = output.with_suffix(".source")
        text.write_text("".join(f'#include "{header}"\n' for header in self.headers))
        flags = [*self.flags, *like.include_paths, "-x", "c++-header"]
        unfinished = output.with_suffix(".unfinished")
        subprocess.run([*compiler, *flags, text, "-o", unfinished], check=True)
        unfinished.rename(output)


def digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode()).hexdigest()


def group(
    uses: Iterable[tuple[Command, Sequence[str]]],
) -> dict[Precompiled, list[Command]]:
    """What is worth precompiling, given each command with the headers that it may take."""
    groups = collections.defaultdict(list)
    for command, headers in uses:
        flags = tuple(f for f in command.flags if not f.startswith("-DSEDNN_"))
        groups[Precompiled(tuple(headers), flags)].append(command)
    return {p: c for p, c in groups.items() if p.headers and len(c) >= _LEAST_SOURCES}


def _reachable_headers(command: Command) -> list[str]:
    folders = [pathlib.Path(path) for path in command.include_paths]
    return [h for h in HEADERS if any((folder / h).exists() for folder in folders)]


def main() -> None:
    os.chdir(sys.argv[1])  # It has the folder `external`.
    folder = pathlib.Path(sys.argv[2])
    commands = {Command.parse(a["arguments"]) for a in json.load(sys.stdin)["actions"]}
    # Bazel's flag picks a source, so one with several commands must go without.
    counts = collections.Counter(command.source for command in commands)
    groups = group(
        (command, _reachable_headers(command))
        for command in sorted(commands, key=lambda command: command.source)
        if counts[command.source] == 1 and not _UNFIT.search(command.source)
    )

    def build(precompiled: Precompiled) -> str:
        # GCC reads NAME.h.gch in place of NAME.h. If it cannot, it includes nothing.
        header = folder / f"{precompiled.name}.h"
        header.touch()
        if not (output := header.with_suffix(".h.gch")).exists():
            precompiled.build([os.environ["CC"]], groups[precompiled][0], output)
        sources = "|".join(re.escape(command.source) for command in groups[precompiled])
        return f"--per_file_copt=^({sources})$@-include,{folder.name}/{header.name}"

    with concurrent.futures.ThreadPoolExecutor(CORES) as pool:
        for flag in pool.map(build, groups):
            print(flag)


if __name__ == "__main__":
    main()

"""Runs clang-tidy on each source in compile_commands.json that has not passed before.

Takes a folder, where a pass leaves an empty file. Its name is a hash of the checks, the
flags, and the contents of the source and of every header that it includes.
"""

import collections
import concurrent.futures
import functools
import hashlib
import json
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from tools.merge_sources import join, partition
from tools.precompiled_headers import CORES, HEADERS, Command, digest, group

CLANG = ("clang-22", "-fpch-instantiate-templates")
DATABASE = "compile_commands.json"


def included_files() -> dict[str, list[str]]:
    """By source. One that does not preprocess is missing, and clang-tidy will say why."""
    scan = ["clang-scan-deps", "--format=experimental-full", "-j", str(CORES)]
    found = subprocess.run(
        [*scan, f"--compilation-database={DATABASE}"], capture_output=True
    )
    return {
        command["input-file"]: command["file-deps"]
        for unit in json.loads(found.stdout)["translation-units"]
        for command in unit["commands"]
    }


@functools.cache
def hash_of(path: str) -> str:
    return hashlib.sha256(pathlib.Path(path).read_bytes()).hexdigest()


def precompile(
    commands: Sequence[Command],
    included: dict[str, list[str]],
    folder: pathlib.Path,
    pool: concurrent.futures.Executor,
) -> dict[str, pathlib.Path]:
    """The precompiled header of each source that gets one.

    It holds only what the source includes anyway. The build is not so careful, so this is
    where a missing include is found.
    """

    def headers_of(command: Command) -> list[str]:
        files = included.get(command.source, [])
        return [h for h in HEADERS if any(file.endswith(f"/{h}") for file in files)]

    paths: dict[str, pathlib.Path] = {}
    builds = []
    for precompiled, users in group((c, headers_of(c)) for c in commands).items():
        path = folder / f"{precompiled.name}.pch"
        builds.append(pool.submit(precompiled.build, CLANG, users[0], path))
        paths |= {command.source: path for command in users}
    for build in builds:
        build.result()
    return paths


def batches(
    commands: Sequence[Command], headers: dict[str, pathlib.Path]
) -> list[list[Command]]:
    """The sources to check as one, since the checks spend most of their time in headers.

    Those without a precompiled header stay alone, where a missing include shows.
    """
    alike: dict[object, dict[str, Command]] = collections.defaultdict(dict)
    for command in commands:
        key = headers.get(command.source, command.source)
        alike[key, command.flags, command.include_paths][command.source] = command
    found = [
        [c[s] for s in sources] for c in alike.values() for sources in partition(c)
    ]
    return sorted(found, key=len, reverse=True)


def main() -> None:
    passes = pathlib.Path(sys.argv[1])
    passes.mkdir(parents=True, exist_ok=True)
    entries = json.loads(pathlib.Path(DATABASE).read_text())
    commands = [Command.parse(entry["arguments"]) for entry in entries]
    included = included_files()
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)

    def pass_of(command: Command) -> pathlib.Path:
        files = [".clang-tidy", command.source, *included.get(command.source, [])]
        contents = map(hash_of, files)
        return passes / digest(version, command.source, *command.flags, *contents)

    todo = {c: path for c in commands if not (path := pass_of(c)).exists()}
    print(f"clang-tidy: {len(todo)} of {len(commands)} sources are to be checked")
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ThreadPoolExecutor(CORES) as pool,
    ):
        headers = precompile(list(todo), included, pathlib.Path(folder), pool)

        def tidy(
            source: pathlib.Path, like: Command
        ) -> subprocess.CompletedProcess[str]:
            call = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(source)]
            call += ["--", *like.flags, *like.include_paths]
            if header := headers.get(like.source):
                call += ["-include-pch", str(header)]
            return subprocess.run(call, capture_output=True, text=True)

        def check(batch: Sequence[Command]) -> bool:
            source = pathlib.Path(batch[0].source)
            if batch[1:]:
                source = pathlib.Path(folder, f"{digest(batch[0].source)}.cc")
                source.write_text(join(command.source for command in batch))
            done = tidy(source, batch[0])
            if done.returncode == 0:
                for command in batch:
                    if command.source in included:
                        todo[command].touch()
                return True
            if batch[1:]:
                # Joining may be at fault, so only a source by itself can fail.
                half = len(batch) // 2
                return check(batch[:half]) & check(batch[half:])
            print(done.stdout + done.stderr, flush=True)
            return False

        verdicts = list(pool.map(check, batches(list(todo), headers)))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()

"""Times sednn beside the peers that are installed.

Workloads compile side by side, and each is timed while the others are frozen.
Costs run first, one at a time.
"""

import argparse
import contextlib
import dataclasses
import math
import pathlib
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import torch

from benchmarks.harness import device, figures, pool
from benchmarks.harness.figures import NOT_INSTALLED, NOT_RUN, OURS, OUT_OF_TIME
from benchmarks.harness.peers import MODEL_CONTENDERS
from benchmarks.harness.steps import NEW_SHAPE_CONTENDERS
from benchmarks.harness.workload import Model, NewShapes
from benchmarks.workloads.catalog import (
    FAMILY_OF,
    LARGE_BYTES,
    SHARES,
    SHRINKABLE,
    SWEEP,
    WORKLOADS,
)

COSTS = ("launch_cost", "python_launch", "first_result", "host")


@dataclasses.dataclass(frozen=True)
class Task:
    name: str  # Of a workload or a cost.
    contenders: tuple[str, ...] = ()  # By default all.

    @property
    def label(self) -> str:
        return ".".join([self.name, *self.contenders])


def separate_contenders(name: str) -> Sequence[str]:
    """Those of a model, which each get a process. Other workloads have none."""
    if isinstance(WORKLOADS.get(name), NewShapes):
        return NEW_SHAPE_CONTENDERS
    return MODEL_CONTENDERS if isinstance(WORKLOADS.get(name), Model) else ()


def tasks_of(argument: str, known: Sequence[str]) -> list[Task]:
    name, _, listed = argument.partition(":")
    if name not in known:
        raise ValueError(f"{name} is no workload or cost that runs here; see --help")
    chosen = tuple(filter(None, listed.split(",")))
    separate = separate_contenders(name)
    if chosen and name in COSTS:
        raise ValueError(f"the contenders of the cost {name} cannot be chosen")
    if not separate:
        return [Task(name, chosen)]
    if not set(chosen) <= set(separate):
        raise ValueError(f"the contenders of {name} are {', '.join(separate)}")
    return [Task(name, (who,)) for who in chosen or separate]


class Batch:
    """Runs tasks, and gathers their figures."""

    def __init__(self, flags: argparse.Namespace, scratch: pathlib.Path) -> None:
        self._flags, self._scratch = flags, scratch
        self._began = time.monotonic()
        self._logs: pathlib.Path = flags.json.with_name(f"{flags.json.stem}_logs")
        self._logs.mkdir(parents=True, exist_ok=True)
        self.figures = figures.Figures(flags.json)
        self.failed: list[str] = []

    def _file_of(self, task: Task) -> pathlib.Path:
        return self._logs / f"{task.label}.json"

    def _job(self, task: Task) -> pool.Job:
        python, output = [sys.executable, "-u", "-m"], f"--json={self._file_of(task)}"
        if task.name in COSTS:
            return pool.Job(
                task.label, [*python, f"benchmarks.costs.{task.name}", output]
            )
        caches = self._scratch / task.label
        environment = {
            "SEDNN_CACHE": f"{caches}/sednn",
            "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
            "TRITON_CACHE_DIR": f"{caches}/triton",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "OMP_NUM_THREADS": "1",
            device.SHRUNKEN: "1" if self._flags.cpu else "",
            device.SEED: str(self._flags.seed),
        }
        # For a few kernels, starting a pool of compilers costs more than it saves.
        if self._flags.jobs > 1 and not separate_contenders(task.name):
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        worker = [*python, "benchmarks.harness.worker", output]
        command = [*worker, task.name, *task.contenders]
        return pool.Job(
            task.label, command, environment, large=SHARES.get(task.name, 0)
        )

    def _mark(self, task: Task, contenders: Sequence[str], why: str) -> None:
        for who in contenders:
            self.figures.add(task.name, FAMILY_OF[task.name], who, {"absent": why})

    def expect(self, task: Task) -> None:
        """Until it has figures, its contenders stand as having run out of time."""
        self._file_of(task).unlink(missing_ok=True)
        if task.name not in COSTS:
            self._mark(task, separate_contenders(task.name), NOT_RUN)
            self._mark(task, task.contenders or [OURS], OUT_OF_TIME)

    def _gather(self, task: Task) -> None:
        if self._file_of(task).exists():
            self.figures.join(self._file_of(task))

    def _finish(self, task: Task, job: pool.Job, status: int | None) -> None:
        self._gather(task)
        if status and task.name not in COSTS:
            absences = self.figures.rows[task.name].absences()
            own = task.contenders or absences
            self._mark(
                task, [x for x in own if absences.get(x) == OUT_OF_TIME], "failed"
            )
        if status != 0:
            self.failed.append(task.name)
        news = "is done" if status == 0 else OUT_OF_TIME
        if status:
            news = f"failed; see {pool.log_of(job, self._logs)}"
        print(
            f"{time.monotonic() - self._began:5.0f} s  {task.label} {news}", flush=True
        )

    def run(self, tasks: Sequence[Task], width: int, most_large: int = 1) -> None:
        by_label = {task.label: task for task in tasks}
        jobs = map(self._job, by_label.values())
        deadline = self._began + self._flags.seconds
        endings = pool.run(jobs, self._logs, width, most_large, deadline)
        try:
            with contextlib.closing(endings):
                for job, status in endings:
                    self._finish(by_label.pop(job.name), job, status)
        finally:  # After Ctrl-C, too.
            for task in by_label.values():
                self._gather(task)


def most_large() -> int:
    memory: int = torch.cuda.get_device_properties().total_memory
    return max(1, memory // LARGE_BYTES)


def incomplete(rows: dict[str, figures.Row]) -> Iterator[str]:
    """Those in which a contender failed, or sednn had no peer."""
    for name, row in rows.items():
        absences = set(row.absences().values())
        alone = NOT_INSTALLED in absences and row.ratio() is None
        if alone or not absences <= {NOT_INSTALLED, NOT_RUN}:
            yield name


def without_sweep(names: Sequence[str]) -> list[str]:
    return [name for name in names if FAMILY_OF.get(name) != SWEEP]


def print_worst_first(rows: dict[str, figures.Row]) -> None:
    for name in sorted(rows, key=lambda name: rows[name].ratio() or 0):
        print(f"{name:32}{rows[name]}")
    if ratios := [ratio for row in rows.values() if (ratio := row.ratio())]:
        mean = statistics.geometric_mean(ratios)
        print(f"The geometric mean of {len(ratios)} is {mean:.2f}.")


def argument_parser() -> argparse.ArgumentParser:
    names = " ".join(without_sweep([*COSTS, *WORKLOADS]))
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"The names: {names}; and op_random_N for the sweep"
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME[:CONTENDER,...]", help="by default all")
    add(
        "--json",
        type=pathlib.Path,
        default="benchmarks.json",
        help="a file for all the figures; the logs go to a folder beside it",
    )
    add("--jobs", type=int, default=pool.cores(), help="how many compile at once")
    add("--seconds", type=float, default=math.inf, help="stop after so long")
    add("--seed", type=int, default=0, help="of the random workloads")
    add("--cpu", action="store_true", help="try shrunken workloads without a GPU")
    return parser


def main() -> None:
    parser = argument_parser()
    flags = parser.parse_args()
    known = SHRINKABLE if flags.cpu else [*COSTS, *WORKLOADS]
    if flags.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        names = flags.names or without_sweep(known)
        tasks = [task for x in names for task in tasks_of(x, known)]
    except ValueError as error:
        parser.error(str(error))
    workloads = [task for task in tasks if task.name not in COSTS]
    if workloads and not (flags.cpu or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU; --cpu tries shrunken workloads without one")

    pool.unwind_when_terminated()
    with tempfile.TemporaryDirectory() as scratch:
        batch = Batch(flags, pathlib.Path(scratch))
        for task in tasks:
            batch.expect(task)
        batch.run([task for task in tasks if task.name in COSTS], 1)
        if workloads:
            batch.run(workloads, flags.jobs, flags.jobs if flags.cpu else most_large())
    print_worst_first(batch.figures.rows)
    if failed := dict.fromkeys([*batch.failed, *incomplete(batch.figures.rows)]):
        sys.exit(f"These, or a peer of theirs, did not finish: {' '.join(failed)}")


if __name__ == "__main__":
    main()

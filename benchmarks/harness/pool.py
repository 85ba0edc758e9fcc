"""Runs programs side by side, and freezes all the others while one of them is timing.

As a command, it reads a job from each line of its input: a name, and a shell command.
"""

import argparse
import contextlib
import dataclasses
import math
import os
import pathlib
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

# The variable that names a job's socket. A turn lasts as long as a connection to it.
_SOCKET = "SEDNN_POOL_SOCKET"
_LONGEST_TURN = 300  # Seconds. A job that takes longer is killed.


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    large: int = 0  # As how many of `most_large` its memory counts.


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """The pool's other jobs are frozen inside. It may be nested, or used with no pool."""
    address = os.environ.pop(_SOCKET, None)
    if address is None:
        yield
        return
    try:
        with socket.socket(socket.AF_UNIX) as turn:
            turn.connect(address)
            if not turn.recv(1):
                raise RuntimeError("the pool has ended")
            yield
            turn.shutdown(socket.SHUT_RDWR)  # Even if a forked child still holds it.
    finally:
        os.environ[_SOCKET] = address


def cores() -> int:
    return len(os.sched_getaffinity(0))


def log_of(job: Job, logs: pathlib.Path) -> pathlib.Path:
    return logs / f"{job.name}.log"


class _Running:
    def __init__(self, job: Job, address: str, logs: pathlib.Path) -> None:
        self.job = job
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(address)
        self.listener.listen()
        with log_of(job, logs).open("w") as log:
            self.process = subprocess.Popen(
                job.command,
                env={**os.environ, **job.environment, _SOCKET: address},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # So that signals reach its compilers too.
            )

    def fileno(self) -> int:
        return self.listener.fileno()

    def send(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def end(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()
        self.listener.close()


def _give_turn(asker: _Running, running: Sequence[_Running], deadline: float) -> None:
    others = [other for other in running if other is not asker]
    with asker.listener.accept()[0] as turn:
        for other in others:
            other.send(signal.SIGSTOP)
        with contextlib.suppress(ConnectionError):  # It died while it waited.
            turn.send(b".")
        seconds = max(0, min(_LONGEST_TURN, deadline - time.monotonic()))
        if not select.select([turn], [], [], seconds)[0]:
            asker.send(signal.SIGKILL)
        for other in others:
            other.send(signal.SIGCONT)


def run(
    jobs: Iterable[Job],
    logs: pathlib.Path,
    width: int,
    most_large: int = 1,
    deadline: float = math.inf,
) -> Generator[tuple[Job, int | None], None, None]:
    """Starts the jobs in order, `width` at a time, and gives each with its exit status.

    At `deadline`, on the monotonic clock, the rest are killed and given with None.
    """
    logs.mkdir(parents=True, exist_ok=True)
    waiting = list(jobs)
    running: list[_Running] = []
    with tempfile.TemporaryDirectory() as sockets:
        try:
            while (waiting or running) and time.monotonic() < deadline:
                for done in [x for x in running if x.process.poll() is not None]:
                    running.remove(done)
                    done.end()
                    yield done.job, done.process.returncode
                for job in list(waiting):
                    large = job.large + sum(x.job.large for x in running)
                    if len(running) < width and large <= max(most_large, job.large):
                        waiting.remove(job)
                        running.append(_Running(job, f"{sockets}/{len(waiting)}", logs))
                for asker in select.select(running, [], [], 0.05)[0]:
                    if time.monotonic() < deadline:
                        _give_turn(asker, running, deadline)
        finally:
            for unfinished in running:
                unfinished.end()
    for job in [*(x.job for x in running), *waiting]:
        yield job, None


def unwind_when_terminated() -> None:
    """Makes SIGTERM end the jobs too, as Ctrl-C does."""

    def unwind(number: int, _: object) -> None:
        # `timeout` sends two, and the second would stop the ending of the jobs.
        signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, unwind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=pathlib.Path, help="a folder for each job's log")
    logs = parser.parse_args().logs
    lines = (line.strip().partition(" ") for line in sys.stdin if line.strip())
    jobs = [Job(name, ["bash", "-c", command]) for name, _, command in lines]
    unwind_when_terminated()
    failed = False
    with contextlib.closing(run(jobs, logs, cores())) as endings:
        for job, status in endings:
            if status != 0:
                failed = True
                print(f"{job.name} failed; see {log_of(job, logs)}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()

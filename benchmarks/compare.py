"""Times sednn beside the peers that are installed.

A workload is a replay of one CUDA graph. A cost is a program of its own, in a fresh process.
"""

import contextlib
import json
import pathlib
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch

from benchmarks import (
    attention,
    compiled,
    figures,
    fusions,
    gradients,
    models,
    norms,
    sequences,
    serving,
)
from benchmarks.figures import NOT_INSTALLED
from benchmarks.recorded import Recorded
from benchmarks.timing import capture, copy_roof, peak_bytes, time_interleaved, time_jax
from benchmarks.workload import Peer, Workload, bytes_of, relative_error

WORKLOADS = (
    models.WORKLOADS
    | gradients.WORKLOADS
    | compiled.WORKLOADS
    | attention.WORKLOADS
    | serving.WORKLOADS
    | sequences.WORKLOADS
    | norms.WORKLOADS
    | fusions.WORKLOADS
)

# The modules, with their arguments.
COSTS = {
    "launch_cost": [],
    "python_launch": [],
    "first_result": [],
    "first_norm": [],
    "host": [],
    "compile_time": ["cpu", "h200"],
}


def record(graph: str, workload: Workload) -> tuple[Recorded, tuple[torch.Tensor, ...]]:
    outputs = {
        name: workload.inputs[name].fill_(torch.nan)
        if name in workload.inputs
        else torch.full(x.shape, torch.nan, device="cuda").to(workload.dtype)
        for name, x in workload.expected.items()
    }
    ours = Recorded(
        graph,
        {**workload.inputs, **outputs},
        tuning=workload.tuning,
        allow_tf32=workload.allow_tf32,
    )
    return ours, tuple(outputs.values())


@contextlib.contextmanager
def unless_it_fails(peer: str, left_out: dict[str, str]) -> Iterator[None]:
    """The other contenders still get their figures, beside the reason."""
    try:
        yield
    except ImportError:
        left_out[peer] = NOT_INSTALLED
    except Exception as error:
        traceback.print_exc()
        left_out[peer] = f"failed: {error!r}"[:200]


def measure(workload: Workload) -> dict[str, Any]:
    replays, memory, errors = {}, {}, {}
    left_out: dict[str, str] = {}

    def check(name: str, results: Iterable[torch.Tensor]) -> None:
        error = relative_error(results, workload.expected.values())
        if not error < workload.tolerance:
            raise RuntimeError(f"{name} is wrong: relative error {error:.2g}")
        errors[name] = error

    def enter(name: str, peer: Peer) -> None:
        replay, results = capture(peer)
        replay()
        check(name, results)
        replays[name], memory[name] = replay, peak_bytes(peer)
        kept.append((peer, results))

    kept: list[object] = []  # A replay holds only the addresses of what it uses.
    for name, peer in workload.peers.items():
        with unless_it_fails(name, left_out):
            enter(name, peer)
    if workload.frontend:
        with unless_it_fails("cudnn-frontend", left_out):
            enter("cudnn-frontend", workload.frontend())
    began, pieces = time.monotonic(), ""
    if isinstance(workload.graph, str):
        ours, outputs = record(workload.graph, workload)
        ours()
        check("sednn", outputs)
        replays["sednn"] = ours
        memory["sednn"] = ours.executable.workspace_size + bytes_of(*outputs)
        pieces = ours.executable.explain()
    else:
        enter("sednn", workload.graph)
    compile_seconds = time.monotonic() - began

    samples = time_interleaved(replays)
    if workload.jax:
        with unless_it_fails("JAX", left_out):
            call = workload.jax()
            result = torch.as_tensor(numpy.array(call()).astype("float32"))
            check("JAX", [result.to("cuda")])
            samples["JAX"] = time_jax(call)
    if len(samples) == 1:
        raise RuntimeError(f"no peer ran: {left_out}")
    summary = figures.summarize(samples)
    speed = workload.least_bytes / summary["microseconds"]["sednn"]
    return {
        **summary,
        "share_of_roof": speed / copy_roof(),
        "relative_error": errors,
        "peak_bytes": memory,
        "left_out": left_out,
        "compile_seconds": compile_seconds,
        "pieces": pieces.splitlines(),
    }


def run_cost(name: str, run: dict[str, Any]) -> bool:
    """Adds its figures to `run`, even those of a program that then failed."""
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "costs.json")
        module = [sys.executable, "-m", f"benchmarks.{name}"]
        done = subprocess.run([*module, *COSTS[name], f"--json={path}"])
        if path.exists():
            run["costs"] |= json.loads(path.read_text())["costs"]
    return done.returncode == 0


def set_up_gpu() -> dict[str, Any]:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    setup = {
        "gpu": torch.cuda.get_device_name(),
        "pytorch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
        "copy GB/s": round(copy_roof() / 1000),
    }
    print(*(f"{key} {value}" for key, value in setup.items()), sep=", ")
    return setup


def run_workload(name: str, run: dict[str, Any]) -> bool:
    try:
        if "gpu" not in run:
            run |= set_up_gpu()
        result = run["results"][name] = measure(WORKLOADS[name]())
    except Exception:  # The other workloads still get their figures.
        traceback.print_exc()
        return False
    times = ", ".join(f"{who} {us:.1f}" for who, us in result["microseconds"].items())
    share = result["share_of_roof"]
    roof = f", {share:.0%} of the copy roof" if share else ""
    print(
        f"{name:28} {result['ratio']:.3f} of the fastest peer{roof}; us: {times}",
        flush=True,
    )
    for peer, reason in result["left_out"].items():
        print(f"  without {peer}: {reason}", flush=True)
    return set(result["left_out"].values()) <= {NOT_INSTALLED}


def main() -> None:
    known = [*COSTS, *WORKLOADS]
    parser = figures.argument_parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(known)}")
    flags = parser.parse_args()
    for name in set(flags.names) - set(known):
        parser.error(f"unknown workload or cost {name}")

    run: dict[str, Any] = {"results": {}, "costs": {}}
    failed = []
    # Costs go first, while this process holds no GPU and no compiler's threads.
    for name in sorted(flags.names or known, key=WORKLOADS.__contains__):
        if not (run_cost if name in COSTS else run_workload)(name, run):
            failed.append(name)
        if flags.json and (run["results"] or run["costs"]):
            flags.json.write_text(json.dumps(run, indent=1))
    if failed:
        raise SystemExit(f"These, or a peer of theirs, failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()

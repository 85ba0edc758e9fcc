"""Times workloads beside the peers that are installed, each as a replay of one CUDA graph."""

import argparse
import contextlib
import json
import pathlib
import statistics
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch

from benchmarks import (
    attention,
    compiled,
    fusions,
    gradients,
    models,
    norms,
    sequences,
    serving,
)
from benchmarks.recorded import Recorded
from benchmarks.timing import capture, copy_roof, peak_bytes, time_interleaved, time_jax
from benchmarks.workload import Peer, Workload, bytes_of, relative_error

NOT_INSTALLED = "not installed"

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
    medians = {name: statistics.median(times) for name, times in samples.items()}
    theirs = [median for name, median in medians.items() if name != "sednn"]
    if not theirs:
        raise RuntimeError(f"no peer ran: {left_out}")
    return {
        "ratio": min(theirs) / medians["sednn"],
        "share_of_roof": workload.least_bytes / medians["sednn"] / copy_roof(),
        "microseconds": medians,
        "quartiles": {name: statistics.quantiles(t) for name, t in samples.items()},
        "relative_error": errors,
        "peak_bytes": memory,
        "left_out": left_out,
        "compile_seconds": compile_seconds,
        "pieces": pieces.splitlines(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--json", type=pathlib.Path, help="a file for all the figures")
    flags = parser.parse_args()
    for name in set(flags.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {name}")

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
    results, failed = {}, []
    for name in flags.workloads or WORKLOADS:
        try:
            result = results[name] = measure(WORKLOADS[name]())
        except Exception:  # The other workloads still get their figures.
            failed.append(name)
            traceback.print_exc()
            continue
        times = ", ".join(
            f"{who} {us:.1f}" for who, us in result["microseconds"].items()
        )
        share = result["share_of_roof"]
        roof = f", {share:.0%} of the copy roof" if share else ""
        print(
            f"{name:28} {result['ratio']:.3f} of the fastest peer{roof}; us: {times}",
            flush=True,
        )
        for peer, reason in result["left_out"].items():
            print(f"  without {peer}: {reason}", flush=True)
        if set(result["left_out"].values()) - {NOT_INSTALLED}:
            failed.append(name)
        if flags.json:
            flags.json.write_text(json.dumps({**setup, "results": results}, indent=1))
    if failed:
        raise SystemExit(
            f"These workloads, or a peer of theirs, failed: {' '.join(failed)}"
        )


if __name__ == "__main__":
    main()

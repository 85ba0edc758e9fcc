"""Times workloads beside PyTorch, each as a replay of one CUDA graph."""

import argparse
import json
import pathlib
import statistics
import time
import traceback
from typing import Any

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
from benchmarks.timing import capture, copy_roof, peak_bytes, time_interleaved
from benchmarks.workload import Workload, bytes_of, relative_error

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


def measure(workload: Workload) -> dict[str, Any]:
    contenders = {name: capture(peer) for name, peer in workload.peers.items()}
    memory = {name: peak_bytes(peer) for name, peer in workload.peers.items()}
    began, pieces = time.monotonic(), ""
    if isinstance(workload.graph, str):
        ours, outputs = contenders["sednn"] = record(workload.graph, workload)
        memory["sednn"] = ours.executable.workspace_size + bytes_of(*outputs)
        pieces = ours.executable.explain()
    else:
        contenders["sednn"] = capture(workload.graph)
        memory["sednn"] = peak_bytes(workload.graph)
    compile_seconds = time.monotonic() - began

    errors = {}
    for name, (run, results) in contenders.items():
        run()
        errors[name] = relative_error(results, workload.expected.values())
        if not errors[name] < workload.tolerance:
            raise RuntimeError(f"{name} is wrong: relative error {errors[name]:.2g}")

    samples = time_interleaved({name: run for name, (run, _) in contenders.items()})
    medians = {name: statistics.median(times) for name, times in samples.items()}
    return {
        "ratio": min(medians[name] for name in workload.peers) / medians["sednn"],
        "share_of_roof": workload.least_bytes / medians["sednn"] / copy_roof(),
        "microseconds": medians,
        "quartiles": {name: statistics.quantiles(t) for name, t in samples.items()},
        "relative_error": errors,
        "peak_bytes": memory,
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
        if flags.json:
            flags.json.write_text(json.dumps({**setup, "results": results}, indent=1))
    if failed:
        raise SystemExit(f"These workloads failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()

"""Seconds from a model to its first logits, each in a fresh process.

The clock starts with the imports done, the device open and the weights on it.
A cold start has empty caches, and a warm one those that a cold start left.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

from benchmarks.harness import checks, figures, jax_resnet
from benchmarks.harness.figures import NOT_INSTALLED
from benchmarks.harness.recorded import Recorded
from benchmarks.workloads import networks
from examples.resnet import resnet

READY = "ready"
SAMPLES = 3  # Of a warm start, which is short enough for noise to matter.
PEERS = ("JAX", "torch.compile")
# A run is one of sednn's tunings or a peer, and whether its cache is warm.
Run = tuple[str, bool]
OURS: dict[str, Run] = {
    "untuned": ("off", False),
    "tuned": ("default", False),
    "warm": ("default", True),
}
First = Callable[[], Any]  # Gives the logits on the host.


def on_jax(model: torch.nn.Module, image: torch.Tensor) -> First:
    call = jax_resnet.prepare(networks.for_inference(model), image)
    return lambda: numpy.array(call()).astype("float32")


def on_torch(model: torch.nn.Module, image: torch.Tensor) -> First:
    compiled = torch.compile(networks.for_inference(model), dynamic=False)
    return lambda: compiled(image).cpu()


def on_sednn(
    model: torch.nn.Module, image: torch.Tensor, tuning: Any, cache: str
) -> First:
    graph = resnet(50, 1, "bf16", nhwc=True)
    logits = torch.empty(1, 1000, dtype=torch.bfloat16, device="cuda")
    tensors = {"image": image, "logits": logits, **networks.resnet50_weights(model)}

    def first() -> torch.Tensor:
        recorded = Recorded(graph, tensors, tuning=tuning, cache_directory=cache)
        recorded()
        timed = recorded.executable.candidates_timed
        print(f"{timed} candidates timed; {recorded.stages}")
        return logits.cpu()

    return first


def measure(who: str, cache: str) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, image = networks.resnet50_model(), networks.images(1)
    peers = {"JAX": on_jax, "torch.compile": on_torch}
    try:
        first = (
            peers[who](model, image)
            if who in peers
            else on_sednn(model, image, who, cache)
        )
    except ImportError:
        print(NOT_INSTALLED)
        return
    expected = copy.deepcopy(model).cpu()(image.float().cpu())
    torch.cuda.synchronize()
    print(READY, flush=True)
    sys.stdin.read()
    began = time.monotonic()
    logits = first()
    seconds = time.monotonic() - began
    checks.check([torch.as_tensor(logits)], [expected])
    print(json.dumps([seconds, torch.cuda.get_device_name()]))


def start(who: str, folder: str) -> subprocess.Popen[str]:
    cache = f"{folder}/{who}"
    caches = {
        "CUDA_CACHE_PATH": f"{cache}.cuda",
        "TORCHINDUCTOR_CACHE_DIR": f"{cache}.inductor",
        "TRITON_CACHE_DIR": f"{cache}.triton",
        "JAX_COMPILATION_CACHE_DIR": f"{cache}.jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return subprocess.Popen(
        [sys.executable, "-m", __spec__.name, "--child", who, cache],
        env=os.environ | caches,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_in_turn(kinds: list[Run]) -> tuple[dict[Run, list[float]], str]:
    """Microseconds of each, and the GPU's name. A missing peer has no samples."""
    runs = [(who, warm) for who, warm in kinds for _ in range(SAMPLES if warm else 1)]
    samples: dict[Run, list[float]] = {run: [] for run in kinds}
    with tempfile.TemporaryDirectory() as folder:
        # They start up together, and then each has the machine to itself.
        ready = []
        for run, child in [(run, start(run[0], folder)) for run in runs]:
            said = child.stdout.readline().strip() if child.stdout else ""
            if said == READY:
                ready.append((run, child))
            elif said != NOT_INSTALLED or run[0] not in PEERS:
                sys.exit(f"{run[0]} did not start")
        for (who, warm), child in ready:
            printed = child.communicate("")[0]
            if child.returncode != 0:
                sys.exit(f"{who} failed")
            *notes, last = printed.splitlines()
            seconds, gpu = json.loads(last)
            label = f"{who}, {'warm' if warm else 'cold'}"
            print(f"{label:24}{seconds:.2f} s", *notes, sep="; ", flush=True)
            samples[who, warm].append(seconds * 1e6)
    return samples, gpu


def main() -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    flags = parser.parse_args()
    if flags.alone and flags.json:
        parser.error("--json needs the peers, which --alone leaves out")
    if flags.child:
        measure(*flags.child)
    elif flags.alone:
        run_in_turn([*OURS.values()])
    else:
        theirs = [(peer, warm) for peer in PEERS for warm in (False, True)]
        samples, gpu = run_in_turn([*OURS.values(), *theirs])
        costs = figures.Costs(flags.json, "A first result")
        for label, (tuning, warm) in OURS.items():
            peers = {peer: samples[peer, warm] for peer in PEERS}
            times = {figures.OURS: samples[tuning, warm], **peers}
            costs.add(f"first_result_{label}", gpu, times)


if __name__ == "__main__":
    main()

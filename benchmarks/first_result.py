"""Seconds from a model to its first logits, each in a fresh process.

The clock starts with the imports done, the device open and the weights on it.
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

from benchmarks import figures, jax_resnet, models
from benchmarks.figures import NOT_INSTALLED
from benchmarks.recorded import Recorded
from examples.resnet import resnet

READY = "ready"
SAMPLES = 3  # Of a warm start, which is short enough for noise to matter, and its peer.
# Each figure's name, and its tuning. Runs of one tuning share a cache.
OURS = [("untuned", "off"), ("tuned", "default"), *SAMPLES * [("warm", "default")]]
PEERS = [*SAMPLES * [("JAX", "JAX")], ("torch.compile", "torch.compile")]
First = Callable[[], Any]  # Gives the logits on the host.


def on_jax(model: torch.nn.Module, image: torch.Tensor) -> First:
    call = jax_resnet.prepare(models.for_inference(model), image)
    return lambda: numpy.array(call()).astype("float32")


def on_torch(model: torch.nn.Module, image: torch.Tensor) -> First:
    compiled = torch.compile(models.for_inference(model), dynamic=False)
    return lambda: compiled(image).cpu()


def on_sednn(
    model: torch.nn.Module, image: torch.Tensor, tuning: Any, cache: str
) -> First:
    graph = resnet(50, 1, "bf16", nhwc=True)
    logits = torch.empty(1, 1000, dtype=torch.bfloat16, device="cuda")
    tensors = {"image": image, "logits": logits, **models.resnet50_weights(model)}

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
    model, image = models.resnet50_model(), models.images(1)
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
    error = (torch.as_tensor(logits) - expected).norm() / expected.norm()
    if not error < 3e-2:
        raise RuntimeError(f"{who} is wrong: relative error {error:.2g}")
    print(json.dumps([seconds, torch.cuda.get_device_name()]))


def start(runs: list[tuple[str, str]], folder: str) -> list[subprocess.Popen[str]]:
    cold = {
        "CUDA_CACHE_DISABLE": "1",
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
        "TRITON_CACHE_DIR": f"{folder}/triton",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    command = [sys.executable, "-m", __spec__.name, "--child"]
    return [
        subprocess.Popen(
            [*command, who, f"{folder}/{who}"],
            env=os.environ | cold,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for _, who in runs
    ]


def run_in_turn(runs: list[tuple[str, str]]) -> tuple[dict[str, list[float]], str]:
    """Microseconds by label, and the GPU's name. A missing peer has no samples."""
    samples: dict[str, list[float]] = {label: [] for label, _ in runs}
    with tempfile.TemporaryDirectory() as folder:
        # They start up together, and then each has the machine to itself.
        ready = []
        for (label, _), child in zip(runs, start(runs, folder), strict=True):
            said = child.stdout.readline().strip() if child.stdout else ""
            if said == READY:
                ready.append((label, child))
            elif said != NOT_INSTALLED or label in dict(OURS):
                sys.exit(f"{label} did not start")
        for label, child in ready:
            printed = child.communicate("")[0]
            if child.returncode != 0:
                sys.exit(f"{label} failed")
            *notes, last = printed.splitlines()
            seconds, gpu = json.loads(last)
            print(f"{label:16}{seconds:.2f} s", *notes, sep="; ", flush=True)
            samples[label].append(seconds * 1e6)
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
        run_in_turn(OURS)
    else:
        samples, gpu = run_in_turn(OURS + PEERS)
        theirs = {peer: samples[peer] for peer in dict(PEERS) if samples[peer]}
        missing = {peer: NOT_INSTALLED for peer in dict(PEERS) if peer not in theirs}
        costs = figures.Costs(flags.json)
        for label in dict(OURS):
            times = {"sednn": samples[label], **theirs}
            costs.add(f"first_result_{label}", gpu, times, left_out=missing)


if __name__ == "__main__":
    main()

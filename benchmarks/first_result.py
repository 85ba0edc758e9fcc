"""Seconds from a model to its first logits, each in a fresh process.

The clock starts with the imports done, the device open and the weights on it.
"""

import argparse
import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

from benchmarks import jax_resnet, models
from benchmarks.recorded import Recorded
from examples.resnet import resnet

READY = "ready"
SAMPLES = 3  # Of a warm start, which is short enough for noise to matter, and its peer.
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
        print(f"{timed} candidates timed; {recorded.stages};", end=" ")
        return logits.cpu()

    return first


def measure(who: str, cache: str) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, image = models.resnet50_model(), models.images(1)
    peers = {"JAX": on_jax, "torch.compile": on_torch}
    first = (
        peers[who](model, image) if who in peers else on_sednn(model, image, who, cache)
    )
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
    print(f"{seconds:.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    flags = parser.parse_args()
    if flags.child:
        measure(*flags.child)
        return
    runs = [
        ("sednn, tuning off", "off"),
        ("sednn, default tuning", "default"),
        *SAMPLES * [("sednn, warm cache", "default")],
    ]
    if not flags.alone:
        runs += [*SAMPLES * [("JAX", "JAX")], ("torch.compile", "torch.compile")]
    with tempfile.TemporaryDirectory() as folder:
        cold = {
            "CUDA_CACHE_DISABLE": "1",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            "TRITON_CACHE_DIR": f"{folder}/triton",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        command = [sys.executable, "-m", __spec__.name, "--child"]
        children = [
            subprocess.Popen(
                [*command, who, f"{folder}/{who}"],
                env=os.environ | cold,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for _, who in runs
        ]
        # They start up together, and then each has the machine to itself.
        for (label, _), child in zip(runs, children, strict=True):
            if child.stdout is None or child.stdout.readline().strip() != READY:
                sys.exit(f"{label} did not start")
        for (label, _), child in zip(runs, children, strict=True):
            print(f"{label:24}{child.communicate('')[0]}", end="", flush=True)
            if child.returncode != 0:
                sys.exit(f"{label} failed")


if __name__ == "__main__":
    main()

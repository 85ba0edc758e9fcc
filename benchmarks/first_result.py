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

import torch

from benchmarks import models
from benchmarks.recorded import Recorded
from examples.resnet import resnet

READY = "ready"
First = Callable[[], Any]  # Gives the logits on the host.


def on_jax(model: torch.nn.Module, image: torch.Tensor) -> First:
    import jax
    from jax import lax, nn
    from jax import numpy as jnp

    def load(x: torch.Tensor) -> Any:
        x = x.permute(0, 2, 3, 1) if x.dim() == 4 else x
        return jax.device_put(x.float().cpu().numpy().astype(jnp.bfloat16))

    folded = models.for_inference(model)
    layers = dict(folded.named_modules())

    def forward(w: dict[str, Any], x: Any) -> Any:
        def conv(name: str, x: Any) -> Any:
            padding = [(p, p) for p in layers[name].padding]
            y = lax.conv_general_dilated(
                x,
                w[f"{name}.weight"],
                layers[name].stride,
                padding,
                dimension_numbers=("NHWC", "OHWI", "NHWC"),
            )
            return y + w[f"{name}.bias"]

        x = lax.reduce_window(
            nn.relu(conv("conv1", x)),
            -jnp.inf,
            lax.max,
            (1, 3, 3, 1),
            (1, 2, 2, 1),
            ((0, 0), (1, 1), (1, 1), (0, 0)),
        )
        for block in (name[:-6] for name in layers if name.endswith(".conv3")):
            y = nn.relu(conv(f"{block}.conv2", nn.relu(conv(f"{block}.conv1", x))))
            shortcut = f"{block}.downsample.0"
            x = nn.relu(
                conv(f"{block}.conv3", y)
                + (conv(shortcut, x) if shortcut in layers else x)
            )
        return x.mean((1, 2)) @ w["fc.weight"].T + w["fc.bias"]

    arguments = jax.block_until_ready(
        ({name: load(x) for name, x in folded.state_dict().items()}, load(image))
    )
    return lambda: jax.device_get(jax.jit(forward)(*arguments)).astype("float32")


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
    runs = {
        "sednn, tuning off": "off",
        "sednn, default tuning": "default",
        "sednn, warm cache": "default",
    }
    if not flags.alone:
        runs |= {"JAX": "JAX", "torch.compile": "torch.compile"}
    with tempfile.TemporaryDirectory() as folder:
        cold = {
            "CUDA_CACHE_DISABLE": "1",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            "TRITON_CACHE_DIR": f"{folder}/triton",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        children = {
            label: subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    __spec__.name,
                    "--child",
                    who,
                    f"{folder}/{who}",
                ],
                env=os.environ | cold,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for label, who in runs.items()
        }
        # They start up together, and then each has the machine to itself.
        for label, child in children.items():
            if child.stdout is None or child.stdout.readline().strip() != READY:
                sys.exit(f"{label} did not start")
        for label, child in children.items():
            print(f"{label:24}{child.communicate('')[0]}", end="", flush=True)
            if child.returncode != 0:
                sys.exit(f"{label} failed")


if __name__ == "__main__":
    main()

"""Models as sednn graphs of both passes, beside PyTorch's autograd."""

import copy
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend

from benchmarks import models
from benchmarks.workload import (
    Peer,
    Tensors,
    Workload,
    normal,
    tolerance_beside,
    widened,
)
from examples.llama import llama_gradients
from examples.training import resnet50_gradients


def both_passes(
    forward: Callable[[], torch.Tensor], leaves: Tensors, seed: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    with torch.enable_grad():
        y = forward()
    return y.detach(), *torch.autograd.grad(y, list(leaves.values()), seed)


def by_output(result: str, leaves: Tensors, passes: Peer) -> Tensors:
    names = [result, *(f"{name}.grad" for name in leaves)]
    return dict(zip(names, passes(), strict=True))


def resnet50(batch: int) -> Workload:
    """Everyone keeps f32 parameters, computes in bf16 and updates the statistics."""
    model, image = models.vision("resnet50", batch)
    model.to(image.device)
    labels = torch.randint(1000, (batch,), device=image.device)

    def loss(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        narrow = x.dtype == torch.bfloat16
        # Its cache of converted weights does not survive a CUDA graph's capture.
        with torch.autocast(x.device.type, torch.bfloat16, narrow, cache_enabled=False):
            return F.cross_entropy(model(x), labels)

    def passes(call: Callable[..., torch.Tensor], x: torch.Tensor) -> Peer:
        own = copy.deepcopy(model)
        leaves = dict(own.named_parameters())
        return functools.partial(both_passes, lambda: call(own, x), leaves, None)

    leaves = dict(model.named_parameters())
    expected = by_output("loss", leaves, passes(loss, image.float()))
    eager = passes(loss, image)
    layouts = {f"{name}.grad": torch.empty_like(x) for name, x in leaves.items()}
    layouts["loss"] = torch.empty_like(expected["loss"])
    return Workload(
        graph=resnet50_gradients(batch, "bf16"),
        inputs={
            "image": image,
            "labels": labels.int(),
            **model.state_dict(),
            **layouts,
        },
        expected=expected,
        peers={
            "eager": eager,
            "torch.compile": passes(torch.compile(loss, dynamic=False), image),
        },
        tolerance=tolerance_beside(eager, expected.values()),
    )


def llama_block() -> Workload:
    t = models.llama_tensors()
    leaves = {name: x for name, x in t.items() if name not in ("cos", "sin")}
    seed = normal(*t["x"].shape)

    def passes(call: Callable[..., torch.Tensor], t: Tensors) -> Peer:
        own = {name: t[name].detach().requires_grad_() for name in leaves}
        wide = t["x"].dtype == torch.float32
        backend = SDPBackend.EFFICIENT_ATTENTION if wide else SDPBackend.CUDNN_ATTENTION
        forward = functools.partial(call, {**t, **own}, backend)
        return functools.partial(both_passes, forward, own, seed.to(t["x"].dtype))

    return Workload(
        graph=llama_gradients(2, "bf16"),
        inputs={**t, "y.grad": seed},
        expected=by_output("y", leaves, passes(models.decoder_block, widened(t))),
        peers={
            "eager": passes(models.decoder_block, t),
            "torch.compile": passes(torch.compile(models.decoder_block), t),
        },
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50_b128_training": lambda: resnet50(128),
    "llama_block_training": llama_block,
}

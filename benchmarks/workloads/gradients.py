"""Models as sednn graphs of both passes, beside PyTorch's autograd."""

import copy
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend

from benchmarks.harness.checks import tolerance_beside
from benchmarks.harness.peers import pytorch_forms
from benchmarks.harness.workload import (
    Tensors,
    Workload,
    normal,
    widened,
)
from benchmarks.workloads import networks
from examples.llama import llama_gradients
from examples.training import resnet50_gradients

Passes = Callable[[], tuple[torch.Tensor, ...]]


def both_passes(
    forward: Callable[[], torch.Tensor], leaves: Tensors, seed: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    with torch.enable_grad():
        y = forward()
    return y.detach(), *torch.autograd.grad(y, list(leaves.values()), seed)


def by_output(result: str, leaves: Tensors, passes: Passes) -> Tensors:
    names = [result, *(f"{name}.grad" for name in leaves)]
    return dict(zip(names, passes(), strict=True))


def resnet50(batch: int) -> Workload:
    """Everyone keeps f32 parameters, computes in bf16 and updates the statistics."""
    model, image = networks.vision("resnet50", batch)
    model.to(image.device)
    labels = torch.randint(1000, (batch,), device=image.device)

    def loss(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        narrow = x.dtype == torch.bfloat16
        # Its cache of converted weights does not survive a CUDA graph's capture.
        with torch.autocast(x.device.type, torch.bfloat16, narrow, cache_enabled=False):
            return F.cross_entropy(model(x), labels)

    def passes(call: Callable[..., torch.Tensor], x: torch.Tensor) -> Passes:
        own = copy.deepcopy(model)
        leaves = dict(own.named_parameters())
        return functools.partial(both_passes, lambda: call(own, x), leaves, None)

    leaves = dict(model.named_parameters())
    expected = by_output("loss", leaves, passes(loss, image.float()))
    peers = {who: passes(form, image) for who, form in pytorch_forms(loss).items()}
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
        peers=peers,
        tolerance=tolerance_beside(peers["eager"](), expected.values()),
    )


def llama_block() -> Workload:
    t = networks.llama_tensors()
    leaves = {name: x for name, x in t.items() if name not in ("cos", "sin")}
    seed = normal(*t["x"].shape)

    def passes(call: Callable[..., torch.Tensor], t: Tensors) -> Passes:
        own = {name: t[name].detach().requires_grad_() for name in leaves}
        wide = t["x"].dtype == torch.float32
        backend = SDPBackend.EFFICIENT_ATTENTION if wide else SDPBackend.CUDNN_ATTENTION
        forward = functools.partial(call, {**t, **own}, backend)
        return functools.partial(both_passes, forward, own, seed.to(t["x"].dtype))

    forms = pytorch_forms(networks.decoder_block)
    return Workload(
        graph=llama_gradients(2, "bf16"),
        inputs={**t, "y.grad": seed},
        expected=by_output("y", leaves, passes(networks.decoder_block, widened(t))),
        peers={who: passes(form, t) for who, form in forms.items()},
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50_b128_training": lambda: resnet50(128),
    "llama_block_training": llama_block,
}

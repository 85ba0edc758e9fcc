"""Vision models through `torch.compile(backend="sednn")`, captured in a CUDA graph."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.harness import jax_resnet
from benchmarks.harness.checks import tolerance_beside
from benchmarks.harness.figures import OURS
from benchmarks.harness.peers import numbered, pytorch_forms, through_sednn
from benchmarks.harness.workload import Workload, normal
from benchmarks.workloads import networks

# A model in f32, and its input.
Example = tuple[nn.Module, torch.Tensor]


def unet3d(batch: int) -> Example:
    def stage(inputs: int, outputs: int) -> nn.Module:
        layers = []
        for channels in (inputs, outputs):
            conv = nn.Conv3d(channels, outputs, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm3d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(parts: Any, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in parts.downs:
            skips.append(down(x))
            x = F.max_pool3d(skips[-1], 2)
        x = parts.bottom(x)
        for grow, up in zip(parts.grows, parts.ups, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return parts.head(x)

    widths = (128, 64, 32)
    parts = {
        "downs": nn.ModuleList([stage(1, 32), stage(32, 64), stage(64, 128)]),
        "bottom": stage(128, 256),
        "grows": nn.ModuleList(nn.ConvTranspose3d(2 * n, n, 2, 2) for n in widths),
        "ups": nn.ModuleList(stage(2 * n, n) for n in widths),
        "head": nn.Conv3d(32, 3, 1),
    }
    model = _Model(forward, nn.ModuleDict(parts))
    return model.to(memory_format=torch.channels_last_3d), normal(batch, 1, 96, 96, 96)


class _Model(nn.Module):  # type: ignore[misc]
    def __init__(self, forward: Callable[..., torch.Tensor], parts: nn.Module) -> None:
        super().__init__()
        self._function, self.parts = forward, parts

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._function(self.parts, x)


def passes(call: Any, model: nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The result, and in training the gradients of all matrices and filters.

    Those of vectors are computed too, but some are 0, so no relative error fits them.
    """
    with torch.set_grad_enabled(model.training):
        y = call(x)
    if not model.training:
        return (y,)
    # Unlike y itself, it does not vanish in a last norm's backward.
    seed = y.detach().flip(-1)
    gradients = torch.autograd.grad(y, list(model.parameters()), seed)
    return y.detach(), *(g for g in gradients if g.squeeze().dim() > 1)


def without_dropout(model: nn.Module) -> nn.Module | None:
    """None for a model that has none. These models have it only as stochastic depth."""
    from torchvision.ops import StochasticDepth

    plain = copy.deepcopy(model)
    layers = [x for x in plain.modules() if isinstance(x, StochasticDepth)]
    for layer in layers:
        layer.p = 0.0
    return plain if layers and model.training else None


def contenders(
    model: nn.Module, x: torch.Tensor
) -> dict[str, Callable[[], tuple[torch.Tensor, ...]]]:
    frozen = not model.training
    forms = {
        **pytorch_forms(model, freezing=frozen),
        OURS: through_sednn(model, strict=True, freeze=frozen),
    }
    return {who: functools.partial(passes, f, model, x) for who, f in forms.items()}


def workload(name: str, training: bool) -> Workload:
    model, x = EXAMPLES[name]()
    model = model.to(x.device, torch.bfloat16).train(training)
    plain = without_dropout(model)
    wide = copy.deepcopy(plain or model).float()
    expected = passes(wide, wide, x.float())
    peers = contenders(plain or model, x)
    in_jax = name.startswith("resnet50") and not training
    return Workload(
        graph=peers.pop(OURS),
        inputs={},
        expected=numbered(expected),
        peers=peers,
        jax=(lambda: jax_resnet.prepare(networks.for_inference(wide), x))
        if in_jax
        else None,
        with_dropout=contenders(model, x) if plain else {},
        tolerance=tolerance_beside(peers["eager"](), expected),
    )


EXAMPLES: dict[str, Callable[[], Example]] = {
    "resnet50_b1": lambda: networks.vision("resnet50", 1),
    "resnet50_b128": lambda: networks.vision("resnet50", 128),
    "convnext_tiny": lambda: networks.vision("convnext_tiny", 64),
    "vit_b_16": lambda: networks.vision("vit_b_16", 64),
    "unet3d": lambda: unet3d(2),
}
WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"compiled_{name}{suffix}": functools.partial(workload, name, bool(suffix))
    for name in EXAMPLES
    for suffix in ("", "_training")
    if (name, suffix) != ("resnet50_b1", "_training")
}

"""Holds a compiled model to eager PyTorch."""

import copy

import torch
from torch.utils._pytree import tree_leaves


def compiled(model, dynamic=None, fullgraph=False, **options):
    options = {"strict": True, "tuning": "off", **options}
    return torch.compile(
        model, backend="sednn", dynamic=dynamic, fullgraph=fullgraph, options=options
    )


def block(device):
    """A small convolutional model, and an input for it."""
    model = torch.nn.Sequential(
        torch.nn.Conv2d(4, 8, 3),
        torch.nn.BatchNorm2d(8),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
    )
    return model.to(device), torch.randn(3, 4, 10, 10, device=device)


def tensors_in(result):
    return [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]


def step(call, model, *inputs, **named):
    """The outputs, the gradients of a fixed random loss, and the buffers."""
    inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in inputs]
    model.zero_grad()
    outputs = tensors_in(call(*inputs, **named))
    found = {f"output {i}": y.detach() for i, y in enumerate(outputs)}
    generator = torch.Generator().manual_seed(1)
    terms = [
        (y * torch.randn(y.shape, generator=generator).to(y.device)).sum()
        for y in outputs
        if y.requires_grad
    ]
    if terms:
        sum(terms).backward()
    leaves = [*model.named_parameters(), *enumerate(inputs)]
    found |= {f"gradient {n}": x.grad for n, x in leaves if x.grad is not None}
    return found | {name: x.clone() for name, x in model.named_buffers()}


def assert_near(got, want, bound):
    """Each tensor's L2 error, relative to itself.

    A gradient that is 0 by the mathematics holds only the noise of the others, so it
    counts as a thousandth of the largest.
    """
    assert got.keys() == want.keys()
    norms = {name: x.double().norm().item() for name, x in want.items()}
    floor = (
        max((n for k, n in norms.items() if k.startswith("gradient")), default=0) / 1e3
    )
    for name, x in got.items():
        assert x.shape == want[name].shape, name
        scale = max(norms[name], floor if name.startswith("gradient") else 0)
        error = (x.double() - want[name].double()).norm().item()
        assert error <= bound * scale, f"{name} is off by {error:.3g} in {scale:.3g}"


def assert_matches_eager(model, *inputs, bound=1e-4, options=None, twin=None, **named):
    twin = twin or copy.deepcopy(model)
    got = step(compiled(model, **(options or {})), model, *inputs, **named)
    want = step(twin, twin, *inputs, **named)
    assert [x.dtype for x in got.values()] == [x.dtype for x in want.values()]
    assert_near(got, want, bound)
    return got, want


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)

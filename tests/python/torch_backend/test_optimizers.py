"""A compiled optimizer step is sednn's work, and gives eager's parameters."""

import copy

import pytest
import torch
from eager_comparison import compiled

import sednn
import sednn.torch

OPTIMIZERS = {
    "adamw": lambda p: torch.optim.AdamW(p, 0.1, foreach=True),
    "adam": lambda p: torch.optim.Adam(
        p, 0.1, weight_decay=0.1, amsgrad=True, maximize=True, foreach=True
    ),
    "sgd": lambda p: torch.optim.SGD(p, 0.1, 0.9, nesterov=True, foreach=True),
    "rmsprop": lambda p: torch.optim.RMSprop(p, centered=True, foreach=True),
    "one_by_one": lambda p: torch.optim.AdamW(p, torch.tensor(0.1), foreach=False),
}


def parameters(device):
    shapes = [(8, 40), (40,), (3, 5, 2)]
    return [torch.randn(dims, device=device, requires_grad=True) for dims in shapes]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_match_eager(device, name):
    ours = parameters(device)
    theirs = copy.deepcopy(ours)
    optimizer, eager = OPTIMIZERS[name](ours), OPTIMIZERS[name](theirs)
    step = compiled(lambda: optimizer.step())
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        step()
        eager.step()
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_gradients_are_clipped(device):
    ours = parameters(device)
    for p in ours:
        p.grad = torch.randn_like(p)
    norm = torch.cat([p.grad.flatten() for p in ours]).norm()
    want = [p.grad / norm for p in ours]
    clip = compiled(lambda: torch.nn.utils.clip_grad_norm_(ours, 1.0, foreach=True))
    torch.testing.assert_close(clip(), norm)
    torch.testing.assert_close([p.grad for p in ours], want)


@pytest.mark.usefixtures("h200")
def test_on_a_gpu_adamw_updates_each_tensor_in_place_in_one_launch():
    ours = [torch.randn(256, 256, requires_grad=True) for _ in range(12)]
    for p in ours:
        p.grad = torch.randn_like(p)
    optimizer = OPTIMIZERS["adamw"](ours)
    (graph,) = sednn.torch.explain(lambda: optimizer.step()).forward
    executable = sednn.compile(graph, "h200", tuning="off")
    assert executable.workspace_size < ours[0].nbytes
    passes = [p for p in executable.pieces if p.roofline_microseconds > 0.01]
    assert [p.followers for p in passes] == [11] + [0] * 11

"""The CPU's kernels at sizes that they divide into tasks, against PyTorch in f64."""

import random

import pytest
import torch
import torch.nn.functional as F

import sednn


def check(function, *operands):
    """Both passes, on small integers, whose sums f32 holds exactly."""
    results = []
    compiled = torch.compile(function, backend="sednn", fullgraph=True, dynamic=False)
    for call, dtype in ((compiled, torch.float32), (function, torch.float64)):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in operands]
        y = call(*leaves)
        dy = (torch.arange(y.numel()) * 7 % 5 - 2).view(y.shape).to(dtype)
        results.append([y, *torch.autograd.grad(y, leaves, dy)])
    torch.testing.assert_close(*results, check_dtype=False)


def integers(*dims):
    return torch.randint(-3, 4, dims).float()


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(seed):
    draw = random.Random(seed)
    axes = seed % 3 + 1
    groups, channels, filters = [(1, 3, 5), (19, 1, 1), (2, 130, 3), (3, 1, 131)][
        seed % 4
    ]
    longest = (5000, 130, 70)[axes - 1]
    image = [
        draw.randint(longest // 2, longest),
        *draw.choices(range(9, 20), k=axes - 1),
    ]
    taps = draw.choices(range(1, 5), k=axes)
    options = {
        "stride": draw.choices(range(1, 4), k=axes),
        "padding": draw.choices(range(4), k=axes),
        "dilation": draw.choices(range(1, 3), k=axes),
        "groups": groups,
    }
    conv = getattr(F, f"conv{axes}d")
    x = integers(draw.randint(1, 3), groups * channels, *image)
    check(
        lambda x, w: conv(x, w, **options),
        x,
        integers(groups * filters, channels, *taps),
    )


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
@pytest.mark.parametrize("dims", [(2, 19, 150, 41), (37, 5, 9, 9)])
def test_pooling(pool, dims):
    check(lambda x: pool(x, 3, 2, 1), integers(*dims))


@pytest.mark.parametrize(
    "axes", [(0,), (1,), (3,), (0, 2), (0, 1, 2), (1, 3), (0, 1, 2, 3)]
)
@pytest.mark.parametrize("dims", [(33, 7, 41, 19), (70, 2, 3, 700)])
def test_reductions(dims, axes):
    check(lambda x: x.sum(axes) + x.amax(axes), integers(*dims))


def test_a_loop_rounds_each_value_and_gives_several():
    graph = """
        input x: f32[300,701]
        input b: f32[701]
        output narrow = convert(add(x, b), to=bf16)
        output y = mul(convert(narrow, to=f32), x)"""
    executable = sednn.compile(graph, "cpu")
    x, b = torch.randn(300, 701), torch.randn(701)
    narrow, y = executable(x, b)
    assert torch.equal(narrow, (x + b).bfloat16())
    assert torch.equal(y, (x + b).bfloat16().float() * x)
    assert len(executable.pieces) == 1


def test_a_long_average_has_a_precise_gradient():
    graph = """
        input dy: f32[1,1,5001]
        output dx = avg_pool_backward(dy, input=[1,1,10000], window=5000, stride=1)"""
    dx = sednn.compile(graph, "cpu")(torch.ones(1, 1, 5001))
    assert dx.max() == 1

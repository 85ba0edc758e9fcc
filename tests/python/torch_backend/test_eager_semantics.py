"""A compiled model keeps eager's types, strides, side effects and seeding."""

import copy

import pytest
import torch
from eager_comparison import assert_matches_eager, assert_near, block, compiled, step
from torch import nn
from torch.utils.checkpoint import checkpoint

F = nn.functional


def test_autocast(device):
    model, x = block(device)
    model[0].bias = None  # Before a batch norm, its gradient is only rounding error.
    with torch.autocast(device, torch.bfloat16):
        got, _ = assert_matches_eager(model[:2], x, bound=3e-2)
    assert got["output 0"].dtype == torch.bfloat16


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_have_eagers_strides(device, layout):
    model, x = block(device)
    x = x.to(memory_format=layout).requires_grad_()
    got, want = assert_matches_eager(model.to(memory_format=layout), x)
    assert {k: v.stride() for k, v in got.items()} == {
        k: v.stride() for k, v in want.items()
    }


def test_batch_sizes_change_and_buffers_advance(device):
    model, _ = block(device)
    twin, call = copy.deepcopy(model), compiled(model)
    for batch in (2, 3, 7, 1, 4, 5, 6, 3):
        x = torch.randn(batch, 4, 10, 10, device=device)
        assert_near(step(call, model, x), step(twin, twin, x), 1e-3)
    assert model[1].num_batches_tracked == 8


def test_the_seed_decides_random_numbers(device):
    draw = compiled(
        lambda x: (F.dropout(x, 0.25), torch.randn_like(x), torch.rand_like(x))
    )
    x = torch.ones(40_000, device=device, requires_grad=True)
    torch.manual_seed(5)
    first, second = draw(x), draw(x)
    torch.manual_seed(5)
    for a, b, again in zip(first, second, draw(x), strict=True):
        assert a.equal(again) and not a.equal(b)
    kept, normal, uniform = first
    assert torch.autograd.grad(kept.sum(), x)[0].equal(kept)
    moments = [
        (kept == 0).float().mean(),
        kept.mean(),
        normal.mean(),
        normal.std(),
        uniform.mean(),
    ]
    assert torch.stack(moments).tolist() == pytest.approx(
        [0.25, 1, 0, 1, 0.5], abs=0.02
    )


def test_inputs_are_written_and_views_stay_views(device):
    def update(total, x):
        before = total * 2
        total.add_(x)
        x[1:] = 7
        y = before + total
        return y, y[1:], total.view(2, 2)

    # Neither starts at a multiple of 16 bytes.
    mine, theirs = (torch.arange(9.0, device=device)[1:].view(2, 4) for _ in "ab")
    got, want = compiled(update)(*mine), update(*theirs)
    torch.testing.assert_close((got, mine), (want, theirs))
    assert got[1].data_ptr() == got[0][1:].data_ptr()
    assert got[2].data_ptr() == mine.data_ptr()


def test_a_checkpoint_draws_the_same_mask_again(device):
    def layer(x):
        return F.dropout(x.sin(), 0.5).exp()

    x = torch.rand(100, device=device).add(0.1).requires_grad_()
    y = compiled(lambda x: checkpoint(layer, x, use_reentrant=False), strict=False)(x)
    want = torch.where(y == 1, 0, y * 2 * x.cos())
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], want)


@pytest.mark.parametrize(
    "function",
    [lambda x: (x > 0) ** True, lambda x: x.mT[:1] // x.new_full((2, 3, 3), 2)],
    ids=["type", "strides"],
)
def test_a_result_that_is_traced_unlike_eagers_is_eagers(function):
    x = torch.randn(2, 3, 3)
    got = compiled(function, strict=False)(x)
    torch.testing.assert_close(got, function(x), check_stride=True)

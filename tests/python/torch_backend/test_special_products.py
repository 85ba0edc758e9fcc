"""Grouped, FP8 and integer products, and FP8 tensors."""

import itertools
import math

import pytest
import torch
from eager_comparison import Function, assert_matches_eager, compiled

import sednn.torch

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def halves(device, *dims):
    return torch.randn(dims, device=device).bfloat16().requires_grad_()


@pytest.mark.parametrize("ends", [[8, 8, 40, 48], [0, 0, 0, 48], [48, 48, 48, 48]])
@pytest.mark.parametrize(
    ("a", "b"), [((48, 16), (4, 16, 24)), ((16, 48), (48, 24)), ((4, 24, 16), (16, 48))]
)
def test_grouped_products_and_their_gradients(device, a, b, ends):
    product = Function(lambda a, b, ends: torch._grouped_mm(a, b, ends))
    offsets = torch.tensor(ends, dtype=torch.int32, device=device)
    a, b = halves(device, *a), halves(device, *b)
    assert_matches_eager(product, a, b, offsets, bound=1e-2)


def test_rows_past_the_last_group_reach_no_weight(device):
    x, w = halves(device, 32, 16), halves(device, 2, 16, 8)
    x.data[24:] = math.nan
    ends = torch.tensor([8, 24], dtype=torch.int32, device=device)
    y = compiled(lambda x, w: torch._grouped_mm(x, w, ends))(x, w)
    (dw,) = torch.autograd.grad(y, w, torch.ones_like(y))
    sums = torch.stack([rows.float().sum(0) for rows in (x[:8], x[8:24])])
    torch.testing.assert_close(dw, sums[..., None].expand_as(w).bfloat16())


@pytest.mark.parametrize("dtype", FP8)
def test_casts_to_fp8_round_and_overflow_as_eagers(device, dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16)
    x = torch.cat([every.float(), torch.tensor([464.0001, 61439.99])]).to(device)
    narrow, wide = compiled(lambda x: (y := x.to(dtype), y.t().float()))(x)
    want = x.to(dtype).float()
    for got in (narrow.float(), wide):
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def test_arithmetic_in_fp8_stays_with_pytorch():
    x = torch.randn(4).to(FP8[0])
    (fallback,) = sednn.torch.explain(lambda x: x.abs(), x).fallbacks
    assert fallback.reason == "computes in FP8"


@pytest.mark.parametrize("scales", [((), ()), ((32, 1), (1, 48))])
@pytest.mark.parametrize("dtype", FP8)
def test_scaled_products(device, dtype, scales):
    """Small integers have exact sums also in FP8's tensor cores, which keep 14 bits."""
    a = torch.randint(-4, 5, (32, 16)).to(device, dtype)
    b = torch.randint(-8, 9, (48, 16)).to(device, FP8[0])
    left, right = (torch.rand(dims, device=device) + 0.5 for dims in scales)
    bias = torch.randn(48, device=device).bfloat16()

    def product(a, b):
        return torch._scaled_mm(a, b.t(), left, right, bias, out_dtype=torch.bfloat16)

    want = a.double() @ b.double().t() * left * right + bias
    torch.testing.assert_close(compiled(product)(a, b), want.bfloat16())


@pytest.mark.gpu
def test_products_with_a_scale_for_each_block():
    a, b = torch.randn(2, 256, 512, device="cuda").to(FP8[0])
    left = (torch.rand(4, 256, device="cuda") + 0.5).t()
    right = (torch.rand(2, 4, device="cuda") + 0.5).t()

    def product(a, b):
        return torch._scaled_mm(a, b.t(), left, right, out_dtype=torch.bfloat16)

    blocks = right.repeat_interleave(128, 0).repeat_interleave(128, 1)
    want = (a.double() * left.repeat_interleave(128, 1)) @ (b.double().t() * blocks)
    error = (compiled(product)(a, b) - want).norm() / want.norm()
    assert error < 2**-8


def test_integer_products():
    a, b = torch.randint(-128, 128, (2, 32, 32), dtype=torch.int8)
    assert compiled(lambda a, b: torch._int_mm(a, b))(a, b).equal(a.int() @ b.int())


def test_weights_of_8_bits(device):
    x = torch.randn(3, 32, device=device).bfloat16()
    scales = torch.rand(16, device=device).bfloat16()
    w = torch.randint(-128, 128, (16, 32), dtype=torch.int8, device=device)
    got = compiled(lambda x: torch._weight_int8pack_mm(x, w, scales))(x)
    torch.testing.assert_close(got, (x.double() @ w.double().t() * scales).bfloat16())


def test_weights_of_4_bits_unpack_in_the_graph(device):
    def linear(x, pairs):
        return x @ torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(1).to(x).t()

    pairs = torch.arange(-128, 128, dtype=torch.int8, device=device).view(16, 16)
    assert_matches_eager(Function(linear), torch.randn(2, 32, device=device), pairs)


def int4_tiles(values, inner):
    """PyTorch packs them only on a GPU."""
    if values.is_cuda:
        pairs = (values[:, ::2] << 4 | values[:, 1::2]).to(torch.uint8)
        return torch._convert_weight_to_int4pack(pairs, inner)
    outputs, inputs = values.shape
    tiles = torch.zeros(outputs // 8, inputs // (16 * inner), 32, inner // 2).long()
    for n, k in itertools.product(range(outputs), range(inputs)):
        word = n // 8, k // (16 * inner), n % 8 * 4 + k % 8 // 2, k % (16 * inner) // 32
        tiles[word] += int(values[n, k]) << 4 * (k % 2 * 4 + k % 32 // 8)
    return tiles.int()


class PackedLinear(torch.nn.Module):
    def __init__(self, tiles, scales_and_zeros):
        super().__init__()
        self.tiles = torch.nn.Parameter(tiles, requires_grad=False)
        self.scales = torch.nn.Parameter(scales_and_zeros, requires_grad=False)

    def forward(self, x):
        return torch._weight_int4pack_mm(x, self.tiles, 64, self.scales)


@pytest.mark.parametrize("inner", [2, 8])
def test_frozen_weights_in_pytorchs_4_bit_tiles(device, inner):
    values = torch.randint(16, (16, 256), device=device)
    # In eighths, so that each weight is exact in bf16.
    both = (torch.randint(-8, 8, (4, 16, 2), device=device) / 8).bfloat16()
    x = torch.randint(-2, 3, (3, 256), device=device).bfloat16()
    scales, zeros = both.double().permute(2, 1, 0).repeat_interleave(64, -1)
    with torch.no_grad():
        got = compiled(PackedLinear(int4_tiles(values, inner), both), freeze=True)(x)
    want = x.double() @ ((values - 8) * scales + zeros).t()
    assert got.equal(want.bfloat16())

"""Convolutions, matrix products and block scales."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from frontend_script import PRODUCT, Script, channels_last, close, randn

import sednn.frontend as cudnn

FP8 = torch.float8_e4m3fn
TILED = cudnn.tensor_reordering.F8_128x4


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_grouped_convolution_and_its_gradients(device, rank):
    s = Script(device)
    x = channels_last(randn(2, 8, *[7] * rank)).requires_grad_()
    w = channels_last(randn(4, 4, *[3] * rank)).requires_grad_()
    window = {"padding": [1] * rank, "stride": [2] * rank, "dilation": [2] * rank}
    want = getattr(F, f"conv{rank}d")(x, w, groups=2, **window)
    dy = channels_last(randn(*want.shape))
    image, weight, loss = s.input(x), s.input(w), s.input(dy)
    got = s.run(
        s.g.conv_fprop(image=image, weight=weight, **window),
        s.g.conv_dgrad(loss=loss, filter=weight, **window).set_dim(x.shape),
        s.g.conv_wgrad(image=image, loss=loss, **window).set_dim(w.shape),
    )
    for a, b in zip(got, (want, *torch.autograd.grad(want, (x, w), dy)), strict=True):
        close(a, b, **PRODUCT)
        assert a.stride(1) == 1


@pytest.mark.parametrize("by_position", [0, 1, 4, 5])
def test_two_paddings_and_a_true_convolution(device, by_position):
    s, x, w = Script(device), randn(1, 2, 5, 5), randn(3, 2, 2, 3)
    arguments = [
        ("pre_padding", [1, 0]),
        ("post_padding", [0, 2]),
        ("stride", [1, 1]),
        ("dilation", [1, 1]),
        ("convolution_mode", cudnn.convolution_mode.CONVOLUTION),
    ]
    first = [value for _, value in arguments[:by_position]]
    y = s.g.conv_fprop(s.input(x), s.input(w), *first, **dict(arguments[by_position:]))
    close(s.run(y), F.conv2d(F.pad(x, (0, 2, 1, 0)), w.flip(2, 3)), **PRODUCT)


def test_a_gradient_of_a_convolution_needs_its_dims():
    s = Script("cpu")
    s.g.conv_dgrad(
        s.input(randn(1, 2, 3)), s.input(randn(2, 2, 1)), name="back"
    ).set_output(True)
    with pytest.raises(
        ValueError, match='conv_dgrad "back": set the dims of tensor "back::DX"'
    ):
        s.g.validate()


def test_half_convolution_with_an_epilogue(device):
    s = Script(device, io=torch.float16)
    x, w, b = (
        channels_last(randn(*dims, dtype=torch.float16))
        for dims in ((2, 16, 8, 8), (8, 16, 3, 3), (1, 8, 1, 1))
    )
    y = s.g.conv_fprop(s.input(x), s.input(w), [1, 1], [1, 1], [1, 1])
    want = (F.conv2d(x.float(), w.float(), padding=1) + b).relu()
    close(s.run(s.g.relu(s.g.bias(y, s.input(b)))), want, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (torch.bfloat16, torch.bfloat16, torch.float32),
        (torch.int8, torch.bfloat16, torch.bfloat16),
        (torch.int8, torch.int8, torch.int32),
        (FP8, FP8, torch.float16),
        (torch.float16, torch.float32, torch.float32),
        (torch.float64, torch.float64, torch.float64),
    ],
)
def test_matmul_types(device, left, right, result):
    s = Script(device)
    a, b = (
        (3 * randn(2, 16, 32)).round().to(left),
        (3 * randn(1, 16, 32)).round().to(right).mT,
    )
    y = s.run(s.g.matmul(A=s.input(a), B=s.input(b)).set_data_type(result))
    close(y, a.double() @ b.double(), rtol=0, atol=0)


def groups_of(starts, count):
    return list(enumerate(itertools.pairwise([*starts, count])))


def column(values):
    return torch.tensor(values, dtype=torch.int32).view(1, -1, 1)


@pytest.mark.parametrize("mode", list(cudnn.moe_grouped_matmul_mode))
def test_mixture_of_experts(device, mode):
    s, starts = Script(device), [0, 2, 2]
    tokens, weights = randn(1, 6, 16), randn(3, 16, 8)
    index, slot = [2, 0, 1, 1, 0, 2], [0, 1, 0, 1, 0, 1]
    y = s.g.moe_grouped_matmul(
        s.input(tokens),
        s.input(weights),
        s.input(column(starts).view(-1, 1, 1)),
        s.input(column(index)),
        s.input(column(slot)),
        mode,
        top_k=2,
    )
    rows = tokens[0, index] if mode is mode.GATHER else tokens[0]
    want = torch.cat([rows[a:b] @ weights[e] for e, (a, b) in groups_of(starts, 6)])
    if mode is mode.SCATTER:
        want = want[(2 * torch.tensor(index) + torch.tensor(slot)).argsort()]
    close(s.run(y), want[None], **PRODUCT)


@pytest.mark.parametrize(
    "starts", [[0], [0, 0, 0, 22], [0, 6, 12, 18], [0, 1, 13, 13, 23]]
)
def test_mixture_of_experts_backward(device, starts):
    s, tokens, dy = Script(device), randn(1, 23, 16), randn(1, 23, 8)
    offsets = s.input(column(starts).view(-1, 1, 1))
    dw = s.run(s.g.moe_grouped_matmul_bwd(s.input(dy), s.input(tokens), offsets))
    want = [tokens[0, a:b].T @ dy[0, a:b] for _, (a, b) in groups_of(starts, 23)]
    close(dw, torch.stack(want), **PRODUCT)
    assert dw.stride()[1:] == (1, 16)


def tile(scales):
    """F8_128x4 of one matrix [lines, scales], from the place of each scale."""
    lines, count = scales.shape
    across = -(-count // 4)
    line, scale = torch.meshgrid(
        torch.arange(lines), torch.arange(count), indexing="ij"
    )
    place = (line // 128 * across + scale // 4) * 512 + line % 32 * 16
    place += line // 32 % 4 * 4 + scale % 4
    tiles = torch.ones(-(-lines // 128) * across * 512)
    tiles[place] = scales.float()
    return tiles.to(scales.dtype)


def mx_scales(x):
    """[..., blocks] for blocks of 32 along the last axis."""
    largest = x.unflatten(-1, (-1, 32)).abs().amax(-1)
    return (largest / 448).log2().ceil().exp2()


@pytest.mark.parametrize("tiled", [False, True])
def test_block_quantize(device, tiled):
    s, x = Script(device), randn(1, 130, 64) * randn(1, 130, 1).exp()
    y, scale = s.g.block_scale_quantize(s.input(x), 32)
    y.set_data_type(FP8), scale.set_data_type(cudnn.data_type.FP8_E8M0)
    want = mx_scales(x)
    stored = want.to(torch.float8_e8m0fnu)
    if tiled:
        stored = tile(stored[0])
        s.pack[scale.set_reordering_type(TILED)] = s.buffer(torch.zeros_like(stored))
    y, scale = s.run(y, scale)
    close(scale.float(), stored.float(), rtol=0, atol=0)
    close(
        y.float(), (x / want.repeat_interleave(32, -1)).to(FP8).float(), rtol=0, atol=0
    )


def test_block_quantize_may_transpose():
    s = Script("cpu")
    y, scale = s.g.block_scale_quantize(
        s.input(randn(2, 64, 8)), 32, axis=1, transpose=True
    )
    s.run(y.set_data_type(FP8), scale.set_data_type(cudnn.data_type.FP8_E8M0))
    assert (y.get_stride(), scale.get_dim()) == ([64, 1, 128], [2, 2, 8])


def test_block_scaled_matmul_with_tiled_scales(device):
    s = Script(device)
    a, b = randn(1, 130, 64, dtype=FP8), randn(1, 16, 64, dtype=FP8)
    scales = [randn(n, 2).round().exp2().to(torch.float8_e8m0fnu) for n in (130, 16)]
    kind = {"data_type": cudnn.data_type.FP8_E8M0, "reordering_type": TILED}
    of_a = s.input(tile(scales[0]), dim=[1, 256, 4], stride=[1024, 4, 1], **kind)
    of_b = s.input(tile(scales[1]), dim=[1, 4, 128], stride=[512, 1, 4], **kind)
    y = s.g.matmul(
        s.g.block_scale_dequantize(s.input(a), of_a, [1, 32]),
        s.g.block_scale_dequantize(s.input(b.mT), of_b, [32, 1]),
    )
    a, b = (
        x.float() * k.float().repeat_interleave(32, -1)
        for x, k in zip((a, b), scales, strict=True)
    )
    close(s.run(y), a @ b.mT, rtol=1e-4, atol=1e-3)


def test_tensor_like_counts_both_halves_of_fp4_bytes(device):
    s = Script(device)
    codes = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8)
    pairs = codes.to(device).view(torch.float4_e2m1fn_x2)
    x = s.g.tensor_like(pairs)
    s.pack[x] = pairs
    y = s.g.block_scale_dequantize(x, s.input(torch.tensor([[1.0, 10]])), [2])
    assert s.run(y).tolist() == [[0.5, 1, 60, -60]]

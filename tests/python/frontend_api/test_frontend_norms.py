"""Norms and their gradients."""

import pytest
import torch
import torch.nn.functional as F
from frontend_script import Script, channels_last, close, randn

import sednn.frontend as cudnn

TRAINING = cudnn.norm_forward_phase.TRAINING
EPSILON = 1e-2
NEAR = {"rtol": 1e-4, "atol": 1e-4}


def normalize(x, scale, bias, axes, centered=True):
    mean = x.mean(axes, keepdim=True) * centered
    inv_std = ((x - mean).square().mean(axes, keepdim=True) + EPSILON).rsqrt()
    return (x - mean) * inv_std * scale + bias, mean, inv_std


@pytest.mark.parametrize(
    ("kind", "dims", "parameters", "axes"),
    [
        ("layernorm", (6, 16, 1, 1), (1, 16, 1, 1), (1,)),
        ("layernorm", (2, 3, 16), (1, 1, 16), (2,)),  # Gradients follow scale, not x.
        ("layernorm", (2, 8, 3, 4), (1, 8, 1, 4), (1, 3)),
        ("rmsnorm", (2, 3, 16), (1, 1, 16), (2,)),
        ("rmsnorm", (2, 8, 3), (1, 8, 1), (1,)),
        ("adalayernorm", (2, 3, 16), (2, 1, 16), (2,)),
        ("instancenorm", (2, 8, 3, 4), (1, 8, 1, 1), (2, 3)),
        ("batchnorm", (2, 8, 3, 4), (1, 8, 1, 1), (0, 2, 3)),
    ],
)
def test_norm_and_its_gradients(device, kind, dims, parameters, axes):
    leaves = [
        randn(*d, seed=i).requires_grad_()
        for i, d in enumerate((dims, parameters, parameters))
    ]
    dy = randn(*dims, seed=4)
    y, mean, inv_std = normalize(*leaves, axes, centered=kind != "rmsnorm")
    statistics = [inv_std] if kind == "rmsnorm" else [mean, inv_std]

    s = Script(device)
    tensors = list(map(s.input, leaves))
    if kind == "batchnorm":
        *results, no_mean, no_variance = s.g.batchnorm(
            *tensors, None, None, s.number(EPSILON), None
        )
        assert no_mean is no_variance is None
    else:
        results = getattr(s.g, kind)(TRAINING, *tensors, s.number(EPSILON))
    for got, want in zip(s.run(*results), (y, *statistics), strict=True):
        close(got, want, **NEAR)

    s = Script(device)
    operands = map(s.input, (dy, *leaves[:2], *statistics))
    options = {"has_dbias": True} if kind == "rmsnorm" else {}
    gradients = s.run(*getattr(s.g, f"{kind}_backward")(*operands, **options))
    for got, want in zip(gradients, torch.autograd.grad(y, leaves, dy), strict=True):
        close(got, want, **NEAR)


def test_inference_gives_no_statistics_and_needs_no_bias(device):
    s, x, scale = (
        Script(device, io=torch.bfloat16),
        randn(4, 64).bfloat16(),
        randn(1, 64),
    )
    operands = {
        "input": s.input(x),
        "scale": s.input(scale),
        "epsilon": s.number(EPSILON),
    }
    inference = cudnn.norm_forward_phase.INFERENCE
    rms, no_inv_std = s.g.rmsnorm(inference, **operands)
    layer, *none = s.g.layernorm(inference, bias=None, **operands)
    assert [no_inv_std, *none] == [None] * 3
    rms, layer = s.run(rms, layer)
    close(rms, F.rms_norm(x.float(), [64], scale[0], EPSILON))
    close(layer, F.layer_norm(x.float(), [64], scale[0], eps=EPSILON))


def test_parameter_gradients_keep_their_own_precision(device):
    s, ones = Script(device), torch.ones(1, 8, dtype=torch.bfloat16)
    dy = torch.ones(257, 8, dtype=torch.bfloat16)  # 257 is no bf16.
    operands = map(s.input, (dy, dy, ones, torch.ones(257, 1)))
    _, dscale, no_dbias = s.g.rmsnorm_backward(*operands, has_dbias=False)
    assert no_dbias is None
    assert s.run(dscale).tolist() == [[257] * 8]


def test_running_statistics_update_in_place(device):
    s, x = Script(device), channels_last(randn(4, 8, 3, 3))
    scale, bias, mean, variance = (randn(1, 8, 1, 1, seed=i).abs() for i in range(4))
    tensors = list(map(s.input, (x, scale, bias, mean, variance)))
    y, _, _, *running = s.g.batchnorm(*tensors, s.number(EPSILON), s.number(0.25))
    for new, old in zip(running, tensors[3:], strict=True):
        s.pack[new] = s.pack[old]
    s.run(y, *running)
    s.execute()
    flat = [t.flatten() for t in (mean, variance, scale, bias)]
    for _ in range(2):
        want = F.batch_norm(x, *flat, True, 0.25, EPSILON)
    for tensor, reference in zip((y, *running), (want, mean, variance), strict=True):
        close(s.pack[tensor], reference, **NEAR)


def test_batch_norm_from_given_statistics_and_genstats(device):
    s, x = Script(device), channels_last(randn(4, 8, 3, 3))
    mean, inv_std, scale, bias = parameters = [
        randn(1, 8, 1, 1, seed=i) for i in range(4)
    ]
    given = s.input(x)
    y = s.g.batchnorm_inference(given, *map(s.input, parameters))
    y, sums, squares = s.run(y, *s.g.genstats(given))
    close(y, (x - mean) * inv_std * scale + bias, **NEAR)
    close(sums, x.sum((0, 2, 3), keepdim=True), **NEAR)
    close(squares, x.square().sum((0, 2, 3), keepdim=True), **NEAR)


def test_the_host_refuses_peers():
    s = Script("cpu")
    x, *rest = (s.input(randn(1, 2, 1, 1)) for _ in range(3))
    gradients = s.g.batchnorm_backward(x, x, x, x, x, peer_stats=rest)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="peer_batch_norm"):
        s.run(*gradients)


@pytest.mark.gpu
@pytest.mark.parametrize("backward", [False, True])
def test_a_peer_with_the_same_batch_changes_nothing(backward):
    """A row of a buffer is one GPU's message: pairs of a number and a flag."""
    channels = 128
    x, dy = (channels_last(randn(4, channels, 8, 8, seed=i).half()) for i in range(2))
    scale, bias = (randn(1, channels, 1, 1, seed=i) for i in (2, 3))
    wide = (x + 1).float().requires_grad_()
    y, mean, inv_std = normalize(wide, scale, bias, (0, 2, 3))
    want = torch.autograd.grad(y, wide, dy.float())[0] if backward else y
    zeros = torch.tensor([0, 1], dtype=torch.int32).repeat(2, 2 * channels)
    zeros = channels_last(zeros.view(torch.float32).view(2, -1, 1, 1))

    s = Script("cuda", cudnn.data_type.HALF)
    peers = [s.input(zeros) for _ in range(2)]
    if backward:
        operands = map(s.input, (dy, x + 1, scale, mean, inv_std))
        result, *rest = s.g.batchnorm_backward(*operands, peer_stats=peers)
    else:
        operands = *map(s.input, (x + 1, scale, bias)), None, None, s.number(EPSILON)
        result, *rest = s.g.batchnorm(*operands, None, peer_stats=peers)[:3]
    beside_zeros = s.run(result, *(t.set_data_type(torch.float32) for t in rest))[0]
    numbers = torch.cat([s.pack[peer].view(2, -1)[:, ::2] for peer in peers])
    message = numbers[numbers.abs().sum(1).argmax()]
    for peer in peers:
        s.pack[peer].copy_(zeros).view(2, -1)[:, ::2] = message
    s.execute()
    close(s.pack[result].cpu().float(), want, rtol=3e-3, atol=3e-3)
    assert not torch.allclose(beside_zeros.float(), want, rtol=3e-3, atol=3e-3)

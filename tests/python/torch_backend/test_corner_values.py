"""Where a formula that is right in the middle differs from eager at the edges."""

import math

import pytest
import torch
from eager_comparison import Function, assert_matches_eager, compiled
from single_ops import through_sednn
from torch import nn
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

import sednn
import sednn.torch
from sednn.torch.aten import reductions
from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.translator import Translator

F = nn.functional
aten = torch.ops.aten

ACTIVATIONS = [
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.softplus, F.silu, F.gelu),
    *(F.hardswish, F.hardsigmoid, torch.tanh, torch.sigmoid),
    lambda x: F.leaky_relu(x, 0.0),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none"),
]


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    dy = torch.arange(y.numel()).cos().view(y.shape).to(y)
    return y, *torch.autograd.grad(y, inputs, dy)


def test_activations_and_their_gradients_at_nan_and_infinity(device):
    def activate(x):
        return torch.stack([f(row) for f, row in zip(ACTIVATIONS, x, strict=True)])

    # Rows this short keep eager from its vector code, which treats NaN differently.
    row = torch.tensor([math.nan, -math.inf, math.inf], dtype=torch.float64)
    x = row.repeat(len(ACTIVATIONS), 1).to(device)
    got, want = with_gradients(compiled(activate), x), with_gradients(activate, x)
    torch.testing.assert_close(got, want, equal_nan=True)


def test_the_bits_of_a_relu_pass_the_gradient_at_nan(device):
    def block(x, z):
        return (F.batch_norm(x, None, None, training=True) + z).relu()

    x, z = torch.randn(2, 4, 8, 3, 3, device=device)
    z[1, 2, 0, 0] = math.nan
    got, want = with_gradients(compiled(block), x, z), with_gradients(block, x, z)
    torch.testing.assert_close(got, want, equal_nan=True, atol=1e-4, rtol=1e-4)


def test_a_batch_norm_and_its_bits_are_one_piece(h200):
    model = nn.Sequential(
        nn.Conv2d(8, 64, 1), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 8, 1)
    )
    graph = sednn.torch.explain(model, torch.randn(4, 8, 16, 16)).forward[0]
    pieces = sednn.compile(graph, h200, tuning="off").pieces
    assert any({"batch_norm", "cmp_neq"} <= set(piece.ops) for piece in pieces)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_softmax_of_a_hidden_row_is_nan(device, function):
    x = torch.tensor([[-math.inf] * 2, [-math.inf, 1], [math.inf, 1]], device=device)
    got = compiled(lambda x: function(x, -1))(x)
    assert got[0].isnan().all()
    torch.testing.assert_close(got, function(x, -1), equal_nan=True)


def test_a_gpus_softmax_is_one_piece_and_tells_the_lowest_float_from_hidden(h200):
    t = Translator(torch.device("cuda"), given=None)
    t.output("y", reductions.softmax(t, t.input("x", "f32", [3, 3]), -1, False))
    graph, lowest = t.build(), torch.finfo().min
    assert len(sednn.compile(graph, h200, tuning="off").pieces) == 1
    x = torch.tensor([[-math.inf] * 3, [lowest, -math.inf, lowest], [1, -math.inf, 2]])
    got = sednn.compile(graph, "cpu", tuning="off")(x)
    torch.testing.assert_close(got, x.softmax(-1), equal_nan=True)


@pytest.mark.parametrize("way", ["compiled", "eager op", "causal"])
@pytest.mark.parametrize(
    ("dtype", "hidden", "bound"),
    [
        (torch.float32, torch.finfo(torch.float32).min, 1e-4),
        (torch.float32, -1e9, 1e-4),
        (torch.bfloat16, torch.finfo(torch.bfloat16).min, 5e-2),
    ],
)
def test_a_row_hidden_by_a_huge_number_averages_the_values(
    device, way, dtype, hidden, bound
):
    q, k, v = torch.randn(3, 2, 2, 64, 64, dtype=dtype, device=device)
    padding = torch.zeros(2, 1, 1, 64, dtype=dtype, device=device)
    padding[1, ..., :5] = hidden  # On the left.
    future = torch.ones(64, 64, dtype=torch.bool, device=device).triu(1)
    mask = padding.masked_fill(future, -math.inf if way == "causal" else hidden)
    call = {
        "compiled": compiled(lambda *x: F.scaled_dot_product_attention(*x, mask)),
        "eager op": lambda *x: sednn.torch.attention(*x, mask.expand(2, 2, 64, 64)),
        "causal": lambda *x: sednn.torch.attention(*x, padding, is_causal=True),
    }[way]
    got = [x.float() for x in with_gradients(call, q, k, v)]
    with sdpa_kernel(SDPBackend.MATH):
        want = with_gradients(
            lambda *x: F.scaled_dot_product_attention(*x, mask.float()),
            *(x.float() for x in (q, k, v)),
        )
    torch.testing.assert_close(got, list(want), atol=bound, rtol=bound)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("dims", "size", "factors"),
    [
        ([480], [224], None),
        ([14, 26], [46, 22], None),
        ([480, 2], [224, 41], None),
        ([2, 44, 3], [5, 82, 2], None),
        ([30], [33], [1.1]),
        ([5, 10], [5, 20], [1.1, 2.05]),
        ([90, 3], [153, 123], [1.7, 41.0]),
        ([5, 3, 20], [5, 6, 14], [1.1, 2.0, 0.7]),
    ],
)
def test_nearest_resizing_picks_eagers_pixels(device, mode, dims, size, factors):
    options = (factors, mode == "nearest-exact")
    for dtype, channels in ((torch.float32, 1), (torch.float64, 1), (torch.float32, 4)):
        x = torch.arange(channels * math.prod(dims), dtype=dtype, device=device)
        x = x.view(1, *dims, channels).movedim(-1, 1).requires_grad_()
        want = F.interpolate(x, None if factors else size, factors, mode)
        assert through_sednn(private_ops.nearest, (x, size, *options), {})[0].equal(
            want
        )
    dy = torch.randint_like(want, 9)
    (dx,) = through_sednn(private_ops.nearest_backward, (dy, dims, *options), {})
    if device == "cpu":
        assert dx.equal(torch.autograd.grad(want, x, dy)[0])
    else:  # Eager's gradient there can go to a pixel that its forward did not read.
        read = torch.zeros(x.numel(), device=device)
        read.index_add_(0, want.long().flatten(), dy.flatten())
        assert dx.movedim(1, -1).flatten().equal(read)


@pytest.mark.parametrize(
    "keywords",
    [
        {"size": (46, 22)},
        {"scale_factor": 1.7, "mode": "nearest-exact"},
        {"scale_factor": (1.3, 0.7), "recompute_scale_factor": True},
    ],
)
def test_nearest_resizing_stays_whole(keywords):
    x = torch.randn(1, 2, 14, 26, requires_grad=True)
    assert_matches_eager(nn.Upsample(**keywords), x, options={"dynamic": True})


def test_adaptive_pooling_takes_memory_like_its_input():
    def pool(x):
        return F.adaptive_avg_pool2d(x, 224)

    x = torch.ones(1, 1, 500, 500, requires_grad=True)
    found = sednn.torch.explain(pool, x)
    for graph in (*found.forward, *found.backward):
        assert sednn.compile(graph, "cpu", tuning="off").workspace_size < 8 * x.nbytes


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_group_norm_is_taken_whole(device, layout):
    norm = nn.GroupNorm(2, 6).to(device)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    x = torch.randn(2, 6, 3, 5, device=device).to(memory_format=layout)
    got, want = assert_matches_eager(norm, x.requires_grad_())
    assert got["output 0"].stride() == want["output 0"].stride()


@pytest.mark.parametrize("order", [(1, 0), (2, 1, 0), (0, 3, 1, 2), (1, 0, 3, 2)])
def test_a_batch_norm_has_eagers_strides(order):
    def norm(x):
        return F.batch_norm(x, None, None, training=True)

    x = torch.randn([3, 4, 5, 6][: len(order)]).permute(order)
    assert compiled(norm)(x).stride() == norm(x).stride()


def test_a_power_of_a_number_has_eagers_strides(device):
    x = torch.randn(3, 4, device=device).T
    assert compiled(lambda x: 2**x)(x).stride() == (2**x).stride()


def test_a_write_to_an_empty_tensor(device):
    x = torch.ones(0, 3, device=device)
    assert compiled(nn.ReLU(inplace=True))(x) is x
    assert not sednn.torch.explain(nn.ReLU(inplace=True), x).fallbacks


@pytest.mark.parametrize("budget", [0.0, 0.3])
def test_dropout_keeps_its_mask_under_a_memory_budget(device, budget):
    def chain(x, a, b):
        h = F.dropout(F.dropout(x @ a, 0.5) @ b, 0.5)
        return h * torch.rand_like(h) @ a

    x, a, b = torch.randn(3, 32, 32, dtype=torch.float64, device=device)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(chain, strict=False)(*(v.requires_grad_() for v in (x, a, b)))
        (dx,) = torch.autograd.grad(y.sum(), x)
    # For fixed random numbers, y is linear in x.
    assert (x * dx).sum().item() == pytest.approx(y.sum().item(), rel=1e-9)


def tangent_of(function, x):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        return forward_ad.unpack_dual(function(dual)).tangent


def test_a_tangent_that_is_made_inside_is_right():
    def layer(x):
        return F.interpolate(F.rms_norm(x, [8]), scale_factor=2)

    x = torch.randn(2, 3, 8)
    got = compiled(lambda x: tangent_of(layer, x), strict=False)(x)
    torch.testing.assert_close(got, tangent_of(layer, x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sednn.torch.rms_norm(x, [8]),
        lambda x: sednn.torch.layer_norm(x, [8]),
        lambda x: sednn.torch.attention(x, x, x),
        compiled(lambda x: x.exp()),
    ],
)
def test_a_tangent_from_outside_is_refused(function):
    x = torch.randn(2, 3, 8)
    want = function(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        tangent_of(function, x)
    with forward_ad.dual_level():
        assert function(x).equal(want)


def test_jvp_refuses_an_op():
    x = torch.randn(3, 8)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: x + sednn.torch.rms_norm(x, [8]), (x,), (x,))


def test_types_under_autocast_are_eagers(device):
    def layers(x, gain):
        modes = ("nearest", "bilinear", "bicubic")
        resized = [F.interpolate(x, scale_factor=2, mode=mode) for mode in modes]
        h = F.rms_norm(x, [8], gain)
        attended = F.scaled_dot_product_attention(h, x, x.float())
        pooled = F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool3d(x, 1)
        return *resized, F.rms_norm(resized[0], [16]), h, attended, *pooled

    x = torch.randn(2, 2, 8, 8, device=device).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        assert_matches_eager(
            Function(layers), x, x[0, 0, 0], bound=2e-2, options={"strict": False}
        )


def test_a_division_by_a_number_has_eagers_bits(device):
    def thirds(x):
        return x / 3, x / 7.0, x / 0

    x = torch.arange(1.0, 4000, device=device)
    for got, want in zip(compiled(thirds)(x), thirds(x), strict=True):
        assert torch.equal(got, want)

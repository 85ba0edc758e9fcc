"""Every op against PyTorch in f64. `--check` then ties the reference to both."""

import pathlib
import re

import pytest
import torch
import torch.nn.functional as F

SHAPES = {
    "a": (3, 8),
    "b": (8,),
    "p": (3, 8),  # Positive.
    "x": (2, 4, 7, 9),
    "w": (6, 2, 3, 2),
    "c": (4,),
    "k": (2, 2, 5, 9),
    "s": (7, 9),
    "g": (2, 4, 7, 9),  # A gradient.
    "e": (3, 9, 2),
    "u": (2, 1, 1, 9),
}


def gradients(function, dy, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    return torch.autograd.grad(y, inputs, dy(y) if callable(dy) else dy)


def gradient(function, dy, x):
    return gradients(function, dy, x)[0]


ACTIVATIONS = {
    "relu(": F.relu,
    "relu(slope=0.1, ": lambda x: F.leaky_relu(x, 0.1),
    "relu(lower=-1, upper=0.5, ": lambda x: F.hardtanh(x, -1, 0.5),
    "tanh(": torch.tanh,
    "sigmoid(": torch.sigmoid,
    "swish(": F.silu,
    "swish(beta=1.702, ": lambda x: x * torch.sigmoid(1.702 * x),
    "elu(": F.elu,
    "elu(alpha=0.3, ": lambda x: F.elu(x, 0.3),
    "softplus(": F.softplus,
    "softplus(beta=2, ": lambda x: F.softplus(x, 2),
    "gelu(": F.gelu,
    "gelu_approx_tanh(": lambda x: F.gelu(x, approximate="tanh"),
}
RESIZES = {
    "": {"mode": "nearest"},
    ", linear=true": {"mode": "bilinear"},
    ", linear=true, align_corners=true": {"mode": "bilinear", "align_corners": True},
}
CONV = "stride=[2,1], padding=[1,0], padding_after=[0,2], dilation=[1,2], groups=2"
INDICES = "mod(iota(dims=[7]), 3)"


def conv(x, w):
    return F.conv2d(F.pad(x, (0, 2, 1, 0)), w, None, (2, 1), 0, (1, 2), 2)


def lrn(x):
    return F.local_response_norm(x, 3, alpha=0.9, beta=0.6, k=2)


def sized(t):
    y = torch.zeros(2, 4, 7, 7, dtype=torch.float64)
    for i in range(4):
        y[:, i, : i + 1] = t.x[:, i, : i + 1, :i] @ t.s.T[:i]
    return y


def experts(tokens, weights):
    return torch.cat(
        [rows @ weights[i] for i, rows in enumerate(tokens.split([2, 2, 3]))]
    )


def paste(t):
    y = t.s.clone()
    y[:3, 1:] = t.a
    return y


UNARY = "abs neg ceil floor round exp expm1 sin cos tan erf"
CALLS = {
    **{f"{op}(a)": lambda t, op=op: getattr(torch, op)(t.a) for op in UNARY.split()},
    **{
        f"{op}(p)": lambda t, op=op: getattr(torch, op)(t.p)
        for op in ("sqrt", "rsqrt", "reciprocal", "log", "log1p")
    },
    **{
        f"{op}(a, b)": lambda t, op=op: getattr(torch, op)(t.a, t.b)
        for op in ("add", "sub", "mul", "div", "min", "max")
    },
    **{
        f"cmp_{op}(floor(a), floor(b))": lambda t, op=op: getattr(
            torch, op.replace("neq", "ne")
        )(t.a.floor(), t.b.floor())
        for op in ("eq", "neq", "gt", "ge", "lt", "le")
    },
    **{
        f"{ours}(convert(mul(a, 99), to=i64), iota(dims=[8], type=i64))": (
            lambda t, theirs=theirs: theirs((t.a * 99).round().long(), torch.arange(8))
        )
        for ours, theirs in (
            ("bitwise_and", torch.bitwise_and),
            ("bitwise_or", torch.bitwise_or),
            ("bitwise_xor", torch.bitwise_xor),
            ("shift_left", torch.bitwise_left_shift),
            ("shift_right", torch.bitwise_right_shift),
        )
    },
    "identity(a)": lambda t: t.a,
    "mod(a, b)": lambda t: t.a.fmod(t.b),
    "pow(p, b)": lambda t: t.p**t.b,
    "add_square(a, b)": lambda t: t.a + t.b**2,
    "logical_not(cmp_gt(a, 0))": lambda t: t.a <= 0,
    "logical_and(cmp_gt(a, 0), cmp_gt(b, 0))": lambda t: (t.a > 0) & (t.b > 0),
    "logical_or(cmp_gt(a, 0), cmp_gt(b, 0))": lambda t: (t.a > 0) | (t.b > 0),
    "select(cmp_gt(a, 0), b, 2)": lambda t: torch.where(t.a > 0, t.b, 2),
    "convert(a, to=bf16)": lambda t: t.a.bfloat16(),
    "div(convert(mul(a, 9), to=i32), -2)": lambda t: (
        (t.a * 9).round().int().div(-2, rounding_mode="trunc")
    ),
    "constant(value=3, type=i8, dims=[2])": lambda t: torch.full(
        (2,), 3, dtype=torch.int8
    ),
    "iota(dims=[3,2], type=i64)": lambda t: torch.arange(3)[:, None].expand(3, 2),
    "broadcast(b, dims=[2,8])": lambda t: t.b.expand(2, 8),
    "reshape(transpose(x, order=[2,0,3,1]), dims=[6,-1])": lambda t: t.x.permute(
        2, 0, 3, 1
    ).reshape(6, -1),
    "slice(s, start=[1,2], end=[6,9], step=[2,3])": lambda t: t.s[1:6:2, 2::3],
    "concatenate(a, p, axis=-1)": lambda t: torch.cat((t.a, t.p), -1),
    "pad(a, before=[1,0], after=[0,2], value=5)": lambda t: F.pad(
        t.a, (0, 2, 1, 0), value=5
    ),
    "gather(x, iota(dims=[2,3], axis=1), axis=2)": lambda t: t.x[:, :, [[0, 1, 2]] * 2],
    "lookup(s, iota(dims=[3,1]), iota(dims=[4]))": lambda t: t.s[:3, :4],
    "reduce_sum(x, axes=[0,-1])": lambda t: t.x.sum((0, -1)),
    "reduce_mean(x, axes=[1], keep_dims=true)": lambda t: t.x.mean(1, keepdim=True),
    "reduce_max(x, axes=[2])": lambda t: t.x.amax(2),
    "reduce_min(x, axes=[2])": lambda t: t.x.amin(2),
    "reduce_amax(x, axes=[2])": lambda t: t.x.abs().amax(2),
    "cumsum(x, axis=2)": lambda t: t.x.cumsum(2),
    "bincount(convert(abs(x), to=i32), size=2)": lambda t: (
        t.x.abs().round().long().flatten().bincount()[:2]
    ),
    "argmax(floor(x))": lambda t: t.x.floor().argmax(-1),
    "argmin(floor(x), axis=1, keep_dims=true)": lambda t: t.x.floor().argmin(1, True),
    "softmax(x, axis=1)": lambda t: t.x.softmax(1),
    "matmul(x, transpose(s, order=[1,0]))": lambda t: t.x @ t.s.T,
    "matmul(x, transpose(s, order=[1,0]), rows=add(iota(dims=[4]), 1), depth=iota(dims=[4]))": sized,
    "matmul(convert(s, to=i8), convert(e, to=i8))": lambda t: (
        t.s.round().int() @ t.e.round().int()
    ),
    "grouped_matmul(s, e, mul(iota(dims=[3]), 2))": lambda t: experts(t.s, t.e),
    f"grouped_matmul(s, e, mul(iota(dims=[3]), 2), indices={INDICES})": lambda t: (
        experts(t.s[torch.arange(7) % 3], t.e)
    ),
    "grouped_matmul(s, e, mul(iota(dims=[3]), 2), indices=mod(iota(dims=[7]), 4), slots=div(iota(dims=[7]), 4), top_k=2)": (
        lambda t: experts(t.s, t.e)[[0, 4, 1, 5, 2, 6, 3]]
    ),
    "grouped_matmul_wgrad(s, sin(grouped_matmul(s, e, mul(iota(dims=[3]), 2))), mul(iota(dims=[3]), 2))": (
        lambda t: gradients(experts, torch.sin, t.s, t.e)[1]
    ),
    f"conv(x, w, {CONV})": lambda t: conv(t.x, t.w),
    f"conv(x, w, {CONV}, flip=true)": lambda t: conv(t.x, t.w.flip(2, 3)),
    f"conv_dgrad(sin(conv(x, w, {CONV})), w, input=[2,4,7,9], {CONV})": lambda t: (
        gradients(conv, torch.sin, t.x, t.w)[0]
    ),
    f"conv_wgrad(x, sin(conv(x, w, {CONV})), filter=[6,2,3,2], {CONV})": lambda t: (
        gradients(conv, torch.sin, t.x, t.w)[1]
    ),
    "avg_pool(x, window=3, padding=1, include_padding=true)": lambda t: F.avg_pool2d(
        t.x, 3, padding=1
    ),
    "avg_pool_backward(g, input=[2,4,7,9], window=3, stride=1, padding=1)": lambda t: (
        gradient(lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), t.g, t.x)
    ),
    **{
        f"resize(x, size=[11,4]{mode})": lambda t, how=how: F.interpolate(
            t.x, (11, 4), **how
        )
        for mode, how in RESIZES.items()
    },
    **{
        f"resize_backward(g, size=[5,9]{mode})": lambda t, how=how: gradient(
            lambda x: F.interpolate(x, (7, 9), **how), t.g, t.x[:, :, :5]
        )
        for mode, how in RESIZES.items()
    },
    **{f"{call}a)": lambda t, f=f: f(t.a) for call, f in ACTIVATIONS.items()},
    **{
        f"{call.replace('(', '_backward(')}p, a)": lambda t, f=f: gradient(f, t.p, t.a)
        for call, f in ACTIVATIONS.items()
    },
    **{
        f"convert(convert(mul(x, 30), to={ours}), to=f32)": lambda t, theirs=theirs: (
            (t.x * 30).to(theirs).float()
        )
        for ours, theirs in (
            ("f8e4m3", torch.float8_e4m3fn),
            ("f8e5m2", torch.float8_e5m2),
        )
    },
    "convert(convert(exp(mul(x, 9)), to=f8e8m0), to=f64)": lambda t: (
        (t.x * 9).exp().to(torch.float8_e8m0fnu).double()
    ),
    "reduce_norm1(x, axes=[1])": lambda t: t.x.norm(1, 1),
    "reduce_norm2(x, axes=[1])": lambda t: t.x.norm(2, 1),
    "reduce_prod(x, axes=[1])": lambda t: t.x.prod(1),
    "reduce_prod_nonzero(relu(x), axes=[1])": lambda t: t.x.where(t.x > 0, 1).prod(1),
    "softmax_backward(g, softmax(x, axis=1), axis=1)": lambda t: gradient(
        lambda x: x.softmax(1), t.g, t.x
    ),
    "scatter(x, sub(6, iota(dims=[7])), g, axis=2)": lambda t: t.x.index_copy(
        2, 6 - torch.arange(7), t.g
    ),
    f"scatter_add(x, {INDICES}, g, axis=2)": lambda t: t.x.index_add(
        2, torch.arange(7) % 3, t.g
    ),
    "dynamic_update_slice(s, iota(dims=[2]), a)": paste,
    "lrn(x, radius=1, alpha=0.3, beta=0.6, bias=2)": lambda t: lrn(t.x),
    "lrn_backward(g, x, radius=1, alpha=0.3, beta=0.6, bias=2)": lambda t: gradient(
        lrn, t.g, t.x
    ),
    "batch_norm_apply(x, c, neg(c), sin(c), rsqrt(add(exp(c), 1e-5)))": lambda t: (
        F.batch_norm(t.x, t.c.sin(), t.c.exp(), t.c, -t.c)
    ),
    "max_pool(x, window=3, stride=2, padding=1)": lambda t: F.max_pool2d(t.x, 3, 2, 1),
    "avg_pool(x, window=[2,3], padding=1)": lambda t: F.avg_pool2d(
        t.x, (2, 3), padding=1, count_include_pad=False
    ),
    "layer_norm(x, s, neg(s))": lambda t: F.layer_norm(t.x, (7, 9), t.s, -t.s),
    "rms_norm(a, b, epsilon=0.1)": lambda t: F.rms_norm(t.a, (8,), t.b, 0.1),
    "batch_norm_inference(x, c, neg(c), sin(c), exp(c))": lambda t: F.batch_norm(
        t.x, t.c.sin(), t.c.exp(), t.c, -t.c
    ),
    "attention(x, k, sin(k), causal=true)": lambda t: F.scaled_dot_product_attention(
        t.x, t.k, t.k.sin(), is_causal=True, enable_gqa=True
    ),
}


# Each with its scale, and PyTorch's form of it.
NORMS = {
    "layer_norm": ("s", lambda x, s, b: F.layer_norm(x, (7, 9), s, b)),
    "rms_norm": ("s", lambda x, s, b: F.rms_norm(x, (7, 9), s, 1e-5) + b),
    "adaptive_layer_norm": ("u", lambda x, s, b: F.layer_norm(x, (9,)) * s + b),
    "instance_norm": ("c", lambda x, s, b: F.instance_norm(x, weight=s, bias=b)),
    "group_norm": ("c", lambda x, s, b: F.group_norm(x, 2, s, b)),
    "batch_norm": ("c", lambda x, s, b: F.batch_norm(x, None, None, s, b, True)),
}


class Inputs:
    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        for name, dims in SHAPES.items():
            setattr(
                self, name, torch.randn(dims, dtype=torch.float64, generator=generator)
            )
        self.p = self.p.abs() + 0.1


def run(sednn, inputs, lines):
    header = [f"input {name}: f64{list(dims)}" for name, dims in SHAPES.items()]
    graph = sednn.graph("\n".join(header + lines))
    return sednn.run(graph, vars(inputs), "--device=cpu", "--check")


@pytest.mark.parametrize("call", CALLS)
def test_op(sednn, call):
    inputs = Inputs()
    got = run(sednn, inputs, [f"output y = {call}"])["y"]
    torch.testing.assert_close(got, CALLS[call](inputs), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("mode", RESIZES)
def test_resize_backward_at_every_ratio_and_where_its_nan_goes(sednn, mode):
    t, lines, want = Inputs(), [], {}
    t.x[0, 0, 0, 0] = torch.nan
    for length in (1, 2, 5, 16, 63):
        dy = t.x.view(2, 4, 1, 63)[..., :length]
        lines.append(
            f"dy{length} = slice(reshape(x, dims=[2,4,1,63]), end=[2,4,1,{length}])"
        )
        for size in (1, 2, 3, 4, 8, 11, 64):
            name = f"dx{length}_{size}"
            lines.append(
                f"output {name} = resize_backward(dy{length}, size=[1,{size}]{mode})"
            )
            want[name] = gradient(
                lambda x, to=(1, length): F.interpolate(x, to, **RESIZES[mode]),
                dy,
                torch.zeros(2, 4, 1, size, dtype=dy.dtype),
            )
    got = run(sednn, t, lines)
    torch.testing.assert_close(got, want, rtol=1e-12, atol=1e-13, equal_nan=True)


def test_statistics(sednn):
    t = Inputs()
    got = run(
        sednn,
        t,
        [
            "y, mean, inv_std = layer_norm(a, b, b)",
            "o, lse = attention(x, x, x, scale=0.5)",
            *(f"output {name}" for name in ("mean", "inv_std", "lse")),
        ],
    )
    variance, mean = torch.var_mean(t.a, -1, correction=0, keepdim=True)
    want = {
        "mean": mean,
        "inv_std": (variance + 1e-5).rsqrt(),
        "lse": (t.x @ t.x.mT * 0.5).logsumexp(-1),
    }
    torch.testing.assert_close(got, want, rtol=1e-12, atol=1e-13)


def check(sednn, t, lines, want):
    got = run(sednn, t, [*lines, *(f"output {name}" for name in want)])
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("norm", NORMS)
def test_norm_and_its_gradients(sednn, norm):
    t = Inputs()
    name, function = NORMS[norm]
    scale = getattr(t, name)
    statistics = "r" if norm == "rms_norm" else "m, r"
    groups = ", groups=2" if norm == "group_norm" else ""
    lines = [
        f"y, {statistics} = {norm}(x, {name}, sin({name}){groups})",
        f"dx, ds, db = {norm}_backward(g, x, {name}, {statistics})",
    ]
    dx, ds, db = gradients(function, t.g, t.x, scale, scale.sin())
    check(
        sednn,
        t,
        lines,
        {"y": function(t.x, scale, scale.sin()), "dx": dx, "ds": ds, "db": db},
    )


@pytest.mark.parametrize(
    "call",
    [
        "y, m, r, mean, variance = batch_norm(x, c, c, ",
        "y, z, m, r, mean, variance = bn_finalize(sum, squares, c, c, count=126, ",
    ],
)
def test_running_statistics(sednn, call):
    t = Inputs()
    want = {"mean": t.c.sin(), "variance": t.c.exp()}
    F.batch_norm(t.x, *want.values(), t.c, t.c, True, 0.3)
    running = "running_mean=sin(c), running_variance=exp(c), momentum=0.3)"
    check(sednn, t, ["sum, squares = genstats(x)", call + running], want)


def test_group_batch_norm_of_two_halves(sednn):
    t = Inputs()
    want = {"mean": t.c.sin(), "variance": t.c.exp()}
    want["y"] = F.batch_norm(t.x, *want.values(), t.c, t.c, True)[:1]
    dx, ds, db = gradients(NORMS["batch_norm"][1], t.g, t.x, t.c, t.c)
    lines = [
        *(f"{n}0 = slice({n}, end=[1,4,7,9])" for n in "xg"),
        *(f"{n}1 = slice({n}, start=[1,0,0,0])" for n in "xg"),
        "y, m, r, mean, variance = group_batch_norm(",
        "x0, add(batch_norm_sums(x0), batch_norm_sums(x1)), c, c,",
        "running_mean=sin(c), running_variance=exp(c))",
        "dx, ds, db = group_batch_norm_backward(g0, x0, add(",
        "batch_norm_gradient_sums(g0, x0, m), batch_norm_gradient_sums(g1, x1, m)),",
        "c, m, r, ranks=2)",
    ]
    check(sednn, t, lines, want | {"dx": dx[:1], "ds": ds / 2, "db": db / 2})


def test_dbn_weight(sednn):
    t = Inputs()
    dx, ds, db = gradients(NORMS["batch_norm"][1], t.g, t.x, t.c, t.c)
    eq = [f"reshape(eq{i}, dims=[4,1,1])" for i in range(3)]
    lines = [
        "y, m, r = batch_norm(x, c, c)",
        "ds, db, eq0, eq1, eq2 = dbn_weight(g, x, c, m, r)",
        f"dx = add(add(mul(g, {eq[0]}), mul(x, {eq[1]})), {eq[2]})",
    ]
    check(sednn, t, lines, {"dx": dx, "ds": ds, "db": db})


def test_sort_and_top_k(sednn):
    t = Inputs()
    y, i = t.x.floor().sort(dim=2, stable=True)
    z, j = t.x.topk(3)
    lines = ["y, i = sort(floor(x), axis=2)", "z, j = top_k(x, k=3)"]
    check(sednn, t, lines, {"y": y, "i": i, "z": z, "j": j})


def test_max_pool_gradient_goes_to_the_first_of_equals(sednn):
    t = Inputs()
    window = "window=3, stride=1, padding=1"
    lines = [
        f"y, i = max_pool(floor(x), {window})",
        f"dx = max_pool_backward(g, i, input=[2,4,7,9], {window})",
    ]
    check(
        sednn,
        t,
        lines,
        {"dx": gradient(lambda x: F.max_pool2d(x, 3, 1, 1), t.g, t.x.floor())},
    )


def test_mxfp8_round_trip(sednn):
    t = Inputs()
    blocks = t.a.view(3, 2, 4)
    scales = (blocks.abs().amax(-1, keepdim=True) / 448).log2().ceil().exp2()
    want = (blocks / scales).to(torch.float8_e4m3fn).double() * scales
    lines = [
        "q, z = block_quantize(a, block=4)",
        "y = block_dequantize(q, z, block=4, type=f64)",
    ]
    check(sednn, t, lines, {"y": want.view(3, 8)})


def test_every_op_that_pytorch_has_is_compared(sednn):
    ops = set(re.findall(r"^\| `.*? = (\w+)\(", sednn("ops").stdout, re.MULTILINE))
    here = pathlib.Path(__file__)
    others = ("test_attention.py", "test_sequences.py")
    source = here.read_text() + "".join(
        here.with_name(name).read_text() for name in others
    )
    source += " ".join(CALLS)
    compared = {
        *re.findall(r"(\w+)\(", source),
        *NORMS,
        *(f"{n}_backward" for n in NORMS),
    }
    # PyTorch draws other numbers, and has other groups; C++ tests these.
    assert ops - compared == {
        "group_sum",
        "peer_batch_norm",
        "peer_batch_norm_backward",
        "philox",
        "philox16",
        "random_uniform",
        "random_normal",
        "random_bernoulli",
    }


def test_the_manual_is_current(sednn, examples):
    """Renew it with `bazel-bin/cli/sednn ops > docs/ops.md`."""
    assert (examples.parent / "docs/ops.md").read_text() == sednn("ops").stdout

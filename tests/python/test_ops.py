"""Every op against PyTorch in f64. `--check` then ties the reference to both."""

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
}

UNARY = "abs neg ceil floor exp sin cos tan erf relu tanh sigmoid"
CALLS = {
    **{f"{op}(a)": lambda t, op=op: getattr(torch, op)(t.a) for op in UNARY.split()},
    **{
        f"{op}(p)": lambda t, op=op: getattr(torch, op)(t.p)
        for op in ("sqrt", "rsqrt", "reciprocal", "log")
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
    "identity(a)": lambda t: t.a,
    "swish(a)": lambda t: F.silu(t.a),
    "elu(a)": lambda t: F.elu(t.a),
    "softplus(a)": lambda t: F.softplus(t.a),
    "gelu(a)": lambda t: F.gelu(t.a),
    "gelu_approx_tanh(a)": lambda t: F.gelu(t.a, approximate="tanh"),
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
    "reduce_sum(x, axes=[0,-1])": lambda t: t.x.sum((0, -1)),
    "reduce_mean(x, axes=[1], keep_dims=true)": lambda t: t.x.mean(1, keepdim=True),
    "reduce_max(x, axes=[2])": lambda t: t.x.amax(2),
    "reduce_min(x, axes=[2])": lambda t: t.x.amin(2),
    "reduce_amax(x, axes=[2])": lambda t: t.x.abs().amax(2),
    "softmax(x, axis=1)": lambda t: t.x.softmax(1),
    "matmul(x, transpose(s, order=[1,0]))": lambda t: t.x @ t.s.T,
    "conv(x, w, stride=[2,1], padding=[1,0], padding_after=[0,2], dilation=[1,2], groups=2)": (
        lambda t: F.conv2d(F.pad(t.x, (0, 2, 1, 0)), t.w, None, (2, 1), 0, (1, 2), 2)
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

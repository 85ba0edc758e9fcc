"""What the pass makes of modules from CUDA's stage. XLA's results are the expected ones."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import plain_models as models
import pytest
from cuda_stage import (
    compiled_ops,
    module_of,
    opcodes,
    run_on_cpu,
    run_pass,
    xla_on_cpu,
)
from jax import lax
from jax_checks import assert_close, normal, plain_norm
from random_jax_programs import random_program

import sednn

bf16 = jnp.bfloat16


def check(function, *arguments, like=None, tolerance=2e-5):
    """Runs it through the pass. Gives sednn's ops, and the opcodes that XLA keeps."""
    result = run_pass(module_of(function, *arguments))
    want = xla_on_cpu(like or function, *arguments)
    assert_close(run_on_cpu(result.module, *arguments), want, tolerance)
    return compiled_ops(result), opcodes(result.module)


DY = np.random.default_rng(1).standard_normal(997).astype(np.float32)


def with_gradients(function):
    def both(dy, *arguments):
        y, pull_back = jax.vjp(function, *arguments)
        return y, pull_back(jnp.resize(dy, y.shape).astype(y.dtype))

    return both


def check_with_gradients(function, *arguments, like=None, **keywords):
    like = like and with_gradients(like)
    return check(with_gradients(function), DY, *arguments, like=like, **keywords)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program(seed):
    function, arguments = random_program(seed)
    ops, _ = check(function, *arguments)
    assert ops


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(
    ("taps", "stride", "padding", "spread", "dilation", "groups"),
    [
        (1, 1, (0, 0), 1, 1, 1),
        (1, 2, (0, 0), 1, 1, 1),
        (3, 1, (1, 1), 1, 1, 1),
        (3, 2, (0, 1), 1, 1, 2),
        (3, 1, (2, 2), 1, 2, 4),
        (2, 1, (1, 1), 2, 1, 1),
        (4, 1, (2, 2), 2, 1, 1),
    ],
)
def test_a_convolution_and_its_gradients_become_the_three_ops(
    taps, stride, padding, spread, dilation, groups, channels_last
):
    x, w = normal((3, 4, 8, 8), (8, 4 // groups, taps, taps))
    if channels_last:
        x, w = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
    conv = partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding=[padding] * 2,
        lhs_dilation=(spread, spread),
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC") if channels_last else None,
        feature_group_count=groups,
    )
    ops, left = check_with_gradients(conv, x, w)
    assert [ops[name] for name in ("conv", "conv_dgrad", "conv_wgrad")] == [1, 1, 1]
    assert not left["convolution"] and not left["reverse"]


@pytest.mark.parametrize("padding", ["VALID", "SAME", [(0, 0), (1, 1), (1, 1), (0, 0)]])
@pytest.mark.parametrize(
    ("op", "start", "combine"),
    [("max_pool", -np.inf, lax.max), ("avg_pool", 0.0, lax.add)],
)
def test_pooling_and_its_gradient(op, start, combine, padding):
    def pool(x):  # The zeros of a ReLU make ties.
        x = jax.nn.relu(x)
        return lax.reduce_window(x, start, combine, (1, 3, 3, 1), (1, 2, 2, 1), padding)

    ops, left = check_with_gradients(pool, *normal((2, 8, 9, 3)))
    assert (ops[op], ops[f"{op}_backward"]) == (1, 1)
    assert not left["reduce-window"] and not left["scatter"]


def flax_attention(q, k, v, mask):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q / np.sqrt(8), k)
    weights = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(q.dtype).min))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


MASK = np.random.default_rng(0).random((2, 1, 12, 12)) < 0.7
attend = jax.nn.dot_product_attention


@pytest.mark.parametrize(
    ("function", "key_heads", "extra"),
    [
        (attend, 4, []),
        (partial(attend, is_causal=True), 4, []),
        (partial(attend, is_causal=True), 2, []),
        (partial(attend, is_causal=True), 1, []),
        (partial(attend, mask=MASK), 2, []),
        (partial(attend, local_window_size=(3, 0)), 4, []),
        (attend, 4, [(1, 4, 12, 12)]),
        (partial(flax_attention, mask=MASK), 4, []),
    ],
)
def test_default_attention_becomes_the_op(function, key_heads, extra):
    arguments = normal((2, 12, 4, 8), *[(2, 12, key_heads, 8)] * 2, *extra)
    ops, left = check_with_gradients(function, *arguments)
    assert ops["attention"] and ops["attention_backward"] == 1
    assert not ops["matmul"] and not left["dot"]


@pytest.mark.parametrize("key_heads", [4, 2, 1])
def test_a_forward_alone_becomes_the_op_too(key_heads):
    arguments = normal((2, 12, 4, 8), *[(2, 12, key_heads, 8)] * 2)
    ops, left = check(partial(attend, is_causal=True), *arguments)
    assert ops["attention"] == 1
    assert not ops["matmul"] and not left["dot"]


def test_attention_is_fused_where_xla_comes_between_its_passes():
    def loss(q, k, v):
        return jnp.sin(jnp.sort(attend(q, k, v, is_causal=True))).sum()

    ops, left = check(jax.grad(loss, (0, 1, 2)), *normal(*[(2, 12, 4, 8)] * 3))
    assert (ops["attention"], ops["attention_backward"]) == (2, 1)
    assert not ops["matmul"] and not left["dot"] and left["sort"]


@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True}, {"is_causal": True, "local_window_size": (5, 0)}],
)
def test_xlas_cudnn_attention_becomes_the_op(options, as_if_cudnn_were_there):
    arguments = normal((2, 16, 4, 16), *[(2, 16, 2, 16)] * 2, dtype=bf16)

    def in_f32(*arguments):
        return attend(*(x.astype("f") for x in arguments), **options)

    ops, left = check_with_gradients(
        partial(attend, implementation="cudnn", **options),
        *arguments,
        like=in_f32,
        tolerance=2e-2,
    )
    assert (ops["attention"], ops["attention_backward"]) == (1, 1)
    assert left["custom-call"] == 1


@pytest.fixture
def as_if_cudnn_were_there(monkeypatch):
    """JAX asks the default device before it writes the call."""
    from jax._src.cudnn import fused_attention_stablehlo as calls

    monkeypatch.setattr(calls, "check_cudnn_version", lambda: 91900)
    monkeypatch.setattr(calls, "check_compute_capability", lambda _: True)


@pytest.mark.parametrize(
    ("op", "function", "shape"),
    [
        ("layer_norm", models.norm, (3, 5, 6)),
        ("layer_norm", plain_norm, (3, 5, 6)),
        ("layer_norm", lambda x, *p: x + jnp.sin(models.norm(x, *p)), (6, 6)),
        ("rms_norm", lambda x, scale, _: plain_norm(x, scale, center=False), (3, 5, 6)),
        ("batch_norm", partial(models.norm, axes=(0, 1, 2)), (2, 3, 5, 6)),
        ("batch_norm", lambda *a: jax.nn.relu(models.norm(*a, axes=(0,))), (9, 6)),
    ],
)
def test_a_spelled_out_norm_becomes_the_op(op, function, shape):
    arguments = normal(shape, 6, 6)
    check_with_gradients(function, *arguments)
    (graph,) = run_pass(module_of(with_gradients(function), DY, *arguments)).graphs
    assert f" {op}(" in str(graph) and f" {op}_backward(" in str(graph)
    assert "reduce_sum(" not in str(graph)


def test_running_statistics_come_from_the_batch_norm():
    def layer(x, scale, bias):
        mean = x.mean(0)
        variance = jnp.maximum(0, (x * x).mean(0) - mean * mean)
        y = (x - mean) * (lax.rsqrt(variance + 1e-3) * scale) + bias
        return 0.01 * mean + 1, 0.01 * variance, y

    arguments = normal((9, 6), 6, 6)
    check(layer, *arguments)
    (graph,) = run_pass(module_of(layer, *arguments)).graphs
    assert " batch_norm(" in str(graph) and "reduce_sum(" not in str(graph)


def centered(x):
    return x - x.mean(-1, keepdims=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: centered(x) * lax.rsqrt(x.var(-1, keepdims=True, ddof=1) + 1e-5),
        lambda x: centered(x) / (jnp.sqrt(x.var(-1, keepdims=True) + 1e-6) + 1e-6),
        lambda x: centered(x) * lax.rsqrt(jnp.minimum(x.var(-1, keepdims=True), 9) + 1),
        lambda x: (
            centered(x) * lax.stop_gradient(lax.rsqrt(x.var(-1, keepdims=True) + 1))
        ),
        lambda x: x * jax.nn.sigmoid(1.702 * x),
        lambda x: x * (1 + jnp.tanh(0.8 * x + 0.04 * x**3)) / 2,
    ],
)
def test_what_only_looks_like_a_norm_or_an_activation_keeps_its_values(function):
    (x,) = normal((4, 6))
    for size in (1e-3, 1, 5):
        check_with_gradients(function, size * x)


@pytest.mark.parametrize(
    ("op", "function"), [("gelu_approx_tanh", jax.nn.gelu), ("swish", jax.nn.silu)]
)
def test_a_spelled_out_activation_becomes_the_op(op, function):
    ops, _ = check_with_gradients(function, 3 * normal((7, 9))[0])
    assert (ops[op], ops[f"{op}_backward"]) == (1, 1)


@pytest.mark.parametrize(
    ("model", "shapes", "x"),
    [
        (models.transformer, models.transformer_shapes(16), (2, 12, 16)),
        (models.resnet, models.resnet_shapes(8), (2, 12, 12, 8)),
    ],
)
def test_the_gradient_of_a_model_is_one_call(model, shapes, x):
    _, left = check(models.gradient(model), models.parameters(shapes), *normal(x))
    assert left["custom-call"] == 1
    assert not left.keys() & {"dot", "convolution", "reduce", "multiply", "scatter"}


def test_an_image_keeps_its_channels_last_between_two_regions():
    def loss(w, x):
        for _ in range(2):
            x = jax.nn.relu(lax.conv(x, w, (1, 1), "SAME"))
        return jnp.sin(jnp.sort(x.sum((2, 3)) / 64)).sum()

    arguments = normal((4, 4, 3, 3), (2, 4, 5, 6))
    check(jax.grad(loss), *arguments)
    graphs = run_pass(module_of(jax.grad(loss), *arguments)).graphs
    images = [p for g in graphs for p in g.outputs if tuple(p.dims) == (2, 4, 5, 6)]
    assert {tuple(port.strides) for port in images} == {(120, 1, 24, 4)}


def test_loops_and_branches_are_entered():
    def program(w, x, flag):
        layer = jax.checkpoint(lambda h, w: (jnp.tanh(h @ w), None))
        h = lax.scan(layer, x, w)[0]
        return lax.cond(flag, lambda: jnp.sin(h @ w[0]), lambda: h @ w[1] + 1).sum()

    w, x = normal((3, 6, 6), (4, 6))
    for flag in (np.True_, np.False_):
        _, left = check(jax.grad(program), w / 3, x, flag)
        assert left["while"] == 2 and left["conditional"] and not left["dot"]


def test_attention_is_fused_in_a_scan_with_remat():
    def model(p, x):
        layer = jax.checkpoint(lambda h, p: (models.transformer(p, h), None))
        return lax.scan(layer, x, p)[0]

    shapes = {name: (2, *s) for name, s in models.transformer_shapes(16).items()}
    ops, left = check(
        models.gradient(model), models.parameters(shapes), *normal((2, 12, 16))
    )
    assert (ops["attention"], ops["attention_backward"]) == (2, 1)
    assert left["while"] == 2 and not left["dot"] and not left["exponential"]


def shaped(shapes, dtype=jnp.float32):
    return {name: jax.ShapeDtypeStruct(s, dtype) for name, s in shapes.items()}


def pieces_on(h200, function, *arguments):
    result = run_pass(module_of(function, *arguments), h200, take_all=False)
    (graph,) = result.graphs
    assert not result.explain().count("Left")
    pieces = sednn.compile(graph, h200).pieces
    assert not [piece for piece in pieces if piece.plan.fallback]
    return [(piece.plan.engine, "+".join(piece.ops)) for piece in pieces]


def test_on_an_h200_a_transformer_gets_its_fused_kernels(h200):
    pieces = pieces_on(
        h200,
        models.gradient(partial(models.transformer, head_size=64)),
        shaped(models.transformer_shapes(768)),
        jax.ShapeDtypeStruct((16, 1024, 768), bf16),
    )
    for op in ("attention", "attention_backward"):
        assert pieces.count(("hopper", op)) == 1
    assert pieces.count(("kernel_row_norm", "layer_norm_backward")) == 2
    assert not [ops for _, ops in pieces if "concatenate" in ops or "identity" in ops]


def test_on_an_h200_a_resnets_norms_are_fused_with_their_relus(h200):
    pieces = pieces_on(
        h200,
        models.gradient(models.resnet),
        shaped(models.resnet_shapes(64)),
        jax.ShapeDtypeStruct((64, 112, 112, 8), bf16),
    )
    assert [ops for engine, ops in pieces if engine == "kernel_batch_norm"] == [
        *["batch_norm+relu"] * 2,
        "batch_norm+add+relu+cmp_gt+convert",
        "batch_norm_backward",
        *["batch_norm_apply+relu_backward+batch_norm_backward"] * 2,
    ]


def test_an_op_with_only_a_fallback_is_left_and_the_rest_is_taken(h200):
    def program(x):  # A described GPU lacks cuBLAS, which takes products in full f32.
        h = jax.nn.relu(x @ x).astype("f")
        return jnp.matmul(h, h, precision="highest")

    module = module_of(program, jax.ShapeDtypeStruct((1024, 1024), bf16))
    result = run_pass(module, h200, take_all=False)
    assert "Left 1 dot: sednn has only a slow kernel" in result.explain()
    left = opcodes(result.module)
    assert (left["dot"], left["custom-call"]) == (1, 1)


def conv_and_group_norm(x):
    y = models.conv(x, x[:3, :3]).reshape(64, 64, 64, 8, 8)
    return jax.nn.silu(models.norm(y, 2, 1, (1, 2, 4)))


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "reason"),
    [
        (conv_and_group_norm, (64, 64, 64, 64), bf16, "that XLA fuses better"),
        (lambda x: jnp.tanh(x) + 1, (4096, 4096), bf16, "Found no convolution"),
        (lambda x: x @ x, (4096, 4096), bf16, "XLA is as fast"),
        (lambda x: jnp.tanh(x @ x), (64, 64), bf16, "too small"),
        (lambda x: x @ x + 1, (4096, 4096), jnp.int32, "not of f16, bf16 or f32"),
        (
            lambda x: jax.nn.softmax(x @ x.mT),
            (64, 1024, 64),
            bf16,
            "keeps this attention's scores",
        ),
    ],
)
def test_it_says_why_it_leaves_a_program(function, shape, dtype, reason):
    module = module_of(function, jax.ShapeDtypeStruct(shape, dtype))
    result = run_pass(module, take_all=False)
    assert result.module is None
    assert reason in result.explain()

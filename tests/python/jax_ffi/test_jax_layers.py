from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax.lax import conv_general_dilated
from jax_checks import (
    assert_close,
    assert_same_with_gradients,
    loops,
    normal,
    plain_norm,
    with_gradients,
)

import sednn
from sednn.jax import conv, layer_norm, rms_norm

pytestmark = pytest.mark.usefixtures("on_device")

NHWC = {
    "window_strides": (2, 1),
    "padding": "SAME",
    "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
    "feature_group_count": 2,
}
X, W = (2, 6, 5, 4), (3, 2, 2, 6)
NORMS = [(layer_norm, plain_norm), (rms_norm, partial(plain_norm, center=False))]


@pytest.mark.parametrize(
    ("x", "w", "keywords"),
    [
        (X, W, NHWC),
        (
            (2, 3, 9),
            (4, 3, 3),
            {
                "window_strides": (2,),
                "padding": [(-1, 3)],
                "lhs_dilation": (2,),
                "rhs_dilation": (3,),
            },
        ),
        (
            (4, 2, 3, 5, 2),
            (2, 3, 2, 2, 1),
            {
                "window_strides": (1, 1, 2),
                "padding": "VALID",
                "dimension_numbers": ("DNHWC", "HOIDW", "CWNHD"),
            },
        ),
    ],
)
def test_conv_matches_lax_with_gradients(x, w, keywords):
    assert_same_with_gradients(
        partial(conv, **keywords),
        partial(conv_general_dilated, **keywords),
        *normal(x, w),
    )


@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
def test_conv_under_vmap_needs_no_loop(axes):
    shapes = [s if a is None else (3, *s) for s, a in zip((X, W), axes, strict=True)]
    ours, theirs = (
        jax.vmap(partial(f, **NHWC), axes) for f in (conv, conv_general_dilated)
    )
    assert_same_with_gradients(ours, theirs, *normal(*shapes))
    assert not loops(with_gradients(ours), *normal(*shapes))


@pytest.mark.parametrize(
    ("length", "padding"),
    [(0, "SAME"), (0, [(2, 2)]), (2, "VALID"), (2, [(-3, 4)])],
)
def test_conv_that_meets_no_pixel_is_empty_or_zero_as_in_lax(length, padding):
    assert_same_with_gradients(
        partial(conv, window_strides=(1,), padding=padding),
        partial(conv_general_dilated, window_strides=(1,), padding=padding),
        *normal((2, 3, length), (4, 3, 3)),
    )


def test_conv_has_second_derivatives():
    def penalty(f, x, w):
        return jax.grad(lambda x: jnp.sum(f(x, w, **NHWC) ** 2))(x)

    got = with_gradients(partial(penalty, conv))(*normal(X, W))
    with jax.default_device(jax.devices("cpu")[0]):  # XLA fails on it for a GPU.
        want = with_gradients(partial(penalty, conv_general_dilated))(*normal(X, W))
    assert_close(got, want)


def test_conv_can_keep_its_f32_sums():
    x, w = normal(X, W, dtype=jnp.bfloat16)
    ours = partial(conv, preferred_element_type=jnp.float32, **NHWC)
    y, gradients = with_gradients(ours)(x, w)
    want = with_gradients(partial(conv_general_dilated, **NHWC))(
        x.astype(jnp.float32), w.astype(jnp.float32)
    )
    assert_close(y, want[0])
    assert_close(gradients, want[1], 2e-2)
    narrow = partial(conv, preferred_element_type=jnp.bfloat16, **NHWC)
    assert jax.eval_shape(narrow, *normal(X, W)).dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"batch_group_count": 2}, "batch_group_count must be 1"),
        ({"window_strides": (1,)}, "window_strides needs an entry for each of 2"),
        ({"lhs_dilation": (2, 2)}, "padding must be pairs"),
        ({"feature_group_count": 3}, "groups"),
    ],
)
def test_conv_refusals_name_the_cause(keywords, message):
    with pytest.raises(sednn.Error, match=message):
        conv(*normal(X, W), **NHWC | keywords)


@pytest.mark.parametrize(("ours", "theirs"), NORMS)
@pytest.mark.parametrize("parameters", [[], [(3, 8), (3, 8)]])
def test_norms_match_their_formula(ours, theirs, parameters):
    assert_same_with_gradients(
        partial(ours, epsilon=0.1),
        partial(theirs, epsilon=0.1),
        *normal((2, 3, 8), *parameters),
    )


@pytest.mark.parametrize(("ours", "theirs"), NORMS)
def test_norms_give_gradients_per_example_without_a_loop(ours, theirs):
    arguments = normal((4, 3, 8), (8,), (8,))
    ours, theirs = (
        jax.jit(jax.vmap(with_gradients(f), (0, None, None))) for f in (ours, theirs)
    )
    assert_close(ours(*arguments), theirs(*arguments))
    assert not loops(ours, *arguments)


def test_one_traced_call_has_gradients_in_turn():
    arguments = normal((3, 8), (8,))
    ours, theirs = NORMS[1]
    want = jax.jit(jax.grad(lambda *a: theirs(*a).sum(), (0, 1)))(*arguments)
    traced = jax.jit(lambda *a: ours(*a).sum())
    for wrt in (0, 1, 0):
        assert_close(jax.jit(jax.grad(traced, wrt))(*arguments), want[wrt])
        assert_close(jax.jit(jax.jacrev(traced, wrt))(*arguments), want[wrt])


def test_an_ensemble_of_norms():
    ours, theirs = (jax.vmap(f, (None, 0, 0)) for f in NORMS[0])
    assert_same_with_gradients(ours, theirs, *normal((3, 8), (2, 8), (2, 8)))


def test_norm_gradients_have_the_types_of_mixed_operands():
    x, scale, bias = normal((4, 64), (64,), (64,))
    arguments = x.astype(jnp.bfloat16), scale, bias.astype(jnp.float16)
    y, gradients = with_gradients(layer_norm)(*arguments)
    assert y.dtype == jnp.bfloat16
    assert [g.dtype for g in gradients] == [a.dtype for a in arguments]
    assert_close((y, gradients), with_gradients(plain_norm)(x, scale, bias), 2e-2)


def test_under_scan_and_checkpoint():
    def stack(norm, x, scales):
        layer = jax.checkpoint(lambda x, scale: (x + norm(x, scale), None))
        return jax.lax.scan(layer, x, scales)[0]

    assert_same_with_gradients(
        *(partial(stack, f) for f in NORMS[1]), *normal((4, 8), (3, 8))
    )


def test_without_jit_and_without_rows():
    x, empty = normal((4, 8), (0, 8))
    with jax.disable_jit():
        y = layer_norm(x)
    assert_close(y, jax.jit(plain_norm)(x))
    _, (_, dscale) = with_gradients(layer_norm)(empty, x[0])
    assert dscale.tolist() == [0] * 8

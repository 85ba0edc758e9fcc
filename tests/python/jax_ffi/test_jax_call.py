from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_checks import assert_close, assert_same_with_gradients, normal

import sednn
from sednn.jax import call

pytestmark = pytest.mark.usefixtures("on_device")

DENSE = """
input x: f32[4,8]
weight w: f32[8,3]
scalar gain: f32
output y = tanh(mul(matmul(x, w), gain))
"""
DENSE_BACKWARD = """
input dy: f32[4,3]
input y: f32[4,3]
input x: f32[4,8]
input w: f32[8,3]
input gain: f32
d = mul(mul(dy, sub(1, mul(y, y))), gain)
output dx = matmul(d, transpose(w, order=[1,0]))
output dw = matmul(transpose(x, order=[1,0]), d)
"""


def dense(x, w, gain=0.5):
    return jnp.tanh(x @ w * gain)


def test_weights_and_scalars_may_be_traced():
    x, w = normal((4, 8), (8, 3))
    ours = jax.jit(lambda x, w, gain: call(sednn.parse(DENSE), x, gain=gain, w=w))
    for gain in (0.5, 2):
        assert_close(ours(x, w, gain), np.tanh(np.asarray(x) @ np.asarray(w) * gain))


def test_a_backward_graph_gives_gradients_also_under_vmap():
    ours = partial(call, DENSE, gain=0.5, backward=DENSE_BACKWARD)
    assert_same_with_gradients(
        *(jax.vmap(f, (2, None)) for f in (ours, dense)), *normal((4, 8, 2), (8, 3))
    )


@pytest.mark.parametrize(
    ("backward", "wrt", "message"),
    [
        (None, 0, "needs the graph `backward`"),
        (DENSE_BACKWARD, 2, 'needs an output "dgain"'),
        (DENSE_BACKWARD.replace("dy", "g"), 0, 'input "g" of `backward` is none of'),
        ("input x: f32[4,8]\noutput dx = neg(x)", 0, 'needs an input "dy"'),
        (DENSE_BACKWARD.replace("gain: f32", "gain: f32[1]"), 0, r"needs f32\[1\]"),
    ],
)
def test_a_missing_gradient_is_never_zero(backward, wrt, message):
    slope = jax.grad(lambda *a: call(DENSE, *a, backward=backward).sum(), wrt)
    with pytest.raises(sednn.Error, match=message):
        jax.eval_shape(slope, *normal((4, 8), (8, 3), ()))


def test_strides_become_layouts_or_are_dropped():
    graph = """
    input a: f32[2,1,3,4] strides[1,0,8,2]
    input b: f32[3,4] strides[16,2]
    output sum = add(a, b) strides[3,0,1,6]
    output negative = neg(b) strides[9,2]
    """
    a, b = map(np.asarray, normal((2, 1, 3, 4), (3, 4)))
    assert_close(call(graph, a, b), (a + b, -b))


def test_an_alias_updates_a_donated_array_and_spares_any_other():
    graph = """
    input cache: f32[4,8]
    input other: f32[4,8]
    output cache = add(cache, transpose(reshape(other, dims=[8,4]), order=[1,0])) aliases cache
    """
    (cache,) = normal((4, 8))
    before = np.array(cache)
    want = before + before.reshape(8, 4).T
    assert_close(jax.jit(lambda x: call(graph, x, x))(cache), want)
    np.testing.assert_array_equal(cache, before)
    cache = cache + 0
    address = cache.unsafe_buffer_pointer()
    updated = jax.jit(partial(call, graph), donate_argnums=0)(cache, before)
    assert updated.unsafe_buffer_pointer() == address
    assert_close(updated, want)


def test_a_key_stands_for_a_random_state():
    graph = "input state: i64[2]\noutput y = random_uniform(state, dims=[4096])"
    draw = jax.jit(partial(call, graph))
    first, again, other = (np.asarray(draw(jax.random.key(s))) for s in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert first.mean() == pytest.approx(0.5, abs=0.02)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.06


def test_a_backward_graph_gets_the_same_random_state():
    def masked(x, y):
        return f"""
        input {x}: f32[64]
        input state: i64[2]
        output {y} = select(random_bernoulli(state, dims=[64]), {x}, 0)
        """

    def drop(x):
        return call(masked("x", "y"), x, jax.random.key(0), backward=masked("dy", "dx"))

    ones = np.ones(64, np.float32)
    y, dx = jax.jit(lambda x: (drop(x), *jax.vjp(drop, x)[1](x)))(ones)
    assert 16 < np.sum(np.asarray(y)) < 48
    np.testing.assert_array_equal(dx, y)


def test_64_bits_need_x64():
    graph = "input x: f64[3]\noutput y = add(x, 1e-12)"
    with pytest.raises(sednn.UnsupportedError, match="jax_enable_x64"):
        call(graph, np.ones(3))
    with jax.enable_x64(True):
        assert call(graph, np.ones(3)).tolist() == [1 + 1e-12] * 3


def test_bad_arguments_are_named():
    x, w = normal((4, 8), (8, 3))
    with pytest.raises(sednn.InvalidArgumentError, match=r'"w" needs f32\[8, 3\]'):
        call(DENSE, x, x, 1.0)
    with pytest.raises(sednn.InvalidArgumentError, match='"gain" is missing'):
        call(DENSE, x, w)
    with pytest.raises(TypeError, match="a Graph or its text, got Executable"):
        call(sednn.compile(DENSE, "cpu"), x, w, 1.0)
    with pytest.raises(TypeError, match="unknown option speed"):
        call(DENSE, x, w, 1.0, options={"speed": 11})
    with pytest.raises(sednn.Error, match="engine"):
        call(DENSE, x, w, 1.0, options={"engines": ["none_such"]})

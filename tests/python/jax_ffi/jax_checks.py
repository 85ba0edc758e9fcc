import jax
import jax.numpy as jnp
import numpy as np


def normal(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(s).astype(dtype)) for s in shapes]


def assert_close(got, want, tolerance=1e-5):
    """Each array, relative to its largest expected element."""
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert x.shape == y.shape
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
        bound = tolerance * np.abs(y).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=bound, equal_nan=False)


def with_gradients(function):
    """Also gives the gradients of all arguments, for a fixed, uneven cotangent."""

    def both(*arguments):
        y, pull_back = jax.vjp(function, *arguments)
        dy = np.sin(np.arange(1, y.size + 1)).reshape(y.shape).astype(y.dtype)
        return y, pull_back(dy)

    return jax.jit(both)


def assert_same_with_gradients(ours, theirs, *arguments):
    assert_close(with_gradients(ours)(*arguments), with_gradients(theirs)(*arguments))


def loops(function, *arguments):
    return "stablehlo.while" in jax.jit(function).lower(*arguments).as_text()


def plain_norm(x, scale=1.0, bias=0.0, epsilon=1e-5, center=True):
    axes = tuple(range(-max(jnp.ndim(scale), 1), 0))
    x = x - x.mean(axes, keepdims=True) if center else x
    return x / jnp.sqrt((x * x).mean(axes, keepdims=True) + epsilon) * scale + bias

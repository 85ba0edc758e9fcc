"""Layers in plain JAX, with the formulas that Flax uses."""

import jax
import jax.numpy as jnp
from jax import lax
from jax_checks import normal


def parameters(shapes, size=0.25):
    arrays = normal(*shapes.values())
    return {name: size * x for name, x in zip(shapes, arrays, strict=True)}


def norm(x, scale, bias, axes=(-1,), epsilon=1e-5):
    wide = x.astype(jnp.float32)
    mean = wide.mean(axes, keepdims=True)
    variance = jnp.maximum(0, (wide * wide).mean(axes, keepdims=True) - mean * mean)
    y = (wide - mean) * (lax.rsqrt(variance + epsilon) * scale) + bias
    return y.astype(x.dtype)


def dense(x, w):
    return x @ w.astype(x.dtype)


def conv(x, w, stride=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, w.astype(x.dtype), (stride, stride), "SAME", dimension_numbers=numbers
    )


def transformer_shapes(width):
    square = {name: (width, width) for name in "qkvo"}
    vectors = {name: (width,) for name in ("scale", "bias", "scale2", "bias2")}
    return square | vectors | {"up": (width, 4 * width), "down": (4 * width, width)}


def transformer(p, x, head_size=8, implementation=None):
    h = norm(x, p["scale"], p["bias"])
    q, k, v = (dense(h, p[n]).reshape(*x.shape[:2], -1, head_size) for n in "qkv")
    o = jax.nn.dot_product_attention(
        q, k, v, is_causal=True, implementation=implementation
    )
    x += dense(o.reshape(x.shape), p["o"])
    h = norm(x, p["scale2"], p["bias2"])
    return x + dense(jax.nn.gelu(dense(h, p["up"])), p["down"])


def resnet_shapes(width):
    filters = {"stem": (3, 3, 8, width), "a": (1, 1, width, width)}
    filters["b"] = (3, 3, width, width)
    return filters | {name + part: (width,) for name in filters for part in "*+"}


def resnet(p, x):
    def layer(name, x, stride=1):
        y = conv(x, p[name], stride)
        return norm(y, p[name + "*"], p[name + "+"], (0, 1, 2))

    x = jax.nn.relu(layer("stem", x, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    return jax.nn.relu(x + layer("b", jax.nn.relu(layer("a", x))))


def gradient(model):
    """Of a loss on the model's result, in its parameters and its input."""
    return jax.grad(lambda p, x: jnp.sin(model(p, x).astype("f")).sum(), (0, 1))

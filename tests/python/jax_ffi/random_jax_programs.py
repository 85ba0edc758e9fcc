"""Seeded random JAX programs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

INTEGERS = (np.int8, np.uint8, np.int16, np.int32, np.uint32)


class Steps:
    """Each public method takes a float array of rank 4 to another, of size near 1."""

    def __init__(self, seed, weights, integers):
        self.rng = np.random.default_rng(seed)
        self.weights, self.integers = weights, integers

    def _pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def _numbers(self, count, low, high):
        return tuple(map(int, self.rng.integers(low, high + 1, count)))

    def _array(self, *shape):
        """A constant, which may be large, or part of an argument."""
        if self._pick(True, False):
            return self.rng.standard_normal(shape).astype(np.float32)
        return jnp.resize(self.weights, shape)

    def _laid_out(self, x, order):
        """x with its axes shuffled, and where each of `order` went."""
        shuffle = self.rng.permutation(x.ndim)
        return x.transpose(shuffle), tuple(int(np.argsort(shuffle)[i]) for i in order)

    def pointwise(self, x):
        y = self._array(*(self._pick(1, n) for n in x.shape))
        return self._pick(
            lambda: jnp.tanh(x) * y + jnp.sin(x),
            lambda: jax.nn.gelu(x - y, approximate=self._pick(True, False)),
            lambda: jax.nn.relu(x + y) - jax.nn.silu(x),
            lambda: jnp.maximum(x, y) / jnp.sqrt(1 + y * y),
            lambda: jnp.log1p(jnp.abs(x)) + jnp.expm1(-x * x) + jnp.cos(y),
            lambda: lax.clamp(-0.5, x, 1.5) + (1 + x * x) ** 0.3,
            lambda: jnp.where(jnp.isfinite(jnp.log(y)) ^ (y > 1), x, jnp.floor(y)),
            lambda: x + jnp.round(2 * y) % 3 + jnp.sign(y) - jnp.ceil(y),
            lambda: x + jnp.asarray(y).astype(self._pick("bfloat16", "float16")),
        )()

    def integer(self, x):
        first, second = self._pick(*INTEGERS), self._pick(*INTEGERS)
        a = jnp.resize(self.integers, x.shape).astype(first)
        b = lax.broadcasted_iota(first, x.shape, self._pick(0, 1, 2, 3))
        n = self._pick(
            lambda: a * a + b,  # It wraps.
            lambda: (a - b).astype(second),
            lambda: jnp.maximum(a, b) ^ (a & 5) | b,
            lambda: a // (b + 1) + abs(-a),
            lambda: jnp.where(a > b, a, ~b),
            lambda: (jnp.resize(self.weights, x.shape) * 20).astype(np.int32),
            lambda: a.sum(1, first, keepdims=True) + b * 3,
            lambda: (a < 0).astype(second) + (a >> 3).astype(second),
        )()
        return x + (n.astype(np.float32) % 7) / 7

    def shape(self, x):
        axis = self._pick(0, 1, 2, 3)
        return self._pick(
            lambda: x.transpose(self.rng.permutation(4)),
            lambda: x.reshape([x.shape[i] for i in self.rng.permutation(4)]),
            lambda: jnp.concatenate([x, 2 * x[:, ::-1]], axis),
            lambda: jnp.pad(x, [self._numbers(2, 0, 1)] * 4, constant_values=0.5),
            lambda: lax.pad(x, 0.25, [(1, -1, self._pick(0, 1))] + [(0, 0, 0)] * 3),
            lambda: x[:, x.shape[1] // 3 :, ::2],
            lambda: jnp.take(x, self.integers[:3] % x.shape[axis], axis),
            lambda: jnp.cumsum(x, axis) / 2,
        )()

    def reduction(self, x):
        axes = tuple(map(int, self.rng.permutation(4)[: self._pick(1, 2, 3)]))
        return self._pick(
            lambda: x - x.mean(axes, keepdims=True) / 2,
            lambda: x + jnp.sin(x + self._array(*x.shape)).min(axes, keepdims=True),
            lambda: jax.nn.softmax(x, axes) + x,
            lambda: jax.nn.log_softmax(x, axes[0]) / 4,
            lambda: x * jnp.prod(1 + jnp.tanh(x) / 64, axes, keepdims=True),
        )()

    def norm(self, x):
        axes = self._pick((3,), (2, 3), (0, 1, 2), (0, 2, 3), (1, 2))
        kept = [n if (i in axes) != (0 in axes) else 1 for i, n in enumerate(x.shape)]
        x = x + self._array(*x.shape)
        mean = x.mean(axes, keepdims=True)
        squares = (x * x).mean(axes, keepdims=True)
        y = self._pick(
            lambda: (x - mean) * lax.rsqrt(jnp.maximum(0, squares - mean**2) + 0.1),
            lambda: (x - mean) / jnp.sqrt(x.var(axes, keepdims=True) + 0.1),
            lambda: x * lax.rsqrt(squares + 0.1),
        )()
        return y * self._array(*kept) + self._array(*kept)

    def product(self, x):
        batches, summed = self._pick(0, 0, 1, 2), self._pick(1, 1, 2)
        order = self.rng.permutation(4)[: batches + summed]
        free = self._numbers(summed, 1, 6)
        w = self._array(*(x.shape[i] for i in order), *free)
        w, theirs = self._laid_out(w, range(len(order)))
        ours = tuple(map(int, order))
        numbers = (ours[batches:], theirs[batches:]), (ours[:batches], theirs[:batches])
        depth = np.prod([x.shape[i] for i in ours[batches:]])
        return lax.dot_general(x, w, numbers) / np.sqrt(depth, dtype=np.float32)

    def convolution(self, x):
        groups = self._pick(*(g for g in (1, 1, 2, 3) if x.shape[1] % g == 0))
        taps = self._numbers(2, 1, 3)
        w = self._array(groups * self._pick(1, 2, 3), x.shape[1] // groups, *taps)
        spread, stride, dilation = (
            self._numbers(2, 1, self._pick(1, 2)) for _ in range(3)
        )
        padding = []
        for size, n, d in zip(x.shape[2:], taps, dilation, strict=True):
            before = self._pick(0, 1, 1, 2, -1 if size > 2 else 0)
            padding.append(
                (before, max(self._pick(0, 1), (n - 1) * d + 1 - size - before))
            )
        if self._pick(True, False):
            numbers = ("NHWC", "HWIO", "NHWC")
            x, w = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
        else:
            (x, x_axes), (w, w_axes) = (self._laid_out(a, range(4)) for a in (x, w))
            y_axes = tuple(map(int, self.rng.permutation(4)))
            numbers = lax.ConvDimensionNumbers(x_axes, w_axes, y_axes)
        y = lax.conv_general_dilated(
            x, w, stride, padding, spread, dilation, numbers, groups
        )
        return y / 3

    def pooling(self, x):
        moving = self.rng.permutation(4)[: self._pick(1, 2, 2, 3)]
        window, stride = (
            [self._pick(*sizes) if i in moving else 1 for i in range(4)]
            for sizes in ((2, 3), (1, 2, 2))
        )
        fits = all(n >= w for n, w in zip(x.shape, window, strict=True))
        padding = self._pick("SAME", "VALID") if fits else "SAME"
        x = x + self._array(*x.shape)  # No two are equal.
        if self._pick(True, False):
            return lax.reduce_window(x, 0.0, lax.add, window, stride, padding) / 3
        return lax.reduce_window(x, -np.inf, lax.max, window, stride, padding)

    def control(self, x):
        w = self._array(x.shape[3], x.shape[3]) / 3
        if self._pick(True, False):
            return lax.scan(lambda h, _: (jnp.tanh(h @ w), None), x, length=2)[0]
        flag = self.integers[self._pick(0, 1, 2)] > 0
        return lax.cond(flag, lambda h: jnp.sin(h @ w), lambda h: h @ w.T + 1, x)


def random_program(seed):
    """A function and its arguments. For an odd seed, it gives gradients too."""
    rng = np.random.default_rng(seed)
    names = [name for name in vars(Steps) if not name.startswith("_")]
    chosen = rng.choice([*names, "convolution", "pointwise"], 5)
    arguments = (
        rng.standard_normal(rng.choice([2, 3, 4, 6], 4)).astype(np.float32),
        rng.standard_normal(4099).astype(np.float32),
        rng.integers(-(2**31), 2**31, 61).astype(np.int32),
    )

    def forward(x, weights, integers):
        steps = Steps(seed, weights, integers)
        for name in chosen:
            x = getattr(steps, name)(x)
        return x

    def with_gradients(x, weights, integers):
        y, pull_back = jax.vjp(lambda *a: forward(*a, integers), x, weights)
        return y, pull_back(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    return with_gradients if seed % 2 else forward, arguments

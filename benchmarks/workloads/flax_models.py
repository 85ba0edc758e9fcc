"""Flax models as users write them, with f32 parameters."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

VOCABULARY = 32000


@dataclasses.dataclass(frozen=True)
class Form:
    dtype: Any  # Of the activations.
    training: bool


@dataclasses.dataclass(frozen=True)
class Model:
    layers: Callable[[Any, Form], Any]
    dims: tuple[int, ...]  # Of the input. With two, it holds tokens, and 0 is padding.
    classifies: bool = True  # Then its loss is a cross entropy, and else a mean square.

    def module(self, form: Form) -> Any:
        layers = self.layers

        class Network(nn.Module):  # type: ignore[misc]
            __call__ = nn.compact(lambda _, x: layers(x, form))

        return Network()

    def example(self, dtype: Any) -> Any:
        keys = jax.random.split(jax.random.key(0))
        if len(self.dims) > 2:
            return jax.random.normal(keys[0], self.dims, jnp.bfloat16).astype(dtype)
        batch, length = self.dims
        lengths = jax.random.randint(keys[0], (batch, 1), length // 4, length + 1)
        tokens = jax.random.randint(keys[1], self.dims, 1, VOCABULARY)
        return tokens * (jnp.arange(length) < lengths)

    def step(self, form: Form) -> Callable[[Any, Any], Any]:
        """From the variables and the input, to the output or the parameters' gradients."""
        apply = self.module(form).apply

        def loss(parameters: Any, variables: Any, x: Any) -> Any:
            y, _ = apply(variables | {"params": parameters}, x, mutable=["batch_stats"])
            y = y.astype(jnp.float32)
            if not self.classifies:
                return jnp.mean(y**2)
            labels = x if len(self.dims) == 2 else jnp.arange(len(x))
            return -jnp.take_along_axis(nn.log_softmax(y), labels[..., None], -1).mean()

        if form.training:
            return lambda variables, x: jax.grad(loss)(
                variables["params"], variables, x
            )
        return lambda variables, x: apply(variables, x)


def conv_and_norm(
    x: Any, form: Form, channels: int, size: int, stride: int = 1, groups: int = 1
) -> Any:
    conv = functools.partial(nn.Conv, use_bias=False, dtype=form.dtype)
    x = conv(channels, (size, size), stride, size // 2, feature_group_count=groups)(x)
    return nn.BatchNorm(use_running_average=not form.training, dtype=form.dtype)(x)


def perceptron(x: Any, dtype: Any) -> Any:
    width = x.shape[-1]
    return nn.Dense(width, dtype=dtype)(nn.gelu(nn.Dense(4 * width, dtype=dtype)(x)))


def transformer(x: Any, form: Form, implementation: Any = None) -> Any:
    dtype = form.dtype
    if dtype != jnp.bfloat16:
        implementation = None
    for _ in range(4):
        h = nn.LayerNorm(dtype=dtype)(x)
        q, k, v = (nn.DenseGeneral((12, 64), dtype=dtype)(h) for _ in range(3))
        o = jax.nn.dot_product_attention(
            q, k, v, is_causal=True, implementation=implementation
        )
        x += nn.DenseGeneral(768, (-2, -1), dtype=dtype)(o)
        x += perceptron(nn.LayerNorm(dtype=dtype)(x), dtype)
    return x


def resnet50(x: Any, form: Form) -> Any:
    def layer(x: Any, channels: int, size: int, stride: int = 1) -> Any:
        return conv_and_norm(x, form, channels, size, stride)

    x = nn.max_pool(nn.relu(layer(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            h = nn.relu(layer(nn.relu(layer(x, width, 1)), width, 3, stride))
            h = layer(h, 4 * width, 1)
            x = nn.relu(h + (x if block else layer(x, 4 * width, 1, stride)))
    return nn.Dense(1000, dtype=form.dtype)(x.mean((1, 2)))


def vit(x: Any, form: Form) -> Any:
    """ViT-B/16, with 6 layers."""
    dtype = form.dtype
    x = nn.Conv(768, (16, 16), 16, dtype=dtype)(x).reshape(len(x), -1, 768)
    x = jnp.pad(x, ((0, 0), (1, 0), (0, 0)))
    x += nn.Embed(x.shape[1], 768, dtype=dtype)(jnp.arange(x.shape[1]))
    for _ in range(6):
        x += nn.MultiHeadAttention(12, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x))
        x += perceptron(nn.LayerNorm(dtype=dtype)(x), dtype)
    return nn.Dense(1000, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x)[:, 0])


def bert(tokens: Any, form: Form) -> Any:
    """BERT-base, with 6 layers."""
    dtype, length = form.dtype, tokens.shape[1]
    words = nn.Embed(VOCABULARY, 768, dtype=dtype)
    x = words(tokens) + nn.Embed(length, 768, dtype=dtype)(jnp.arange(length))
    mask = nn.make_attention_mask(tokens > 0, tokens > 0)
    x = nn.LayerNorm(dtype=dtype)(x)
    for _ in range(6):
        x += nn.MultiHeadAttention(12, dtype=dtype)(x, mask=mask)
        x = nn.LayerNorm(dtype=dtype)(x)
        x = nn.LayerNorm(dtype=dtype)(x + perceptron(x, dtype))
    return words.attend(x)


def rotated(x: Any) -> Any:
    half = x.shape[-1] // 2
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


class DecoderLayer(nn.Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, x: Any, _: None) -> tuple[Any, None]:
        dense = functools.partial(nn.DenseGeneral, use_bias=False, dtype=x.dtype)
        h = nn.RMSNorm(dtype=x.dtype)(x)
        q, k, v = (dense((heads, 64))(h) for heads in (32, 8, 8))
        o = jax.nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
        x += dense(2048, (-2, -1))(o)
        h = nn.RMSNorm(dtype=x.dtype)(x)
        return x + dense(2048)(nn.silu(dense(8192)(h)) * dense(8192)(h)), None


def llama(tokens: Any, form: Form) -> Any:
    """As wide as Llama 3.2 1B, with 4 layers under `scan` and `remat`."""
    layers = nn.scan(
        nn.remat(DecoderLayer, prevent_cse=False),
        variable_axes={"params": 0},
        split_rngs={"params": True},
        length=4,
    )
    x, _ = layers()(nn.Embed(VOCABULARY, 2048, dtype=form.dtype)(tokens), None)
    x = nn.RMSNorm(dtype=form.dtype)(x)
    return nn.Dense(VOCABULARY, use_bias=False, dtype=form.dtype)(x)


def unet(x: Any, form: Form) -> Any:
    """A diffusion model's, with group norms."""
    conv = functools.partial(nn.Conv, kernel_size=(3, 3), dtype=form.dtype)

    def block(x: Any, width: int) -> Any:
        h = x
        for _ in range(2):
            h = conv(width)(nn.silu(nn.GroupNorm(dtype=form.dtype)(h)))
        return h + (x if x.shape[-1] == width else conv(width, kernel_size=(1, 1))(x))

    x, skips = conv(128)(x), []
    for width in (128, 256, 512):
        skips.append(block(x, width))
        x = conv(width, strides=2)(skips[-1])
    x = block(x, 512)
    for skip in reversed(skips):
        x = jax.image.resize(x, (*skip.shape[:3], x.shape[3]), "nearest")
        x = block(jnp.concatenate([x, skip], -1), skip.shape[3])
    return conv(3)(nn.silu(nn.GroupNorm(dtype=form.dtype)(x)))


def mobilenet_v2(x: Any, form: Form) -> Any:
    def layer(x: Any, *options: int) -> Any:
        return nn.relu6(conv_and_norm(x, form, *options))

    x = conv_and_norm(layer(layer(x, 32, 3, 2), 32, 3, 1, 32), form, 16, 1)
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, blocks, stride in stages:
        for block in range(blocks):
            wide = 6 * x.shape[-1]
            h = layer(layer(x, wide, 1), wide, 3, 1 if block else stride, wide)
            h = conv_and_norm(h, form, width, 1)
            x = x + h if block else h
    return nn.Dense(1000, dtype=form.dtype)(layer(x, 1280, 1).mean((1, 2)))


def convnext(x: Any, form: Form) -> Any:
    """ConvNeXt-T, without its layer scales."""
    conv = functools.partial(nn.Conv, dtype=form.dtype)
    norm = functools.partial(nn.LayerNorm, dtype=form.dtype)
    x = norm()(conv(96, (4, 4), 4)(x))
    for stage, blocks in enumerate((3, 3, 9, 3)):
        width = 96 << stage
        if stage:
            x = conv(width, (2, 2), 2)(norm()(x))
        for _ in range(blocks):
            h = conv(width, (7, 7), feature_group_count=width)(x)
            x += perceptron(norm()(h), form.dtype)
    return nn.Dense(1000, dtype=form.dtype)(norm()(x.mean((1, 2))))


IMAGE = (224, 224, 3)
# These are timed in training alone.
GRADIENTS = {
    "transformer": Model(transformer, (16, 1024, 768), classifies=False),
    "transformer_cudnn": Model(
        functools.partial(transformer, implementation="cudnn"),
        (16, 1024, 768),
        classifies=False,
    ),
    "resnet50": Model(resnet50, (128, *IMAGE), classifies=False),
}
MODELS = {
    "vit": Model(vit, (64, *IMAGE)),
    "bert": Model(bert, (32, 384)),
    "llama": Model(llama, (2, 2048)),
    "unet": Model(unet, (32, 64, 64, 3), classifies=False),
    "mobilenet_v2": Model(mobilenet_v2, (128, *IMAGE)),
    "convnext": Model(convnext, (64, *IMAGE)),
}

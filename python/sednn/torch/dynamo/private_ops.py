"""Ops that exist only between tracing and the translation, so they have no kernels."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

_library = torch.library.Library("sednn_private", "DEF")
_WINDOW = "int[] size, int[] stride, int[] padding, int[] dilation, bool ceil_mode"


def _define(schema: str) -> Any:
    return getattr(torch.ops.sednn_private, _library.define(schema)).default


# y, and a bit for each element that is positive or NaN: channels-last, in a row of bytes.
relu_with_mask = _define("relu_with_mask(Tensor x) -> (Tensor, Tensor)")
relu_backward = _define("relu_backward(Tensor dy, Tensor mask) -> Tensor")

# A training batch norm's result again, from its statistics.
normalized = _define(
    "normalized(Tensor x, Tensor? scale, Tensor? bias, Tensor mean, Tensor inv_std)"
    " -> Tensor"
)

# With sednn's indices, which take a byte where PyTorch's take eight.
max_pool = _define(f"max_pool(Tensor x, {_WINDOW}) -> (Tensor, Tensor)")
max_pool_backward = _define(
    f"max_pool_backward(Tensor dy, Tensor indices, SymInt[] dims, {_WINDOW}) -> Tensor"
)


def _resizing(name: str, options: str) -> tuple[Any, Any]:
    """Defines an op and its gradient. ATen's resizing ops decompose before autograd."""
    forward = _define(f"{name}(Tensor x, SymInt[] size, {options}) -> Tensor")
    backward = _define(
        f"{name}_backward(Tensor dy, SymInt[] size, {options}) -> Tensor"
    )

    def resized(x: Tensor, size: list[int], *_: Any) -> Tensor:
        like = {"dtype": x.dtype, "device": x.device}
        layout = suggest_memory_format(x)
        return torch.empty((*x.shape[:2], *size), **like, memory_format=layout)

    def note(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.options = inputs[0].shape[2:], *inputs[2:]

    def gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return backward(dy, *ctx.options), *[None] * len(ctx.options)

    torch.library.register_fake(forward, resized)
    torch.library.register_fake(backward, resized)
    torch.library.register_autograd(forward, gradients, setup_context=note)
    return forward, backward


linear, linear_backward = _resizing("linear", "bool align_corners")
# `centred` is PyTorch's mode "nearest-exact".
nearest, nearest_backward = _resizing("nearest", "float[]? factors, bool centred")

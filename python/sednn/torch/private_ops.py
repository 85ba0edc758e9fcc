"""Ops that exist only between tracing and the translation, so they have no kernels."""

from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("sednn_private", "DEF")
_WINDOW = "int[] size, int[] stride, int[] padding, int[] dilation, bool ceil_mode"


def _define(schema: str) -> Any:
    return getattr(torch.ops.sednn_private, _library.define(schema)).default


# y, and a bit for each element that is positive: channels-last, in a row of bytes.
relu_with_mask = _define("relu_with_mask(Tensor x) -> (Tensor, Tensor)")
relu_backward = _define("relu_backward(Tensor dy, Tensor mask) -> Tensor")

# With sednn's indices, which take a byte where PyTorch's take eight.
max_pool = _define(f"max_pool(Tensor x, {_WINDOW}) -> (Tensor, Tensor)")
max_pool_backward = _define(
    f"max_pool_backward(Tensor dy, Tensor indices, SymInt[] dims, {_WINDOW}) -> Tensor"
)

# sednn's ops of these names. PyTorch takes its own apart before autograd.
_RESIZING = "SymInt[] size, bool linear, bool align_corners"
resize = _define(f"resize(Tensor x, {_RESIZING}) -> Tensor")
resize_backward = _define(f"resize_backward(Tensor dy, {_RESIZING}) -> Tensor")


def _resized(x: Tensor, size: list[int], *_: bool) -> Tensor:
    return x.new_empty((*x.shape[:2], *size))


def _note_resizing(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.options = inputs[0].shape[2:], *inputs[2:]


def _resizing_gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return resize_backward(dy, *ctx.options), None, None, None


torch.library.register_fake(resize, _resized)
torch.library.register_fake(resize_backward, _resized)
torch.library.register_autograd(
    resize, _resizing_gradients, setup_context=_note_resizing
)

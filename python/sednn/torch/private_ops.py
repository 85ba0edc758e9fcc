"""Ops that exist only between `rewrites` and the translation, so they have no kernels."""

from typing import Any

import torch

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

"""A rule for each ATen op that sednn translates. Importing this registers them."""

from sednn.torch.aten import (
    custom,
    factories,
    indexing,
    norms,
    pointwise,
    products,
    reductions,
    resizing,
    shapes,
    windows,
)

__all__ = [
    "custom",
    "factories",
    "indexing",
    "norms",
    "pointwise",
    "products",
    "reductions",
    "resizing",
    "shapes",
    "windows",
]

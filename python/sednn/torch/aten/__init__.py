"""A rule for each ATen op that sednn translates. Importing this registers them."""

from sednn.torch.aten import (
    activations,
    custom,
    factories,
    indexing,
    norms,
    ordering,
    padding,
    pointwise,
    products,
    reductions,
    resizing,
    shapes,
    special_products,
    windows,
)

__all__ = [
    "activations",
    "custom",
    "factories",
    "indexing",
    "norms",
    "ordering",
    "padding",
    "pointwise",
    "products",
    "reductions",
    "resizing",
    "shapes",
    "special_products",
    "windows",
]

"""Convolution, with the arguments of `jax.lax.conv_general_dilated`."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

import sednn
from sednn import dtypes
from sednn.jax.kernel import Arrays, Kernel, Shapes, Values, stacked
from sednn.jax.lowering import freeze
from sednn.jax.sharding import Axes
from sednn.strides import channels_last_order, inverse


def conv(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`jax.lax.conv_general_dilated` over 1 to 3 spatial axes."""
    if batch_group_count != 1:
        raise sednn.UnsupportedError(
            f"conv: batch_group_count must be 1, got {batch_group_count}"
        )
    lhs, rhs = jnp.asarray(lhs), jnp.asarray(rhs)
    specs = jax.lax.conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    x_axes, w_axes, y_axes = ((outer, *rest, inner) for outer, inner, *rest in specs)
    x, w = lhs.transpose(x_axes), rhs.transpose(w_axes)
    stride, dilation, spread = (
        _per_axis(name, given, x.ndim - 2)
        for name, given in {
            "window_strides": window_strides,
            "rhs_dilation": rhs_dilation,
            "lhs_dilation": lhs_dilation,
        }.items()
    )
    if isinstance(padding, str):
        if max(spread, default=1) > 1:
            raise sednn.InvalidArgumentError(
                f"conv: with lhs_dilation, padding must be pairs, got {padding!r}"
            )
        reach = [(n - 1) * d + 1 for n, d in zip(w.shape[1:-1], dilation, strict=True)]
        padding = jax.lax.padtype_to_pads(x.shape[1:-1], reach, stride, padding)
    pairs = _per_axis("padding", padding, x.ndim - 2)

    # XLA crops and spreads the image, and sednn pads the axes that are not cropped.
    crops = [pair if min(pair) < 0 else (0, 0) for pair in pairs]
    pads = [(0, 0) if min(pair) < 0 else pair for pair in pairs]
    edits = [(*crop, n - 1) for crop, n in zip(crops, spread, strict=True)]
    if any(map(any, edits)):
        x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edits, (0, 0, 0)])
    dtype = jnp.dtype(
        x.dtype if preferred_element_type is None else preferred_element_type
    )
    kernel = Convolution(
        options=freeze(options, precision),
        stride=stride,
        padding=tuple(before for before, _ in pads),
        padding_after=tuple(after for _, after in pads),
        dilation=dilation,
        groups=feature_group_count,
        dtype=dtypes.name_of(dtype) if dtype.itemsize > x.dtype.itemsize else None,
    )
    y = kernel(x=x, w=w)["y"].astype(dtype)
    return y.transpose(inverse(y_axes))


def _per_axis(name: str, given: Sequence[Any] | None, count: int) -> tuple[Any, ...]:
    if given is not None and len(given) != count:
        raise sednn.InvalidArgumentError(
            f"conv: {name} needs an entry for each of {count} spatial axes, got {given}"
        )
    return (1,) * count if given is None else tuple(given)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Convolution(Kernel):
    """Gives one of x, w and y from the other two, all with their channels last.

    Each is a gradient of the sum of y conv(x, w), so they are each other's gradients.
    """

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    padding_after: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    dtype: str | None
    result: str = "y"
    spatial: tuple[int, ...] = ()  # The result's sizes, unless it is y.

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        order = channels_last_order(len(self.stride) + 2)
        x, w, y = (
            b.transpose(inputs[name], order=inverse(order)) if name in inputs else None
            for name in "xwy"
        )
        common: dict[str, Any] = {
            "stride": self.stride,
            "padding": self.padding,
            "padding_after": self.padding_after,
            "dilation": self.dilation,
            "groups": self.groups,
            "type": self.dtype,
        }
        if x is not None and w is not None:
            value = b.conv(x, w, **common)
        elif y is not None and w is not None:
            # The forward takes a symbolic size only where y has it too.
            spatial = (
                own if jax.export.is_symbolic_dim(n) else n
                for n, own in zip(self.spatial, y.dims[2:], strict=True)
            )
            dims = [y.dims[0], w.dims[1] * self.groups, *spatial]
            value = b.conv_dgrad(y, w, input=dims, **common)
        else:
            assert x is not None and y is not None
            dims = [y.dims[1], x.dims[1] // self.groups, *self.spatial]
            value = b.conv_wgrad(x, y, filter=dims, **common)
        return {self.result: b.transpose(value, order=order)}

    def axes(self, shapes: Shapes) -> Mapping[str, Axes]:
        rest = (None,) * (len(self.stride) + 1)
        return {name: (None if name == "w" else "batch", *rest) for name in shapes}

    def forward(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        return self(**inputs), inputs

    def backward(self, saved: Arrays, given: Arrays, wanted: Collection[str]) -> Arrays:
        gradients: Arrays = {}
        for name in wanted:
            own = saved[name]
            others = {n: x for n, x in saved.items() if n != name}
            others[self.result] = given[self.result].astype(own.dtype)
            gradients |= dataclasses.replace(
                self, dtype=None, result=name, spatial=own.shape[1:-1]
            )(**others)
        return gradients

    def vmap(self, size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
        if "w" in arrays and "w" not in mapped:  # A larger batch.
            images = {name: jax.lax.collapse(arrays[name], 0, 2) for name in mapped}
            return self.run(arrays | images)
        if size == 0:
            return super().vmap(size, arrays, mapped)
        in_groups = {
            name: jax.lax.collapse(x, 0, 2)
            if name == "w"
            else jax.lax.collapse(jnp.moveaxis(x, 0, -2), -2)
            for name, x in stacked(size, arrays, mapped).items()
        }
        kernel = dataclasses.replace(self, groups=self.groups * size)
        result = kernel.run(in_groups)[self.result]
        if self.result != "w":
            *outer, channels = result.shape
            result = jnp.moveaxis(result.reshape(*outer, size, channels // size), -2, 0)
        return {self.result: result}

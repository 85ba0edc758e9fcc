"""Convolutions and matrix products."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from sednn.builder import Value
from sednn.frontend import enums, layouts
from sednn.frontend.datatypes import FP8, HALVES, DataTypeLike
from sednn.frontend.description import Node
from sednn.frontend.errors import UsageError
from sednn.frontend.recorder import NOT_SET, Recorder
from sednn.frontend.tensors import Tensor
from sednn.frontend.translation import Translation, rule

Method = TypeVar("Method", bound=Callable[..., Tensor])

_CORRELATION = enums.convolution_mode.CROSS_CORRELATION
_SECOND_FORM = (
    "pre_padding",
    "post_padding",
    "stride",
    "dilation",
    "convolution_mode",
    "compute_data_type",
    "name",
)


def _or_two_paddings(method: Method) -> Method:
    """Adds the form with `pre_padding` and `post_padding` in the place of `padding`."""

    @functools.wraps(method)
    def either(self: Recorder, *args: Any, **keywords: Any) -> Tensor:
        tensors, rest = args[:2], args[2:]
        has_four_lists = len(rest) > 3 and isinstance(rest[3], Sequence)
        if (
            has_four_lists
            or "post_padding" in keywords
            or ("dilation" in keywords and len(rest) == 3)
        ):
            named = dict(zip(_SECOND_FORM[: len(rest)], rest, strict=True))
            return method(self, *tensors, **named, **keywords)
        return method(self, *args, **keywords)

    return cast(Method, either)


class ProductNodes(Recorder):
    @_or_two_paddings
    def conv_fprop(
        self,
        image: Tensor,
        weight: Tensor,
        padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: enums.convolution_mode = _CORRELATION,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        *,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Tensor:
        """The groups follow from the channels of `image` and `weight`."""
        window = _window(
            padding, pre_padding, post_padding, stride, dilation, convolution_mode
        )
        inputs = {"X": image, "W": weight}
        return self._add(
            "conv_fprop", name, compute_data_type, inputs, ["Y"], **window
        )[0]

    @_or_two_paddings
    def conv_dgrad(
        self,
        loss: Tensor,
        filter: Tensor,
        padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: enums.convolution_mode = _CORRELATION,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        *,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Tensor:
        """The gradient in the image. Set the result's dims."""
        window = _window(
            padding, pre_padding, post_padding, stride, dilation, convolution_mode
        )
        inputs = {"DY": loss, "W": filter}
        return self._add(
            "conv_dgrad", name, compute_data_type, inputs, ["DX"], **window
        )[0]

    @_or_two_paddings
    def conv_wgrad(
        self,
        image: Tensor,
        loss: Tensor,
        padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: enums.convolution_mode = _CORRELATION,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        *,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Tensor:
        """The gradient in the filter. Set the result's dims."""
        window = _window(
            padding, pre_padding, post_padding, stride, dilation, convolution_mode
        )
        inputs = {"X": image, "DY": loss}
        return self._add(
            "conv_wgrad", name, compute_data_type, inputs, ["DW"], **window
        )[0]

    def matmul(
        self,
        A: Tensor,
        B: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        padding: float = 0.0,
        name: str = "",
    ) -> Tensor:
        """Batch axes broadcast. No size can shrink here, so `padding` fills nothing."""
        return self._add("matmul", name, compute_data_type, {"A": A, "B": B}, ["C"])[0]

    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        mode: enums.moe_grouped_matmul_mode = enums.moe_grouped_matmul_mode.NONE,
        compute_data_type: DataTypeLike = enums.data_type.FLOAT,
        top_k: int = 0,
        name: str = "",
    ) -> Tensor:
        """Multiplies each group of `token` [1, T, K] by its `weight` of [E, K, N]."""
        mode = enums.moe_grouped_matmul_mode(mode)
        inputs: dict[str, Any] = {
            "Token": token,
            "Weight": weight,
            "offsets": first_token_offset,
        }
        if mode is not mode.NONE:
            inputs["indices"] = token_index
        if mode is mode.SCATTER:
            inputs["slots"] = token_ks
        if None in inputs.values():
            raise UsageError("GATHER needs token_index, and SCATTER token_ks too")
        top_k = int(top_k) if mode is mode.SCATTER else 1
        return self._add(
            "moe_grouped_matmul",
            name,
            compute_data_type,
            inputs,
            ["Output"],
            top_k=top_k,
        )[0]

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        compute_data_type: DataTypeLike = enums.data_type.FLOAT,
        name: str = "",
    ) -> Tensor:
        """The gradient in the weights, with an expert for each offset."""
        inputs = {"Token": token, "DOutput": doutput, "offsets": first_token_offset}
        return self._add(
            "moe_grouped_matmul_bwd", name, compute_data_type, inputs, ["DWeight"]
        )[0]


def _window(
    padding: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    mode: enums.convolution_mode,
) -> dict[str, Any]:
    """The attributes of sednn's convolutions. An empty list is left to its default."""
    if len(padding) and (len(before) or len(after)):
        raise UsageError("give padding, or pre_padding and post_padding, but not both")
    if len(before) != len(after):
        raise UsageError("pre_padding and post_padding must have one length")
    lists = {
        "padding": [*padding, *before],
        "padding_after": after,
        "stride": stride,
        "dilation": dilation,
    }
    window: dict[str, Any] = {
        k: list(map(operator.index, v)) for k, v in lists.items() if len(v)
    }
    return window | {"flip": enums.convolution_mode(mode) is not _CORRELATION}


def _factors(t: Translation, node: Node) -> tuple[Value, Value, str]:
    """The first two inputs in types that sednn multiplies, and the product's type."""
    a, b = (t.value(spec) for spec in list(node.inputs.values())[:2])
    wanted = t.dtype(node.output)
    dtype = t.float_type(node, a.dtype, b.dtype)
    if dtype != "f64" and a.dtype == b.dtype == "i8":
        return a, b, "i32"
    if dtype != "f64" and {a.dtype, b.dtype} <= FP8:
        return a, b, wanted if wanted in HALVES else "f32"
    result = "f32" if dtype in HALVES and wanted != dtype else dtype
    return t.convert(a, dtype), t.convert(b, dtype), result


def _groups(image: Sequence[int], filter: Sequence[int]) -> int:
    """A mismatch is left for the op to name."""
    if min(len(image), len(filter)) < 2 or filter[1] == 0:
        return 1
    return max(image[1] // filter[1], 1)


@rule("conv_fprop", "conv_dgrad", "conv_wgrad")
def _convolution(t: Translation, node: Node) -> None:
    a, b, dtype = _factors(t, node)
    options, dims = {**node.attributes, "type": dtype}, node.output.dim
    if node.kind == "conv_fprop":
        y = t.b.conv(a, b, groups=_groups(a.dims, b.dims), **options)
    elif not dims:
        raise UsageError(f"set the dims of {node.output}, which cannot be inferred")
    elif node.kind == "conv_dgrad":
        y = t.b.conv_dgrad(a, b, input=dims, groups=_groups(dims, b.dims), **options)
    else:
        y = t.b.conv_wgrad(a, b, filter=dims, groups=_groups(a.dims, dims), **options)
    t.define(node.output, y, layouts.channels_last)


@rule("matmul")
def _matmul(t: Translation, node: Node) -> None:
    a, b, dtype = _factors(t, node)
    t.define(node.output, t.b.matmul(a, b, type=dtype), layouts.row_major)


def _rows(t: Translation, x: Value) -> Value:
    if len(x.dims) != 3 or x.dims[0] != 1:
        raise UsageError(f"tokens must be [1, tokens, size], got {list(x.dims)}")
    return t.reshape(x, *x.dims[1:])


@rule("moe_grouped_matmul")
def _grouped_matmul(t: Translation, node: Node) -> None:
    tokens, weights, dtype = _factors(t, node)
    lists = {
        role: t.reshape(t.value(node.inputs[role]), -1)
        for role in ("offsets", "indices", "slots")
        if role in node.inputs
    }
    offsets = lists.pop("offsets")
    y = t.b.apply(
        "grouped_matmul",
        _rows(t, tokens),
        weights,
        offsets,
        type=dtype,
        **lists,
        **node.attributes,
    )
    t.define(node.output, t.reshape(y, 1, *y.dims), layouts.row_major)


@rule("moe_grouped_matmul_bwd")
def _grouped_matmul_backward(t: Translation, node: Node) -> None:
    tokens, dy, dtype = _factors(t, node)
    offsets = t.reshape(t.value(node.inputs["offsets"]), -1)
    dw = t.b.grouped_matmul_wgrad(_rows(t, tokens), _rows(t, dy), offsets, type=dtype)
    t.define(node.output, dw, layouts.column_major)

"""Convolutions and matrix products."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from sednn import _native
from sednn._native import Tensor
from sednn.frontend.recorder import NOT_SET, DataTypeLike, Recorder

Method = TypeVar("Method", bound=Callable[..., Tensor])

_CORRELATION = _native.convolution_mode.CROSS_CORRELATION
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
        convolution_mode: _native.convolution_mode = _CORRELATION,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        *,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Tensor:
        """The groups follow from the channels of `image` and `weight`."""
        return self._one("conv_fprop", locals())

    @_or_two_paddings
    def conv_dgrad(
        self,
        loss: Tensor,
        filter: Tensor,
        padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: _native.convolution_mode = _CORRELATION,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        *,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Tensor:
        """The gradient in the image. Set the result's dims."""
        return self._one("conv_dgrad", locals())

    @_or_two_paddings
    def conv_wgrad(
        self,
        image: Tensor,
        loss: Tensor,
        padding: Sequence[int] = (),
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        convolution_mode: _native.convolution_mode = _CORRELATION,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
        *,
        pre_padding: Sequence[int] = (),
        post_padding: Sequence[int] = (),
    ) -> Tensor:
        """The gradient in the filter. Set the result's dims."""
        return self._one("conv_wgrad", locals())

    def matmul(
        self,
        A: Tensor,
        B: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        padding: float = 0.0,
        name: str = "",
    ) -> Tensor:
        """Batch axes broadcast. No size can shrink here, so `padding` fills nothing."""
        return self._one("matmul", locals())

    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        mode: _native.moe_grouped_matmul_mode = _native.moe_grouped_matmul_mode.NONE,
        compute_data_type: DataTypeLike = _native.data_type.FLOAT,
        top_k: int = 0,
        name: str = "",
    ) -> Tensor:
        """Multiplies each group of `token` [1, T, K] by its `weight` of [E, K, N]."""
        return self._one("moe_grouped_matmul", locals())

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        compute_data_type: DataTypeLike = _native.data_type.FLOAT,
        name: str = "",
    ) -> Tensor:
        """The gradient in the weights, with an expert for each offset."""
        return self._one("moe_grouped_matmul_bwd", locals())

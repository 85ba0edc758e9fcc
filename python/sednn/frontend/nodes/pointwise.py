"""Pointwise nodes. Most have the name of their op."""

from collections.abc import Mapping
from typing import Any

from sednn._native import Tensor
from sednn.frontend.nodes.forms import method
from sednn.frontend.recorder import NOT_SET, DataTypeLike, Recorder

# The forms of the methods below, which differ in the names of their operands.


def _unary(
    op: str,
    self: Recorder,
    input: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return self._one("pointwise", locals(), inputs=[input])


def _binary(
    op: str,
    self: Recorder,
    a: Tensor,
    b: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return self._one("pointwise", locals(), inputs=[a, b])


def _numbered(
    op: str,
    self: Recorder,
    input0: Tensor,
    input1: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return self._one("pointwise", locals(), inputs=[input0, input1])


def _comparison(
    op: str,
    self: Recorder,
    input: Tensor,
    comparison: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return self._one("pointwise", locals(), inputs=[input, comparison])


def _gradient(
    op: str,
    self: Recorder,
    loss: Tensor,
    input: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return self._one("pointwise", locals(), inputs=[loss, input])


class PointwiseNodes(Recorder):
    identity = method(_unary, "identity")
    abs = method(_unary, "abs")
    neg = method(_unary, "neg")
    ceil = method(_unary, "ceil")
    floor = method(_unary, "floor")
    sqrt = method(_unary, "sqrt")
    rsqrt = method(_unary, "rsqrt")
    reciprocal = method(_unary, "reciprocal")
    exp = method(_unary, "exp")
    log = method(_unary, "log")
    sin = method(_unary, "sin")
    cos = method(_unary, "cos")
    tan = method(_unary, "tan")
    erf = method(_unary, "erf")
    logical_not = method(_unary, "logical_not")
    tanh = method(_unary, "tanh")
    sigmoid = method(_unary, "sigmoid")
    elu = method(_unary, "elu")
    gelu = method(_unary, "gelu")
    gelu_approx_tanh = method(_unary, "gelu_approx_tanh")
    softplus = method(_unary, "softplus")

    add = method(_binary, "add")
    sub = method(_binary, "sub")
    mul = method(_binary, "mul")
    div = method(_binary, "div")
    add_square = method(_binary, "add_square")
    logical_and = method(_binary, "logical_and")
    logical_or = method(_binary, "logical_or")

    min = method(_numbered, "min")
    max = method(_numbered, "max")
    mod = method(_numbered, "mod")
    pow = method(_numbered, "pow")

    cmp_eq = method(_comparison, "cmp_eq")
    cmp_neq = method(_comparison, "cmp_neq")
    cmp_gt = method(_comparison, "cmp_gt")
    cmp_ge = method(_comparison, "cmp_ge")
    cmp_lt = method(_comparison, "cmp_lt")
    cmp_le = method(_comparison, "cmp_le")

    tanh_backward = method(_gradient, "tanh_backward")
    sigmoid_backward = method(_gradient, "sigmoid_backward")
    elu_backward = method(_gradient, "elu_backward")
    gelu_backward = method(_gradient, "gelu_backward")
    gelu_approx_tanh_backward = method(_gradient, "gelu_approx_tanh_backward")
    softplus_backward = method(_gradient, "softplus_backward")

    def bias(
        self,
        input: Tensor,
        bias: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("add", locals(), input, bias)

    def scale(
        self,
        input: Tensor,
        scale: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("mul", locals(), input, scale)

    def binary_select(
        self,
        input0: Tensor,
        input1: Tensor,
        mask: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`input0` where `mask` is not 0, else `input1`."""
        return self._pointwise("select", locals(), input0, input1, mask)

    def relu(
        self,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """Between the clips, `input`. Below them it has `negative_slope`."""
        return self._pointwise("relu", locals(), input)

    def relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float | None = None,
        lower_clip: float | None = None,
        upper_clip: float | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("relu_backward", locals(), loss, input)

    def leaky_relu(
        self,
        input: Tensor,
        negative_slope: float,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("relu", locals(), input)

    def leaky_relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("relu_backward", locals(), loss, input)

    def swish(
        self,
        input: Tensor,
        swish_beta: float | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("swish", locals(), input)

    def swish_backward(
        self,
        loss: Tensor,
        input: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        swish_beta: float | None = None,
        name: str = "",
    ) -> Tensor:
        return self._pointwise("swish_backward", locals(), loss, input)

    def gen_index(
        self,
        input: Tensor,
        axis: int,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """Each element's index along `axis`. `input` gives only the dims."""
        return self._one("gen_index", locals())

    def _pointwise(self, op: str, given: Mapping[str, Any], *inputs: Tensor) -> Tensor:
        return self._one("pointwise", given, op=op, inputs=inputs)

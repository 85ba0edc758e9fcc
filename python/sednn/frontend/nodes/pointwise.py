"""Pointwise nodes. Most have the name of their op."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from sednn.builder import Value
from sednn.frontend import layouts
from sednn.frontend.datatypes import BOOLEANS, INTEGERS, DataTypeLike
from sednn.frontend.description import Node
from sednn.frontend.enums import data_type
from sednn.frontend.recorder import NOT_SET, Recorder
from sednn.frontend.tensors import Tensor
from sednn.frontend.translation import Translation, rule

P = ParamSpec("P")

_OF_INTEGERS = {"abs", "neg", "add", "sub", "mul", "div", "mod", "min", "max"}


def _record(
    graph: Recorder,
    op: str,
    compute_data_type: DataTypeLike,
    name: str,
    *inputs: Tensor,
    **attributes: float | None,
) -> Tensor:
    roles = {f"IN_{i}": tensor for i, tensor in enumerate(inputs)}
    given = {
        key: float(value) for key, value in attributes.items() if value is not None
    }
    return graph._add(
        "pointwise", name, compute_data_type, roles, ["OUT_0"], op=op, options=given
    )[0]


# The forms of the methods below, which differ in the names of their operands.


def _unary(
    op: str,
    self: Recorder,
    input: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return _record(self, op, compute_data_type, name, input)


def _binary(
    op: str,
    self: Recorder,
    a: Tensor,
    b: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return _record(self, op, compute_data_type, name, a, b)


def _numbered(
    op: str,
    self: Recorder,
    input0: Tensor,
    input1: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return _record(self, op, compute_data_type, name, input0, input1)


def _comparison(
    op: str,
    self: Recorder,
    input: Tensor,
    comparison: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return _record(self, op, compute_data_type, name, input, comparison)


def _gradient(
    op: str,
    self: Recorder,
    loss: Tensor,
    input: Tensor,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Tensor:
    return _record(self, op, compute_data_type, name, loss, input)


def _method(
    form: Callable[Concatenate[str, P], Tensor], op: str
) -> Callable[P, Tensor]:
    def method(*args: P.args, **keywords: P.kwargs) -> Tensor:
        return form(op, *args, **keywords)

    signature = inspect.signature(form)
    parameters = list(signature.parameters.values())[1:]
    method.__dict__["__signature__"] = signature.replace(parameters=parameters)
    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"Applies sednn's op `{op}` to each element."
    return method


class PointwiseNodes(Recorder):
    identity = _method(_unary, "identity")
    abs = _method(_unary, "abs")
    neg = _method(_unary, "neg")
    ceil = _method(_unary, "ceil")
    floor = _method(_unary, "floor")
    sqrt = _method(_unary, "sqrt")
    rsqrt = _method(_unary, "rsqrt")
    reciprocal = _method(_unary, "reciprocal")
    exp = _method(_unary, "exp")
    log = _method(_unary, "log")
    sin = _method(_unary, "sin")
    cos = _method(_unary, "cos")
    tan = _method(_unary, "tan")
    erf = _method(_unary, "erf")
    logical_not = _method(_unary, "logical_not")
    tanh = _method(_unary, "tanh")
    sigmoid = _method(_unary, "sigmoid")
    elu = _method(_unary, "elu")
    gelu = _method(_unary, "gelu")
    gelu_approx_tanh = _method(_unary, "gelu_approx_tanh")
    softplus = _method(_unary, "softplus")

    add = _method(_binary, "add")
    sub = _method(_binary, "sub")
    mul = _method(_binary, "mul")
    div = _method(_binary, "div")
    add_square = _method(_binary, "add_square")
    logical_and = _method(_binary, "logical_and")
    logical_or = _method(_binary, "logical_or")

    min = _method(_numbered, "min")
    max = _method(_numbered, "max")
    mod = _method(_numbered, "mod")
    pow = _method(_numbered, "pow")

    cmp_eq = _method(_comparison, "cmp_eq")
    cmp_neq = _method(_comparison, "cmp_neq")
    cmp_gt = _method(_comparison, "cmp_gt")
    cmp_ge = _method(_comparison, "cmp_ge")
    cmp_lt = _method(_comparison, "cmp_lt")
    cmp_le = _method(_comparison, "cmp_le")

    tanh_backward = _method(_gradient, "tanh_backward")
    sigmoid_backward = _method(_gradient, "sigmoid_backward")
    elu_backward = _method(_gradient, "elu_backward")
    gelu_backward = _method(_gradient, "gelu_backward")
    gelu_approx_tanh_backward = _method(_gradient, "gelu_approx_tanh_backward")
    softplus_backward = _method(_gradient, "softplus_backward")

    def bias(
        self,
        input: Tensor,
        bias: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return _record(self, "add", compute_data_type, name, input, bias)

    def scale(
        self,
        input: Tensor,
        scale: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return _record(self, "mul", compute_data_type, name, input, scale)

    def binary_select(
        self,
        input0: Tensor,
        input1: Tensor,
        mask: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`input0` where `mask` is not 0, else `input1`."""
        return _record(self, "select", compute_data_type, name, mask, input0, input1)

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
        options = {"slope": negative_slope, "lower": lower_clip, "upper": upper_clip}
        return _record(self, "relu", compute_data_type, name, input, **options)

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
        options = {"slope": negative_slope, "lower": lower_clip, "upper": upper_clip}
        return _record(
            self, "relu_backward", compute_data_type, name, loss, input, **options
        )

    def leaky_relu(
        self,
        input: Tensor,
        negative_slope: float,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self.relu(input, negative_slope, None, None, compute_data_type, name)

    def leaky_relu_backward(
        self,
        loss: Tensor,
        input: Tensor,
        negative_slope: float,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self.relu_backward(
            loss, input, negative_slope, None, None, compute_data_type, name
        )

    def swish(
        self,
        input: Tensor,
        swish_beta: float | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return _record(self, "swish", compute_data_type, name, input, beta=swish_beta)

    def swish_backward(
        self,
        loss: Tensor,
        input: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        swish_beta: float | None = None,
        name: str = "",
    ) -> Tensor:
        return _record(
            self,
            "swish_backward",
            compute_data_type,
            name,
            loss,
            input,
            beta=swish_beta,
        )

    def gen_index(
        self,
        input: Tensor,
        axis: int,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """Each element's index along `axis`. `input` gives only the dims."""
        return self._add(
            "gen_index",
            name,
            compute_data_type,
            {"IN_0": input},
            ["OUT_0"],
            axis=int(axis),
        )[0]


def apply_op(
    node: Node,
    operands: list[Value],
    dtype: str,
    convert: Callable[[Value, str], Value],
) -> Value:
    """Adds the node's op. It takes its numbers as `dtype`."""
    op, b = node.attributes["op"], operands[0].builder
    if op == "identity":
        return operands[0]
    if op.startswith("logical_"):
        return b.apply(op, *(convert(x, "bool") for x in operands))
    masks = [x for x in operands if x.dtype in BOOLEANS]
    if op == "mul" and len(masks) == 1:  # As a select, it fuses into norms' gradients.
        (other,) = (x for x in operands if x is not masks[0])
        return b.select(masks[0], convert(other, dtype), 0)
    if op == "select":
        mask, *choices = operands
        mask = mask if mask.dtype in BOOLEANS else convert(mask, "bool")
        return b.select(mask, *(convert(x, dtype) for x in choices))
    return b.apply(
        op, *(convert(x, dtype) for x in operands), **node.attributes["options"]
    )


def _working_type(t: Translation, node: Node, operands: list[Value]) -> str:
    op, compute = node.attributes["op"], t.compute_type(node)
    dtypes = {x.dtype for x in operands[op == "select" :]}
    is_exact = op == "select" or op.startswith("cmp_")
    if is_exact and len(dtypes) == 1:
        return dtypes.pop()
    wants_integers = compute in (data_type.INT32, data_type.INT64, data_type.NOT_SET)
    if dtypes <= INTEGERS | BOOLEANS and (
        is_exact or (wants_integers and op in _OF_INTEGERS)
    ):
        return "i64" if "i64" in dtypes or compute is data_type.INT64 else "i32"
    dtypes = dtypes - BOOLEANS | (set() if is_exact else {t.dtype(node.output)})
    # An op of one type rounds once. Any other mix has to be widened for that.
    return t.float_type(node, *dtypes, *(["f32"] if len(dtypes) > 1 else []))


@rule("pointwise")
def _pointwise(t: Translation, node: Node) -> None:
    operands = [t.value(spec) for spec in node.inputs.values()]
    y = apply_op(node, operands, _working_type(t, node, operands), t.convert)
    if node.output.dim not in ((), y.dims):
        y = t.b.broadcast(y, dims=node.output.dim)
    specs = list(node.inputs.values())
    if node.attributes["op"] == "select":
        specs.append(specs.pop(0))  # The script gave the mask last.
    model = next((spec for spec in specs if t.shape(spec).dim == y.dims), specs[0])
    t.define(node.output, y, t.layout_of(model))


@rule("gen_index")
def _gen_index(t: Translation, node: Node) -> None:
    spec = node.inputs["IN_0"]
    dims = spec.dim or t.value(spec).dims  # An input needs no buffer for this.
    y = t.b.iota(dims=dims, axis=node.attributes["axis"])
    strides = spec.stride or t.shape(spec).stride
    t.define(node.output, y, layouts.like(dims, strides))

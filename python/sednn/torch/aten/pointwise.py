"""Arithmetic, comparisons and activations."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from sednn.builder import Value
from sednn.torch import layouts
from sednn.torch.dynamo.ranges import LIMITS
from sednn.torch.dynamo.translator import (
    Operand,
    Translator,
    accumulator,
    is_float,
    require,
    require_fit,
    translates,
    type_name,
    wrapped,
)

aten = torch.ops.aten


def _promote(t: Translator, *operands: Operand) -> list[Value]:
    """To the result's type. Numbers keep the precision that PyTorch computes with."""
    exact = is_float(t.dtype) and all(
        isinstance(x, Value) and x.dtype == t.dtype for x in operands
    )
    dtype = t.dtype if exact else accumulator(t.dtype)
    return [_widened(t, x, t.dtype, dtype) for x in operands]


def _widened(t: Translator, x: Operand, common: str, wide: str) -> Value:
    """An integer first wraps into the operands' common type, as 200 does for an i8."""
    if common in LIMITS and common != "bool":
        x = t.cast(x, common) if isinstance(x, Value) else wrapped(x, LIMITS[common])
    return t.cast(x, wide)


def _unary(op: str, *overloads: Any) -> None:
    @translates(*overloads)
    def rule(t: Translator, x: Value) -> Value:
        return t.apply(op, *_promote(t, x))


def _binary(op: str, of_bools: str, *overloads: Any) -> None:
    @translates(*overloads)
    def rule(t: Translator, a: Operand, b: Operand) -> Value:
        return t.apply(of_bools if t.dtype == "bool" else op, *_promote(t, a, b))


def _comparison(op: str, packet: Any) -> None:
    @translates(packet.Tensor, packet.Scalar)
    def rule(t: Translator, a: Value, b: Operand) -> Value:
        traced = [x.meta["val"] if isinstance(x, Node) else x for x in t.node.args]
        dtype = type_name(torch.result_type(*map(layouts.hint, traced)))
        wide = dtype if is_float(dtype) else "i64"
        return t.apply(op, *(_widened(t, x, dtype, wide) for x in (a, b)))


def _logical(op: str, logical: Any, bitwise: Any) -> None:
    @translates(logical, bitwise)
    def rule(t: Translator, *operands: Value) -> Value:
        require(t.dtype == "bool", "works on the bits of integers")
        return t.apply(op, *(t.cast(x, "bool") for x in operands))


def _formula(*overloads: Any) -> Callable[[Callable[..., Value]], None]:
    """Like `translates`, but tensors come in the type that PyTorch computes in."""

    def register(function: Callable[..., Value]) -> None:
        @translates(*overloads)
        def rule(t: Translator, *arguments: Any) -> Value:
            dtype = accumulator(t.dtype)
            wide = [
                _widened(t, x, t.dtype, dtype) if isinstance(x, Value) else x
                for x in arguments
            ]
            return function(t, *wide)

    return register


for _name in ("abs", "neg", "sqrt", "rsqrt", "reciprocal", "exp", "log"):
    _unary(_name, getattr(aten, _name).default)
for _name in ("sin", "cos", "tan", "erf", "tanh", "sigmoid", "relu"):
    _unary(_name, getattr(aten, _name).default)
_unary("swish", aten.silu.default)

_binary("mul", "logical_and", aten.mul.Tensor, aten.mul.Scalar)
_binary("min", "logical_and", aten.minimum.default)
_binary("max", "logical_or", aten.maximum.default)
_binary("div", "div", aten.div.Tensor, aten.div.Scalar)

for _name in ("eq", "gt", "ge", "lt", "le"):
    _comparison(f"cmp_{_name}", getattr(aten, _name))
_comparison("cmp_neq", aten.ne)

_logical("logical_and", aten.logical_and.default, aten.bitwise_and.Tensor)
_logical("logical_or", aten.logical_or.default, aten.bitwise_or.Tensor)
_logical("logical_not", aten.logical_not.default, aten.bitwise_not.default)
_logical("cmp_neq", aten.logical_xor.default, aten.bitwise_xor.Tensor)


def _combine(
    t: Translator,
    op: Callable[[Value, Value], Value],
    a: Operand,
    b: Operand,
    alpha: float,
) -> Value:
    require_fit(t.dtype, alpha)
    if t.device.type == "cpu" and is_float(t.dtype):  # Eager rounds a scalar first.
        a, b = (x if isinstance(x, Value) else t.cast(x, t.dtype) for x in (a, b))
    if alpha == 1:
        return op(*_promote(t, a, b))
    x, y, factor = _promote(t, a, b, alpha)
    return op(x, y * factor)


@translates(aten.add.Tensor, aten.add.Scalar)
def add(t: Translator, a: Operand, b: Operand, alpha: float) -> Value:
    return _combine(t, operator.or_ if t.dtype == "bool" else operator.add, a, b, alpha)


@translates(aten.sub.Tensor)
def sub(t: Translator, a: Operand, b: Operand, alpha: float) -> Value:
    return _combine(t, operator.sub, a, b, alpha)


@translates(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(t: Translator, a: Operand, b: Operand, alpha: float) -> Value:
    return sub(t, b, a, alpha)


def _for_division(t: Translator, a: Operand, b: Operand) -> list[Value]:
    """PyTorch's integer division by zero raises on the CPU, and is undefined on a GPU."""
    x, y = _promote(t, a, b)
    if not is_float(y.dtype) and t.device.type == "cpu" and 0 not in x.dims:
        least, most = t.ranges.of(y)
        if least <= 0 <= most:
            t.check(b if isinstance(b, Value) else y, t.cmp_eq(y, 0))
    return [x, y]


@translates(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(t: Translator, a: Operand, b: Operand) -> Value:
    return t.mod(*_for_division(t, a, b))


@translates(aten.remainder.Tensor, aten.remainder.Scalar)
def remainder(t: Translator, a: Operand, b: Operand) -> Value:
    x, y = _for_division(t, a, b)
    rest = x % y
    result = t.select(_opposes(t, rest, y), rest + y, rest)
    if not is_float(y.dtype) and t.ranges.of(y).least > 0:
        return t.ranges.assume(result, 0, t.ranges.of(y).most - 1)
    return result


def _opposes(t: Translator, rest: Value, divisor: Value) -> Value:
    return t.cmp_neq(rest, 0) & t.cmp_neq(rest < 0, divisor < 0)


@translates(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(t: Translator, a: Operand, b: Operand, rounding: str | None) -> Value:
    require(not rounding or not is_float(t.dtype), "rounds a quotient of floats")
    x, y = _for_division(t, a, b)
    if rounding != "floor" or min(t.ranges.of(x).least, t.ranges.of(y).least) >= 0:
        return x / y
    return t.select(_opposes(t, x % y, y), x / y - 1, x / y)


@translates(aten.floor_divide.default)
def floor_divide(t: Translator, a: Operand, b: Operand) -> Value:
    return divide(t, a, b, "floor")


@_formula(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(t: Translator, x: Any, exponent: Operand) -> Value:
    if not is_float(t.dtype) and not isinstance(exponent, Value):
        require(exponent >= 0, "raises integers to a negative power")
    # sqrt and pow differ at -inf. Eager uses sqrt for these, except for f16 on the CPU.
    roots = () if (t.device.type, t.dtype) == ("cpu", "f16") else (0.5, -0.5)
    if isinstance(exponent, Value) or exponent not in (1, 2, 3, -1, *roots):
        return t.pow(x, exponent)
    if exponent in (1, 2, 3):
        product: Value = math.prod([x] * (int(exponent) - 1), start=x)
        return product
    return t.apply({0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}[exponent], x)


@translates(aten.floor.default)
def floor(t: Translator, x: Value) -> Value:
    return t.floor(x) if is_float(x.dtype) else x


@translates(aten.ceil.default)
def ceil(t: Translator, x: Value) -> Value:
    return t.ceil(x) if is_float(x.dtype) else x


@_formula(aten.sign.default, aten.sgn.default)
def sign(t: Translator, x: Value) -> Value:
    return t.cast(x > 0, x.dtype) - t.cast(x < 0, x.dtype)


@translates(aten.isnan.default)
def isnan(t: Translator, x: Value) -> Value:
    return t.cmp_neq(x, x)


@translates(aten.isinf.default)
def isinf(t: Translator, x: Value) -> Value:
    return t.cmp_eq(abs(t.cast(x, x.dtype if is_float(x.dtype) else "f32")), math.inf)


@translates(aten.where.self)
def where(t: Translator, condition: Value, a: Operand, b: Operand) -> Value:
    return t.select(t.cast(condition, "bool"), t.cast(a, t.dtype), t.cast(b, t.dtype))


@translates(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(t: Translator, x: Value, mask: Value, value: Operand) -> Value:
    require_fit(t.dtype, value)
    return where(t, mask, value, x)


def _clamp(t: Translator, x: Value, low: Operand | None, high: Operand | None) -> Value:
    if not is_float(t.dtype):
        require_fit(t.dtype, low, high)
    x = x if low is None else t.max(x, low)
    return x if high is None else t.min(x, high)


_formula(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default)(_clamp)


@_formula(aten.clamp_min.default)
def clamp_min(t: Translator, x: Value, low: float) -> Value:
    return _clamp(t, x, low, None)


@_formula(aten.clamp_max.default)
def clamp_max(t: Translator, x: Value, high: float) -> Value:
    return _clamp(t, x, None, high)


@_formula(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(t: Translator, start: Value, end: Value, weight: Operand) -> Value:
    share, span = t.cast(weight, start.dtype), end - start
    return t.select(abs(share) < 0.5, start + share * span, end - (1 - share) * span)


@_formula(aten.addcmul.default)
def addcmul(t: Translator, x: Value, a: Value, b: Value, factor: float) -> Value:
    require_fit(x.dtype if is_float(x.dtype) else t.dtype, factor)
    return x + t.cast(factor, x.dtype) * a * b


@_formula(aten.addcdiv.default)
def addcdiv(t: Translator, x: Value, a: Value, b: Value, factor: float) -> Value:
    return x + factor * a / b


@translates(aten.threshold_backward.default)
def threshold_backward(t: Translator, dy: Value, x: Value, threshold: float) -> Value:
    """Unlike sednn's `relu_backward`, PyTorch's gradients give no NaN for an x of NaN."""
    return t.select(x <= threshold, 0, dy)


@_formula(aten.hardtanh_backward.default)
def hardtanh_backward(
    t: Translator, dy: Value, x: Value, low: float, high: float
) -> Value:
    return t.select((x <= low) | (x >= high), 0, dy)


@translates(aten.leaky_relu.default)
def leaky_relu(t: Translator, x: Value, slope: float) -> Value:
    return t.relu(x, slope=slope) if slope else t.select(x > 0, x, x * 0)


@_formula(aten.leaky_relu_backward.default)
def leaky_relu_backward(
    t: Translator, dy: Value, x: Value, slope: float, _: bool
) -> Value:
    return t.select(x > 0, dy, dy * slope)


_GELUS = {"none": "gelu", "tanh": "gelu_approx_tanh"}


@translates(aten.gelu.default)
def gelu(t: Translator, x: Value, approximate: str) -> Value:
    return t.apply(_GELUS[approximate], x)


@translates(aten.gelu_backward.default)
def gelu_backward(t: Translator, dy: Value, x: Value, approximate: str) -> Value:
    dx = t.apply(f"{_GELUS[approximate]}_backward", dy, x)
    # At infinity PyTorch's formula gives inf * 0 = NaN, where sednn's gives the limit.
    return t.select(isinf(t, x), math.nan, dx) if approximate == "tanh" else dx


@translates(aten.silu_backward.default)
def silu_backward(t: Translator, dy: Value, x: Value) -> Value:
    return t.swish_backward(dy, x)


@_formula(aten.tanh_backward.default)
def tanh_backward(t: Translator, dy: Value, y: Value) -> Value:
    return dy * (1 - y * y)


@_formula(aten.sigmoid_backward.default)
def sigmoid_backward(t: Translator, dy: Value, y: Value) -> Value:
    return dy * (1 - y) * y


@_formula(aten.hardsigmoid.default)
def hardsigmoid(t: Translator, x: Value) -> Value:
    return t.relu(x + 3, upper=6) / 6


@_formula(aten.hardsigmoid_backward.default)
def hardsigmoid_backward(t: Translator, dy: Value, x: Value) -> Value:
    return t.select((x > -3) & (x < 3), dy / 6, 0)


@_formula(aten.hardswish.default)
def hardswish(t: Translator, x: Value) -> Value:
    return x * t.relu(x + 3, upper=6) / 6


@_formula(aten.hardswish_backward.default)
def hardswish_backward(t: Translator, dy: Value, x: Value) -> Value:
    return t.select(x <= -3, 0, t.select(x < 3, dy * (x / 3 + 0.5), dy))


@_formula(aten.elu.default)
def elu(t: Translator, x: Value, alpha: float, scale: float, rate: float) -> Value:
    return t.select(x > 0, x, t.elu(t.min(x, 0) * rate, alpha=alpha)) * scale


@_formula(aten.elu_backward.default)
def elu_backward(
    t: Translator,
    dy: Value,
    alpha: float,
    scale: float,
    rate: float,
    is_y: bool,
    x: Value,
) -> Value:
    slope = x + alpha * scale if is_y else t.exp(x * rate) * (alpha * scale)
    return dy * t.select(x <= 0, slope * rate, scale)


@_formula(aten.softplus.default)
def softplus(t: Translator, x: Value, beta: float, threshold: float) -> Value:
    return t.select(x * beta > threshold, x, t.softplus(x, beta=beta))


@_formula(aten.softplus_backward.default)
def softplus_backward(
    t: Translator, dy: Value, x: Value, beta: float, threshold: float
) -> Value:
    return t.select(x * beta > threshold, dy, t.softplus_backward(dy, x, beta=beta))

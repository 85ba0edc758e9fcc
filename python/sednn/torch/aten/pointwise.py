"""Arithmetic and comparisons."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import inductor_prims
from torch.fx import Node

from sednn.builder import Value
from sednn.torch import layouts
from sednn.torch.dynamo.nodes import tensors_of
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


def _logical(name: str, of_bools: str) -> None:
    bitwise = getattr(aten, f"bitwise_{name}")

    @translates(
        getattr(aten, f"logical_{name}").default, bitwise.Tensor, bitwise.Scalar
    )
    def rule(t: Translator, a: Value, b: Operand) -> Value:
        if t.dtype == "bool":
            return t.apply(of_bools, t.cast(a, "bool"), t.cast(b, "bool"))
        return t.apply(f"bitwise_{name}", *_promote(t, a, b))


def _shift(op: str, *overloads: Any) -> None:
    @translates(*overloads)
    def rule(t: Translator, x: Value, bits: Operand) -> Value:
        require(t.dtype != "bool" and not is_float(t.dtype), "shifts no integers")
        return t.apply(op, *_promote(t, x, bits))


def formula(*overloads: Any) -> Callable[[Callable[..., Value]], None]:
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
for _name in ("sin", "cos", "tan", "erf", "tanh", "sigmoid", "relu", "expm1", "log1p"):
    _unary(_name, getattr(aten, _name).default)
_unary("swish", aten.silu.default)

_binary("mul", "logical_and", aten.mul.Tensor, aten.mul.Scalar)
_binary("min", "logical_and", aten.minimum.default)
_binary("max", "logical_or", aten.maximum.default)

for _name in ("eq", "gt", "ge", "lt", "le"):
    _comparison(f"cmp_{_name}", getattr(aten, _name))
_comparison("cmp_neq", aten.ne)

_logical("and", "logical_and")
_logical("or", "logical_or")
_logical("xor", "cmp_neq")

for _name, _operator in (("left", aten.__lshift__), ("right", aten.__rshift__)):
    _packet = getattr(aten, f"bitwise_{_name}_shift")
    _shift(f"shift_{_name}", _packet.Tensor, _operator.Tensor, _operator.Scalar)


@translates(aten.logical_not.default, aten.bitwise_not.default)
def invert(t: Translator, x: Value) -> Value:
    return ~t.cast(x, "bool") if t.dtype == "bool" else -1 - t.wide(x)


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


@translates(aten.div.Tensor, aten.div.Scalar)
def true_divide(t: Translator, a: Operand, b: Operand) -> Value:
    """On a GPU, eager multiplies by a number's reciprocal, which is also much faster."""
    if t.device.type == "cuda" and isinstance(b, int | float) and b != 0:
        return t.mul(*_promote(t, a, 1 / b))
    return t.div(*_promote(t, a, b))


def _for_division(t: Translator, a: Operand, b: Operand) -> list[Value]:
    """PyTorch's integer division by zero raises on the CPU, and is undefined on a GPU."""
    x, y = _promote(t, a, b)
    if not is_float(y.dtype) and t.device.type == "cpu" and 0 not in x.dims:
        least, most = t.ranges.of(y)
        if least <= 0 <= most:
            t.check(b if isinstance(b, Value) else y, t.cmp_eq(y, 0), y)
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
    x, y = _for_division(t, a, b)
    if rounding and is_float(t.dtype):
        require(t.dtype in ("f32", "f64"), "rounds a quotient of 16-bit floats")
        # Otherwise the traced result may be laid out unlike eager's.
        given = (v for source in t.node.all_input_nodes for v in tensors_of(source))
        orders = map(layouts.order_of, given)
        require(all(o == sorted(o) for o in orders), "rounds a permuted quotient")
        return t.truncate(x / y) if rounding == "trunc" else _floored(t, x, y)
    if rounding != "floor" or min(t.ranges.of(x).least, t.ranges.of(y).least) >= 0:
        return x / y
    return t.select(_opposes(t, x % y, y), x / y - 1, x / y)


def _floored(t: Translator, x: Value, y: Value) -> Value:
    """Python's `//`, which is exact where x / y would round up to a whole number."""
    rest = x % y
    quotient = (x - rest) / y
    whole = t.round(t.select(_opposes(t, rest, y), quotient - 1, quotient))
    return t.select(t.cmp_eq(y, 0), x / y, whole)


@translates(aten.floor_divide.default)
def floor_divide(t: Translator, a: Operand, b: Operand) -> Value:
    return divide(t, a, b, "floor")


@formula(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(t: Translator, x: Any, exponent: Operand) -> Value:
    # For bools, the traced result then has another type than eager's.
    require(is_float(t.dtype) or not isinstance(exponent, bool), "has a bool exponent")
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


def _rounding(overload: Any, to_whole: Callable[[Translator, Value], Value]) -> None:
    @translates(overload)
    def rule(t: Translator, x: Value) -> Value:
        return to_whole(t, x) if is_float(x.dtype) else x


_rounding(aten.floor.default, Translator.floor)
_rounding(aten.ceil.default, Translator.ceil)
_rounding(aten.round.default, Translator.round)
_rounding(aten.trunc.default, Translator.truncate)


@formula(aten.log2.default)
def log2(t: Translator, x: Value) -> Value:
    """Exact for a power of two, which is then often rounded up or down."""
    y = t.log(x) / math.log(2)
    return t.select(t.cmp_eq(2 ** t.round(y), x), t.round(y), y)


@formula(aten.exp2.default)
def exp2(t: Translator, x: Value) -> Value:
    return 2**x


@translates(aten.nan_to_num.default)
def nan_to_num(t: Translator, x: Value, *given: float | None) -> Value:
    if not is_float(x.dtype):
        return x
    limits = torch.finfo(t.node.meta["val"].dtype)
    usual = (0, limits.max, limits.min)
    nan, high, low = (a if b is None else b for a, b in zip(usual, given, strict=True))
    bounded = t.select(t.cmp_eq(x, -math.inf), low, x)
    return t.select(isnan(t, x), nan, t.select(t.cmp_eq(x, math.inf), high, bounded))


@formula(aten.sign.default, aten.sgn.default)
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


formula(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default)(_clamp)


@formula(aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp_min(t: Translator, x: Value, low: Operand) -> Value:
    return _clamp(t, x, low, None)


@formula(aten.clamp_max.default, aten.clamp_max.Tensor)
def clamp_max(t: Translator, x: Value, high: Operand) -> Value:
    return _clamp(t, x, None, high)


@formula(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(t: Translator, start: Value, end: Value, weight: Operand) -> Value:
    share, span = t.cast(weight, start.dtype), end - start
    return t.select(abs(share) < 0.5, start + share * span, end - (1 - share) * span)


@formula(aten.addcmul.default)
def addcmul(t: Translator, x: Value, a: Value, b: Value, factor: float) -> Value:
    require_fit(x.dtype if is_float(x.dtype) else t.dtype, factor)
    return x + (a if factor == 1 else t.cast(factor, x.dtype) * a) * b


@formula(aten.addcdiv.default)
def addcdiv(t: Translator, x: Value, a: Value, b: Value, factor: float) -> Value:
    return x + (a if factor == 1 else factor * a) / b


@formula(inductor_prims.fma)
def multiply_add(t: Translator, a: Value, b: Value, c: Value) -> Value:
    """Dynamo writes it for an `addcmul_` by a tensor."""
    return a * b + c

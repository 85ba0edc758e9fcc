"""Integers that follow from a graph's named sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from sednn import _native
from sednn.errors import InvalidArgumentError

_Method = Callable[["Size", Any], Any]

# For each comparison, the core's function that holds if it is false, and if it is true.
_OUTCOMES: dict[Any, tuple[str, str]] = {
    operator.eq: ("cmp_neq", "cmp_eq"),
    operator.ne: ("cmp_eq", "cmp_neq"),
    operator.lt: ("cmp_ge", "cmp_lt"),
    operator.le: ("cmp_gt", "cmp_le"),
    operator.gt: ("cmp_le", "cmp_gt"),
    operator.ge: ("cmp_lt", "cmp_ge"),
}


def _fits(integer: int) -> bool:
    return -(2**63) <= integer < 2**63


def _arithmetic(function: str | None, apply: Any, reflected: bool = False) -> _Method:
    """Without a `function` of the core, or beside a float, the size is fixed."""

    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | float):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        if function and not isinstance(other, float):
            examples = example_of(self), example_of(other)
            result = apply(*(examples[::-1] if reflected else examples))
            if _fits(result) and _fits(examples[1]):
                return self._call(function, a, b, result)
        return apply(*(int(n) if isinstance(n, Size) else n for n in (a, b)))

    return method


def _comparison(compare: Any) -> _Method:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, Size | int):
            return self._compare(compare, other)
        if not isinstance(other, float):
            return NotImplemented
        if math.isfinite(other):  # The whole numbers on either side decide it.
            self._compare(operator.le, math.floor(other))
            self._compare(operator.ge, math.ceil(other))
        return compare(self.example, other)

    return method


class Size:
    """A named size, or a whole number that follows from such sizes.

    `+`, `-`, `*`, `//` and `%` give another. A comparison gives its result at the sizes'
    examples, and the graph then takes only sizes that give the same. Any other use as a
    number, such as `int(n)`, `range(n)` or `n / 2`, fixes it at its example likewise.
    """

    __slots__ = ("_builder", "_native", "example")

    def __init__(
        self, builder: _native.Builder, native: _native.Size, example: int
    ) -> None:
        self._builder = builder
        self._native = native
        self.example = example

    __add__ = _arithmetic("add", operator.add)
    __radd__ = _arithmetic("add", operator.add, reflected=True)
    __sub__ = _arithmetic("sub", operator.sub)
    __rsub__ = _arithmetic("sub", operator.sub, reflected=True)
    __mul__ = _arithmetic("mul", operator.mul)
    __rmul__ = _arithmetic("mul", operator.mul, reflected=True)
    __floordiv__ = _arithmetic("div", operator.floordiv)
    __rfloordiv__ = _arithmetic("div", operator.floordiv, reflected=True)
    __mod__ = _arithmetic("mod", operator.mod)
    __rmod__ = _arithmetic("mod", operator.mod, reflected=True)
    __truediv__ = _arithmetic(None, operator.truediv)
    __rtruediv__ = _arithmetic(None, operator.truediv, reflected=True)
    __pow__ = _arithmetic(None, operator.pow)
    __rpow__ = _arithmetic(None, operator.pow, reflected=True)

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self.at_least(-self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self.example)

    def __index__(self) -> int:
        self._compare(operator.eq, self.example)
        return self.example

    def __repr__(self) -> str:
        return f"<sednn.Size, as in {self.example}>"

    def at_least(self, other: int | Size) -> Any:
        """The greater of the two. Unlike `max`, it leaves open which that is."""
        return self._call("max", self, other, max(self.example, example_of(other)))

    def at_most(self, other: int | Size) -> Any:
        """The lesser, likewise."""
        return self._call("min", self, other, min(self.example, example_of(other)))

    def _call(self, function: str, a: Any, b: Any, example: int) -> Size:
        operands = (to_native(n, self._builder) for n in (a, b))
        return Size(self._builder, _native.Size.call(function, *operands), example)

    def _compare(self, compare: Any, other: int | Size) -> bool:
        """The graph then requires that the result stays the same."""
        result: bool = compare(self.example, example_of(other))
        if _fits(example_of(other)):
            condition = self._call(_OUTCOMES[compare][result], self, other, 1)
            self._builder.require(condition._native)
        return result


def example_of(size: int | Size) -> int:
    """Its value at the examples. It leaves the size free."""
    return size.example if isinstance(size, Size) else size


def are_same(a: Sequence[int], b: Sequence[int]) -> bool:
    """For a shortcut that need not be taken: a no leaves the sizes free."""
    return list(map(example_of, a)) == list(map(example_of, b)) and list(a) == list(b)


def to_native(size: int | Size, builder: _native.Builder) -> int | _native.Size:
    if not isinstance(size, Size):
        return size
    if size._builder is not builder:
        raise InvalidArgumentError(f"{size} belongs to another builder")
    return size._native

"""Builds graphs."""

from __future__ import annotations

import inspect
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from sednn import _native, dtypes
from sednn._native import Graph
from sednn._ops import Ops
from sednn.errors import InvalidArgumentError
from sednn.size import Size, to_native

_Binary = Callable[["Value", "Value | float"], "Value"]
# A handle, a number, a long integer, or a size.
_Operand = int | float | tuple[int] | _native.Size


def _operator(op: str, *, reflected: bool = False) -> _Binary:
    def method(self: Value, other: Value | float) -> Value:
        return self.builder.apply(op, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """A tensor of a graph that is being built.

    Arithmetic, `@`, `<`, `<=`, `>`, `>=`, `&`, `|` and `~` add ops. `==` compares
    the objects themselves; the op is `cmp_eq`.
    """

    __array_ufunc__ = None  # Makes a NumPy number defer to the operators below.

    def __init__(
        self, builder: Builder, handles: Sequence[int], index: int = 0
    ) -> None:
        dtype, dims = builder._native.type_of(handles[index])
        self.builder = builder
        self.dtype: str = dtype
        #: One that may change with the graph's named sizes is a `Size`.
        self.dims: tuple[int, ...] = tuple(dims)
        self._handles = handles
        self._handle = handles[index]
        if builder._has_sizes and (sizes := builder._native.sizes_of(self._handle)):
            self.dims = tuple(
                n if isinstance(n, int) else builder._size(n, example)
                for n, example in zip(sizes, dims, strict=True)
            )

    @property
    def results(self) -> tuple[Value, ...]:
        """All results of the op that gave this one, less those that do not apply."""
        count = len(self._handles)
        return tuple(Value(self.builder, self._handles, i) for i in range(count))

    def named(self, name: str) -> Value:
        """Names this result for reports, and returns it."""
        self.builder._native.set_name(self._handle, name)
        return self

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __lt__, __le__ = _operator("cmp_lt"), _operator("cmp_le")
    __gt__, __ge__ = _operator("cmp_gt"), _operator("cmp_ge")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __matmul__ = _operator("matmul")

    def __neg__(self) -> Value:
        return self.builder.neg(self)

    def __abs__(self) -> Value:
        return self.builder.abs(self)

    def __invert__(self) -> Value:
        return self.builder.logical_not(self)

    def __bool__(self) -> bool:
        raise TypeError("a Value has no numbers until the graph runs; use select")

    def __iter__(self) -> Any:
        raise TypeError("a call gives its first result; unpack its `.results`")

    def __repr__(self) -> str:
        return f"<sednn.Value {self.dtype}[{','.join(map(str, self.dims))}]>"


class Builder(Ops):
    """Builds one graph. It has a method for each op, which returns the first result.

    A call that raises adds nothing. Numbers whose type no operand decides get
    `number_type`.
    """

    def __init__(self, name: str = "", number_type: dtypes.DTypeLike = "f32") -> None:
        self._native = _native.Builder(name, dtypes.name_of(number_type))
        self._has_sizes = False

    def size(self, name: str, least: int, most: int, example: int | None = None) -> int:
        """A named size, as a `Size`, which serves wherever an integer does.

        The graph is checked and tuned at `example`, which is by default the most.
        """
        example = most if example is None else example
        native = self._native.add_size(name, least, most, example)
        self._has_sizes = True
        return self._size(native, example)

    def name_size(self, name: str, size: int) -> None:
        """Makes `size` one of the `sizes` of the graph, whatever its named ones are."""
        self._native.name_size(name, to_native(size, self._native))

    def input(
        self,
        name: str,
        dtype: dtypes.DTypeLike,
        dims: Sequence[int],
        strides: Sequence[int] | None = None,
        uid: int | None = None,
    ) -> Value:
        """A tensor that each run is given. Strides count elements; unset: row-major."""
        return self._port("input", name, dtype, dims, strides, uid)

    def input_like(self, name: str, array: Any, uid: int | None = None) -> Value:
        """An input with the type, dims and strides of `array`."""
        like = _native.describe(array)
        return self.input(name, like.dtype, like.dims, like.strides, uid)

    def weight(
        self,
        name: str,
        dtype: dtypes.DTypeLike,
        dims: Sequence[int],
        strides: Sequence[int] | None = None,
        uid: int | None = None,
    ) -> Value:
        """An input that stays fixed once `Executable.bind` has it."""
        return self._port("weight", name, dtype, dims, strides, uid)

    def scalar(
        self, name: str, dtype: dtypes.DTypeLike = "f32", uid: int | None = None
    ) -> Value:
        """A Python number that each run is given."""
        return self._port("scalar", name, dtype, (), None, uid)

    def output(
        self,
        name: str,
        value: Value,
        strides: Sequence[int] | None = None,
        uid: int | None = None,
        aliases: str = "",
    ) -> None:
        """Makes `value` an output. With `aliases`, it overwrites that input."""
        if not isinstance(value, Value):
            raise TypeError(f'output "{name}" must be a Value, got {value!r}')
        given = None if strides is None else self._sizes(strides)
        self._native.add_output(name, self._handle_of(value), given, uid, aliases)

    def apply(self, op: str, /, *operands: Value | float, **keywords: Any) -> Value:
        """Adds the op of that name. A keyword that is None is left out."""
        handles = self._native.add_node(
            op,
            [self._operand(op, operand) for operand in operands],
            *self._split(op, keywords),
        )
        return Value(self, handles)

    def build(self) -> Graph:
        """The finished graph. The builder takes no more calls."""
        return self._native.build()

    def _port(
        self,
        role: str,
        name: str,
        dtype: dtypes.DTypeLike,
        dims: Sequence[int],
        strides: Sequence[int] | None,
        uid: int | None,
    ) -> Value:
        shape = self._sizes(dims), None if strides is None else self._sizes(strides)
        handle = self._native.add_input(role, name, dtypes.name_of(dtype), *shape, uid)
        return Value(self, [handle])

    def _size(self, native: _native.Size, example: int) -> int:
        return cast(int, Size(self._native, native, example))

    def _sizes(self, sizes: Iterable[int]) -> list[int | _native.Size]:
        return [to_native(size, self._native) for size in sizes]

    def _handle_of(self, value: Value) -> int:
        if value.builder is not self:
            raise InvalidArgumentError(f"{value} belongs to another builder")
        return value._handle

    def _operand(self, op: str, operand: object) -> _Operand:
        if isinstance(operand, Value):
            return self._handle_of(operand)
        if isinstance(operand, Size):
            return to_native(operand, self._native)
        if isinstance(operand, numbers.Integral) and _is_long(int(operand)):
            return (int(operand),)
        if isinstance(operand, numbers.Real):
            return float(operand)
        raise TypeError(
            f"{op} takes Values and numbers as operands, got {type(operand).__name__}"
        )

    def _split(
        self, op: str, keywords: Mapping[str, Any]
    ) -> tuple[dict[str, _Operand], dict[str, Any], dict[str, Any]]:
        """The operands among `keywords`, the attributes, and those that hold sizes."""
        names = _native.keyword_operands(op)
        operands, attributes, sized = {}, {}, {}
        for name, value in keywords.items():
            if value is None:
                continue
            if name in names:
                operands[name] = self._operand(op, value)
                continue
            attribute = _attribute(op, name, value)
            items = attribute if isinstance(attribute, list) else [attribute]
            if any(isinstance(item, Size) for item in items):
                sized[name] = self._sizes(items)
            else:
                attributes[name] = attribute
        return operands, attributes, sized


class Element(Value):
    """A number or a bool inside `score_mod` or `mask_mod`.

    Here `==`, `!=` and `//` add ops too, and `aux0[i, j]` is a lookup.
    """

    __hash__ = Value.__hash__
    __eq__ = _operator("cmp_eq")  # type: ignore[assignment]
    __ne__ = _operator("cmp_neq")  # type: ignore[assignment]

    def __floordiv__(self, other: Value | float) -> Value:
        return self.builder.floor(self / other)

    def __rfloordiv__(self, other: Value | float) -> Value:
        return self.builder.floor(other / self)

    def __getitem__(self, index: Value | int | tuple[Value | int, ...]) -> Value:
        indices = index if isinstance(index, tuple) else (index,)
        return self.builder.lookup(self, *indices)


class _FunctionBuilder(Builder):
    def apply(self, op: str, /, *operands: Value | float, **keywords: Any) -> Value:
        return Element(self, super().apply(op, *operands, **keywords)._handles)


def _is_long(integer: int) -> bool:
    """Whether i64 holds it, and a float might not."""
    return abs(integer) >= 2**53 and -(2**63) <= integer < 2**63


def _attribute(op: str, name: str, value: Any) -> Any:
    if isinstance(value, bool | str | Graph | Size):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if inspect.isfunction(value) or inspect.ismethod(value):
        return trace(value)
    try:
        if isinstance(value, type) or not hasattr(value, "__iter__"):
            return dtypes.name_of(value)
        return [n if isinstance(n, Size) else operator.index(n) for n in value]
    except (TypeError, InvalidArgumentError):
        raise InvalidArgumentError(f"{op}: {name} cannot be {value!r}") from None


def trace(function: Callable[..., Value | float]) -> Graph:
    """A function attribute. The names of its parameters say what they are."""
    b = _FunctionBuilder(number_type="f64")
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.default is p.empty]
    result = function(
        **{name: Element(b, b.input(name, "f64", ())._handles) for name in names}
    )
    if not isinstance(result, Value):
        result = b.constant(value=result, type="f64")
    b.output("result", result)
    return b.build()

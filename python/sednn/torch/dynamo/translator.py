"""Turns nodes of an ATen graph into ops of a sednn graph."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from sednn import dtypes
from sednn.builder import Builder, Value
from sednn.errors import InvalidArgumentError
from sednn.size import Size, are_same
from sednn.torch import layouts
from sednn.torch.dynamo.checks import CHECKED, Checks
from sednn.torch.dynamo.nodes import arguments_of, is_view, tensors_of
from sednn.torch.dynamo.ranges import LIMITS, Range, Ranges
from sednn.torch.dynamo.symbols import Symbols

Operand = Value | float
Dims = Sequence[int]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_FLOATS = ("f64", "f32", "f16", "bf16")
_FP8 = ("f8e4m3", "f8e5m2")
_NARROW = ("i32", "i8", "u8")  # sednn's saturate, where PyTorch's wrap.
_NAMES = {
    getattr(torch, dtypes.FRAMEWORK_NAMES[name]): name
    for name in (*_FLOATS, *_FP8, "i64", *_NARROW, "bool")
}

# A key of `node.meta["custom"]`, which tracing copies from Dynamo's graph to both passes.
WHY_DECLINED = "sednn_why_declined"


class Declined(Exception):
    """The node stays with PyTorch, for the reason in the message."""


@dataclasses.dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    # The operands that it gets as None, since it does not need their values.
    unread: tuple[int, ...]
    takes_fp8: bool


RULES: dict[Any, Rule] = {}


def translates(
    *ops: Any, unread: tuple[int, ...] = (), takes_fp8: bool = False
) -> Callable[[_Function], _Function]:
    """Registers a rule for these overloads.

    It gets a `Translator`, then every argument of the op's schema in order, with
    tensors as `Value`s. Its results are converted to the types that PyTorch gives.
    """

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(ops, Rule(function, unread, takes_fp8)))
        return function

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def type_name(dtype: torch.dtype) -> str:
    require(dtype in _NAMES, f"has a tensor of {dtype}")
    return _NAMES[dtype]


def is_float(dtype: str) -> bool:
    return dtype in _FLOATS


def accumulator(dtype: str) -> str:
    """The type that PyTorch computes in."""
    return "f32" if dtype in ("f16", "bf16") else "i64" if dtype in _NARROW else dtype


def number(value: float, dtype: str) -> float:
    """A Python number as an element of that type. An integer stays exact."""
    require(not isinstance(value, complex), "has a complex number")
    if isinstance(value, Size) and dtype != "bool":
        return value
    if is_float(dtype):
        return float(value)
    require(math.isfinite(value), f"needs {value} as an integer")
    return int(bool(value) if dtype == "bool" else value)


def require_fit(dtype: str, *values: Operand | None) -> None:
    """Some of PyTorch's ops raise for a number that overflows their type."""
    if dtype == "bool":
        return
    own = getattr(torch, dtypes.FRAMEWORK_NAMES[dtype])
    limits = torch.finfo(own) if is_float(dtype) else torch.iinfo(own)
    for value in values:
        is_finite = isinstance(value, int | float) and math.isfinite(value)
        if is_finite or isinstance(value, Size):
            require(limits.min <= value <= limits.max, f"needs {value} as {dtype}")


@functools.cache
def _e4m3_overflows() -> bool:
    """Whether this PyTorch gives NaN past the largest number. Later ones saturate."""
    with _disable_current_modes():
        large = torch.tensor(1e3, device="cpu")
        return bool(large.to(torch.float8_e4m3fn).isnan())


def wrapped(x: Any, limits: Range) -> Any:
    """Brings a number, or an i64 tensor, into a narrow type's limits."""
    if isinstance(x, Size) and limits.least <= x <= limits.most:
        return x
    count = limits.most - limits.least + 1
    return ((x - limits.least) % count + count) % count + limits.least


#: In the `meta` of an input that is to become a weight.
TRACED_FROZEN = "sednn_frozen"


class Translator(Builder):
    """Builds the graph of some nodes.

    `given` supplies what those nodes read from others: tensors, which may be fake,
    and numbers. The `frozen` ones become weights. With `names_sizes`, a size that was
    traced as a symbol is a `Size`, and the graph serves all values at which the rules
    would decide as they did.
    """

    #: Whether a call of the graph raises if a check fails. If not, there are no checks.
    raises = True

    def __init__(
        self,
        device: torch.device,
        given: Callable[[Node], Any],
        frozen: frozenset[Node] = frozenset(),
        number_type: str = "f32",
        names_sizes: bool = False,
    ) -> None:
        super().__init__(number_type=number_type)
        self.device = device
        self.frozen = frozen
        #: The node being translated.
        self.node: Node = None
        #: What each input of the graph stands for, in order. None: a random state.
        self.sources: dict[str, Node | None] = {}
        self.values: dict[Node, Any] = {}
        self.ranges = Ranges()
        self.symbols = Symbols(self, names_sizes)
        self.checks = Checks(self, self.symbols, device)
        #: `checks.failed`, as it was after each node.
        self.failed_by: dict[Node, Value | None] = {}
        #: For the result of each scatter, the tensor that it updates.
        self.updated: dict[Value, Value] = {}
        #: The strides that each input of the graph was declared with.
        self.strides: dict[Node, Dims] = {}
        self._given = given
        self._state: Value | None = None
        self._viewed: dict[Value, Value] = {}
        self._widened: dict[Value, Value] = {}

    def apply(self, op: str, /, *operands: Operand, **keywords: Any) -> Value:
        result = super().apply(op, *operands, **keywords)
        self.ranges.note(op, operands, keywords, result)
        return result

    def translate(self, node: Node) -> None:
        self.node = node
        if hasattr(node.target, "_schema"):
            result = RULES[node.target].function(self, *self.arguments(node))
            self.values[node] = self._like(result, node.meta["val"])
        else:  # `getitem`, or arithmetic on sizes.
            self.values[node] = _on_sizes(node.target, self.arguments(node))
        self.failed_by[node] = self.checks.failed

    def check(self, operand: Value, is_bad: Value, values: Value) -> None:
        """The node raises, as it does in eager, if any of these `values` of `operand` is bad."""
        if self.raises and CHECKED not in self.node.meta and 0 not in is_bad.dims:
            given = (self.node.args, self.node.kwargs)
            call = torch.fx.node.map_arg(given, self.value_of)
            self.checks.add(self.node, call, operand, is_bad, values)

    def arguments(self, node: Node) -> list[Any]:
        arguments = arguments_of(node)
        for position in RULES[node.target].unread if node.target in RULES else ():
            arguments[position] = None
        return list(torch.fx.node.map_arg(arguments, self.value_of))

    def value_of(self, node: Node) -> Any:
        if node not in self.values:
            self.values[node] = self._admit(node, self._given(node))
        return self.values[node]

    def bits_of(self, node: Node, dims: Dims) -> Value:
        """A channels-last tensor of bits, which PyTorch holds as a row of bytes."""
        if node not in self.values:
            self.sources[node.name] = node
            dims = self.symbols.known_dims(tensors_of(self.node)[0], dims)
            strides = layouts.channels_last_strides(dims)
            self.values[node] = self.input(node.name, "b1", dims, strides)
        bits: Value = self.values[node]
        return bits

    def draw(self, op: str, dims: Dims, dtype: str, **options: Any) -> Value:
        """Random numbers. Each run takes a new state from PyTorch's generator."""
        if self._state is None:
            self.sources["random.state"] = None
            self._state = self.input("random.state", "i64", [2])
        options |= {"dims": dims, "type": dtype}
        drawn, self._state = self.apply(op, self._state, **options).results
        return drawn

    @property
    def dtype(self) -> str:
        """Of the node's first result."""
        return type_name(tensors_of(self.node)[0].dtype)

    def cast(self, x: Operand, dtype: str) -> Value:
        """As PyTorch converts: floats truncate, and integers wrap."""
        if not isinstance(x, Value):
            return self.full((), x, dtype)
        if x.dtype == dtype:
            return x
        if x.dtype in _FP8:
            return self.cast(self.convert(x, to="f32"), dtype)
        if dtype in _FP8:
            return self._to_fp8(self.cast(x, "f32"), dtype)
        # Tracing widens a norm's 16-bit running statistics, only to narrow them again.
        if x in self._widened and self._widened[x].dtype == dtype:
            return self._widened[x]
        if is_float(x.dtype) and dtype == accumulator(x.dtype):
            wide = self.convert(x, to=dtype)
            self._widened[wide] = x
            return wide
        if not is_float(dtype) and dtype != "bool" and x.dtype != "bool":
            x = self.convert(self.truncate(x) if is_float(x.dtype) else x, to="i64")
            if not self.ranges.of(x).within(LIMITS[dtype]):
                return self.convert(wrapped(x, LIMITS[dtype]), to=dtype)
        return x if x.dtype == dtype else self.convert(x, to=dtype)

    def wide(self, x: Value) -> Value:
        return self.cast(x, accumulator(x.dtype))

    def truncate(self, x: Value) -> Value:
        return self.select(x < 0, self.ceil(x), self.floor(x))

    def full(self, dims: Dims, value: float, dtype: str) -> Value:
        return self.constant(value=number(value, dtype), type=dtype, dims=dims)

    def view(self, x: Value, dims: Dims) -> Value:
        """Collapses a chain of reshapes into one, since a chain would block fusion."""
        origin = x
        while origin in self._viewed:
            origin = self._viewed[origin]
        result = self.reshape(origin, dims=dims)
        for same in (x, origin):
            if are_same(result.dims, same.dims):
                return same
        self._viewed[result] = x
        return result

    def before_view(self, x: Value) -> Value:
        return self._viewed.get(x, x)

    def expand(self, x: Value, dims: Dims) -> Value:
        return x if are_same(x.dims, dims) else self.broadcast(x, dims=dims)

    def was_traced_frozen(self, node: Node) -> bool:
        """A call may still give another tensor for it, which is then no weight."""
        return node in self.frozen or TRACED_FROZEN in node.meta

    def narrow(self, x: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
        starts, ends, steps = [0] * len(x.dims), list(x.dims), [1] * len(x.dims)
        starts[axis], ends[axis], steps[axis] = start, end, step
        if are_same((start, end, step), (0, x.dims[axis], 1)):
            return x
        return self.slice(x, start=starts, end=ends, step=steps)

    def surround(self, x: Value, axis: int, before: int, after: int) -> Value:
        """Pads one axis with zeros."""
        befores, afters = [0] * len(x.dims), [0] * len(x.dims)
        befores[axis], afters[axis] = before, after
        return self.pad(x, before=befores, after=afters)

    def positions(self, x: Value, axis: int) -> Value:
        """Each element's index along `axis`, in dims that broadcast to those of x."""
        rest = len(x.dims) - axis % len(x.dims) - 1
        return self.iota(dims=[x.dims[axis]] + [1] * rest, type="i64")

    def per_channel(self, parameter: Value, x: Value) -> Value:
        """Makes [C] broadcast to x, which is [N, C, ...]."""
        return self.view(parameter, [x.dims[1]] + [1] * (len(x.dims) - 2))

    def _to_fp8(self, x: Value, dtype: str) -> Value:
        """sednn's conversion saturates. PyTorch's may give an infinity or NaN."""
        if dtype == "f8e5m2":
            x = self.select(abs(x) >= 61440, x * math.inf, x)
        elif _e4m3_overflows():
            x = self.select(abs(x) > 464, math.nan, x)
        return self.convert(x, to=dtype)

    def _admit(self, node: Node, given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return self.symbols.number(node, layouts.hint(given))
        dtype = type_name(given.dtype)
        dims, strides = layouts.hints(given.shape), layouts.hints(given.stride())
        if node not in self.frozen:
            dims = self.symbols.dims(node, dims)
            strides = self.symbols.strides(node, given, dims)
        if 0 in dims:
            return self.full(dims, 0, dtype)
        self.sources[node.name] = node
        if given.device.type != self.device.type:
            return self.scalar(node.name, dtype)
        self.strides[node] = strides
        declare = self.weight if node in self.frozen else self.input
        return declare(node.name, dtype, dims, strides)

    def _like(self, result: Any, traced: Any) -> Any:
        if isinstance(traced, list | tuple):
            return [self._like(*pair) for pair in zip(result, traced, strict=True)]
        if isinstance(result, Value) and traced is not None and result.dtype != "b1":
            return self.cast(result, type_name(traced.dtype))
        return result


def _on_sizes(function: Any, arguments: list[Any]) -> Any:
    """Python's own functions take a `Size`, but PyTorch's do not."""
    if function is torch.sym_sum:
        return sum(pytree.tree_leaves(arguments))
    sizes = [n for n in arguments if isinstance(n, Size)]
    if not sizes or not function.__module__.startswith("torch"):
        return function(*arguments)
    other = arguments[-1] if arguments[0] is sizes[0] else arguments[0]
    if function in (torch.sym_max, torch.sym_min) and not isinstance(other, float):
        return (Size.at_least if function is torch.sym_max else Size.at_most)(
            sizes[0], other
        )
    return function(*(int(n) if isinstance(n, Size) else n for n in arguments))


def why_declined(node: Node) -> str | None:
    """Tries the node alone, with the sizes that it was traced with."""
    if node.target not in RULES:
        reason: str | None = node.meta.get("custom", {}).get(WHY_DECLINED)
        return reason or "sednn has no translation for it"
    results = tensors_of(node)
    operands = [x for source in node.all_input_nodes for x in tensors_of(source)]
    try:
        device = (results or operands)[0].device
        require(device.type in ("cpu", "cuda"), f"runs on {device}")
        require(not node.kwargs.get("pin_memory"), "gives pinned memory")
        for x in (*results, *operands):
            takes_fp8 = is_view(node) or RULES[node.target].takes_fp8
            require(type_name(x.dtype) not in _FP8 or takes_fp8, "computes in FP8")
            require(x.layout == torch.strided, f"has a tensor of {x.layout}")
            require(not x.is_neg(), "has a lazily negated tensor")
            require(
                None not in layouts.hints(x.shape), "has a size that depends on data"
            )
            is_scalar = x.device.type == "cpu" and x.dim() == 0
            require(x.device == device or is_scalar, "has tensors on two devices")
        for source in node.all_input_nodes:
            known = layouts.hint(source.meta.get("val")) is not None
            require(known, "has an argument that depends on data")
        Translator(device, lambda source: source.meta["val"]).translate(node)
    except (Declined, InvalidArgumentError) as reason:
        return str(reason)
    return None

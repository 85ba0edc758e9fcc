"""Turns an index out of range, or a division by zero, into eager PyTorch's error.

sednn's ops take any index, so a region looks for bad ones itself, and gives what it found
as one more small output. On a GPU that goes to a device-side assertion. On the CPU, the op
at fault is called eagerly with the bad value, so the error is eager's own.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from sednn import dtypes
from sednn.builder import Builder, Value
from sednn.torch.dynamo.nodes import tensors_of
from sednn.torch.dynamo.ranges import LIMITS
from sednn.torch.dynamo.symbols import Symbols, resolved

#: Marks a node of a backward whose indices the forward has checked.
CHECKED = "sednn_checked"


@dataclasses.dataclass(frozen=True)
class _StandIn:
    dims: tuple[int, ...]
    dtype: str
    is_bad: bool

    def tensor(self, bad: int, sizes: Mapping[str, int]) -> torch.Tensor:
        dtype = getattr(torch, dtypes.FRAMEWORK_NAMES[self.dtype])
        dims = resolved(self.dims, sizes)
        if dtype.is_floating_point:
            return torch.empty(dims, dtype=dtype, device="cpu")
        value = bad if self.is_bad else 0
        return torch.full(dims, value, dtype=dtype, device="cpu")


@dataclasses.dataclass(frozen=True)
class _Suspect:
    """A call that may be at fault, with stand-ins for its tensors."""

    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def blame(self, bad: int, sizes: Mapping[str, int]) -> None:
        call = resolved((self.args, self.kwargs), sizes)
        args, kwargs = tree_map_only(_StandIn, lambda x: x.tensor(bad, sizes), call)
        self.op(*args, **kwargs)
        raise IndexError(f"{self.op}: {bad} is out of range")


class Verdict:
    """Raises the error that the output from `Checks.finish` reports, if any."""

    def __init__(self, suspects: Sequence[_Suspect], on_gpu: bool) -> None:
        self._suspects = suspects
        self._on_gpu = on_gpu
        ops = ", ".join(dict.fromkeys(str(suspect.op) for suspect in suspects))
        self._message = f"an index is out of range in {ops}"
        #: The output's dims, strides and type.
        self.allocation = ((), (), torch.bool) if on_gpu else ((2,), (1,), torch.int64)

    def enforce(self, found: torch.Tensor, sizes: Mapping[str, int]) -> None:
        if self._on_gpu:
            torch._assert_async(found, self._message)
            return
        first, bad = found.tolist()
        if first >= 0:
            self._suspects[first].blame(bad, sizes)


class Checks:
    """The checks of one graph, in program order."""

    def __init__(
        self, builder: Builder, symbols: Symbols, device: torch.device
    ) -> None:
        self._b = builder
        self._symbols = symbols
        self._on_gpu = device.type == "cuda"
        self._suspects: list[_Suspect] = []
        # On a GPU: which elements are bad, by their dims. One kernel looks through all.
        self._bad: dict[tuple[int, ...], Value] = {}
        # On the CPU, for each check: whether it failed, and a value that made it fail.
        self._failures: list[tuple[Value, Value]] = []
        #: Whether any check so far has failed. None without any, and always on a GPU, whose
        #: memory nothing can read after a failed assertion.
        self.failed: Value | None = None

    def add(
        self, node: Node, call: Any, operand: Value, is_bad: Value, values: Value
    ) -> None:
        """`call` has the node's args and kwargs. `is_bad` has the dims of `values`."""
        b, named = self._b, self._symbols.named
        args, kwargs = tree_map_only(
            Value, lambda x: _StandIn(named(x.dims), x.dtype, x is operand), named(call)
        )
        self._suspects.append(_Suspect(node.target, args, kwargs))
        if self._on_gpu:
            self._bad[is_bad.dims] = _either(self._bad.get(is_bad.dims), is_bad)
            return
        failed = self._any(is_bad)
        bad = b.select(is_bad, b.convert(values, to="i64"), LIMITS["i64"].least)
        self._failures.append((failed, self._largest(bad)))
        self.failed = _either(self.failed, failed)

    def finish(self) -> Verdict | None:
        """Adds the last output, if there is anything to check."""
        b = self._b
        if not self._suspects:
            return None
        if self._on_gpu:
            rows = [b.reshape(x, dims=[-1]) for x in self._bad.values()]
            found = ~self._any(b.concatenate(*rows, axis=0))
        else:  # The number of the first check that failed, or -1, and its bad value.
            found = b.constant(value=-1, type="i64", dims=[2])
            is_number = b.iota(dims=[2], type="i64") < 1
            for number, (failed, bad) in reversed(list(enumerate(self._failures))):
                found = b.select(failed, b.select(is_number, number, bad), found)
        b.output("checks.found", found)
        return Verdict(self._suspects, self._on_gpu)

    def _any(self, x: Value) -> Value:
        return self._largest(self._b.convert(x, to="f32")) > 0

    def _largest(self, x: Value) -> Value:
        return self._b.reduce_max(x, axes=range(len(x.dims))) if x.dims else x


def _either(earlier: Value | None, x: Value) -> Value:
    return x if earlier is None else earlier | x


def mark_checked(forward: Sequence[Node], backward: Sequence[Node]) -> None:
    """Marks the backward's indexing ops whose indices the forward has already checked.

    Autograd gives an op and its gradient the same `seq_nr`, which pairs them here.
    """
    checked: dict[int, set[str]] = {}
    for node in forward:
        checked.setdefault(node.meta.get("seq_nr"), set()).update(_indices_of(node))
    for node in backward:
        number = node.meta.get("seq_nr")
        if number is not None and _indices_of(node) <= checked.get(number, set()):
            node.meta[CHECKED] = True


def _indices_of(node: Node) -> set[str]:
    """The names of its integer operands, which are the same in both passes."""
    return {
        source.name
        for source in node.all_input_nodes
        if any(not x.is_floating_point() for x in tensors_of(source))
    }

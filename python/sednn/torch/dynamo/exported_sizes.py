"""The named sizes of an exported model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

import sednn
from sednn.builder import Builder

# By the name of an input and an axis, a `torch.export.Dim`.
DynamicShapes = Mapping[str, Mapping[int, Any]]

# PyTorch traces 0 and 1 as special cases, so its graph holds only from 2 on.
_LEAST = 2
_UNBOUNDED = 2**48


class ExportedSizes:
    def __init__(self, shapes: DynamicShapes, given: Mapping[str, Tensor]) -> None:
        """Marks those axes of the `given` inputs, for Dynamo to trace as symbols."""
        self._names: dict[tuple[Tensor, int], str] = {}
        self._declared: dict[str, tuple[int, int, int]] = {}  # Least, most, example.
        self._sizes: dict[str, int] = {}
        for name, axes in shapes.items():
            if name not in given:
                raise sednn.InvalidArgumentError(
                    f"export: dynamic_shapes names {name}, but the inputs are "
                    + ", ".join(given)
                )
            for axis, dim in axes.items():
                self._mark(name, given[name], axis, dim)

    def declare(self, b: Builder) -> None:
        self._sizes = {name: b.size(name, *x) for name, x in self._declared.items()}

    def dims_of(self, x: Tensor) -> list[int]:
        names = (self._names.get((x, axis), "") for axis in range(x.dim()))
        return [self._sizes.get(*pair) for pair in zip(names, x.shape, strict=True)]

    def symbols(self, inputs: Mapping[Node, Any]) -> dict[str, int]:
        """The size for each of PyTorch's symbols. Its guards become the graph's conditions."""
        pairs = [
            pair
            for node, x in inputs.items()
            if isinstance(x, Tensor)
            for pair in zip(node.meta["val"].shape, self.dims_of(x), strict=True)
            # A size that the trace fixed gets that as a condition, from the comparison.
            if isinstance(pair[0], torch.SymInt) or pair[1] != pair[0]
        ]
        if not pairs:
            return {}
        traced, sizes = map(list, zip(*pairs, strict=True))
        shape_env = pairs[0][0].node.shape_env
        if guards := shape_env.produce_guards_expression(traced, ignore_static=False):
            shape_env.evaluate_guards_expression(guards, sizes)
        return dict(zip(map(str, traced), sizes, strict=True))

    def check_ranges(self, graph: sednn.Graph) -> None:
        """Refuses a range whose ends the model does not take."""
        examples = {name: x[2] for name, x in self._declared.items()}
        for name, (least, most, _) in self._declared.items():
            for end in {least, most} - {_UNBOUNDED}:
                try:
                    graph.at(**examples | {name: end})
                except sednn.InvalidArgumentError as error:
                    raise sednn.UnsupportedError(
                        f"export: the trace does not hold for all of {name}'s range, "
                        f"so narrow it or give another example: {error}"
                    ) from None

    def _mark(self, name: str, x: Tensor, axis: int, dim: Any) -> None:
        if type(dim) is not torch.export.Dim or not -x.dim() <= axis < x.dim():
            raise sednn.InvalidArgumentError(
                f"export: dynamic_shapes needs an axis of {name} and a named "
                f"torch.export.Dim, got {axis} and {dim!r}"
            )
        own = max(dim.min, _LEAST), int(min(dim.max, _UNBOUNDED)), x.shape[axis]
        if self._declared.setdefault(dim.__name__, own) != own:
            raise sednn.InvalidArgumentError(
                f"export: {dim.__name__} has another size or range in {name}"
            )
        if not own[0] <= own[2] <= own[1]:
            raise sednn.InvalidArgumentError(
                f"export: {dim.__name__} is {own[2]} in {name}, but its example must "
                f"lie in [{own[0]}, {own[1]}]"
            )
        self._names[x, axis % x.dim()] = dim.__name__
        torch._dynamo.mark_dynamic(x, axis % x.dim())

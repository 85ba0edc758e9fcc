"""The ATen nodes of a region, and their translation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

import sednn
from sednn.builder import Value
from sednn.strides import dense_strides
from sednn.torch import layouts
from sednn.torch.dynamo.nodes import is_tensor, mutates
from sednn.torch.dynamo.program import Translation
from sednn.torch.dynamo.saving import SAVED_ORDER
from sednn.torch.dynamo.translator import Declined, Translator


class Subgraph:
    """Computes `nodes` from `inputs`.

    `exports` has the nodes that others read, and for each whether it may be stored in
    its `SAVED_ORDER` instead of with its traced strides.
    """

    def __init__(
        self,
        nodes: list[Node],
        inputs: list[Node],
        exports: Mapping[Node, bool],
        device: torch.device,
    ) -> None:
        self._nodes = nodes
        self._exports = exports
        self.inputs = inputs
        self.device = device
        #: What a run gives: tensors first.
        self.results = sorted(exports, key=lambda node: not is_tensor(node))
        #: The positions of the inputs that it writes to.
        self.overwritten = [
            inputs.index(node.args[0]) for node in filter(mutates, nodes)
        ]

    def traced_arguments(self) -> list[Any]:
        """Numbers and fake tensors, with the sizes that it was traced with."""
        return list(map(_as_traced, self.inputs))

    def translate(
        self, arguments: Sequence[Any], frozen: frozenset[int]
    ) -> Translation:
        """For these sizes and strides, and for others if PyTorch traced them as symbols.

        The arguments at `frozen` become weights.
        """
        try:
            translation = self._translate(arguments, frozen, names_sizes=True)
            # Only a graph can compute sizes.
            if translation.graph is not None or not translation.origins:
                return translation
        except sednn.InvalidArgumentError:
            pass  # The sizes may have passed one of their limits.
        return self._translate(arguments, frozen, names_sizes=False)

    def _translate(
        self, arguments: Sequence[Any], frozen: frozenset[int], names_sizes: bool
    ) -> Translation:
        positions = {node: i for i, node in enumerate(self.inputs)}
        weights = frozenset(self.inputs[i] for i in frozen)
        t = Translator(
            self.device,
            lambda node: arguments[positions[node]],
            weights,
            names_sizes=names_sizes,
        )
        for node in self._nodes:
            try:
                t.translate(node)
            except Declined as reason:
                raise sednn.UnsupportedError(
                    f"at these sizes, {node.target} {reason}; compile with dynamic=False"
                ) from None
        allocations, numbers, overwritten = [], [], []
        for node in self.results:
            if is_tensor(node):
                allocations.append(self._deliver(t, node, t.values[node]))
            else:
                numbers.append(None if node.meta.get("val") is None else t.values[node])
        for node, i in zip(filter(mutates, self._nodes), self.overwritten, strict=True):
            if (target := node.args[0].name) in t.sources:  # Unless it is empty.
                strides = t.strides[node.args[0]]
                t.output(node.name, t.values[node], strides, aliases=target)
                overwritten.append(i)
        sources = {name: positions.get(node) for name, node in t.sources.items()}
        verdict = t.checks.finish()
        allocations, numbers = t.symbols.named((allocations, numbers))
        origins = {
            name: (positions[node], origin)
            for name, (node, origin) in t.symbols.origins.items()
        }
        graph = t.build() if allocations or overwritten or verdict else None
        return Translation(
            graph, sources, origins, allocations, overwritten, numbers, verdict
        )

    def _deliver(
        self, t: Translator, node: Node, value: Value
    ) -> tuple[Sequence[int], Sequence[int], torch.dtype]:
        """Makes `value` an output, and returns the dims, strides and type to allocate."""
        traced, dims = node.meta["val"], value.dims
        if value.dtype == "b1":
            strides = layouts.channels_last_strides(dims)
        elif self._exports[node]:
            strides = dense_strides(dims, node.meta[SAVED_ORDER])
        elif layouts.is_packed(traced) and all(
            isinstance(n, int) for n in (*traced.shape, *traced.stride())
        ):
            strides = traced.stride()
        else:
            strides = dense_strides(dims, layouts.order_of(traced))
        t.output(node.name, value, strides)
        if value.dtype == "b1":
            return [(math.prod(dims) + 7) // 8], [1], torch.uint8
        return dims, strides, traced.dtype


def _as_traced(node: Node) -> Any:
    x = node.meta["val"]
    if not is_tensor(node):
        return layouts.hint(x)
    dims, strides = layouts.hints(x.shape), layouts.hints(x.stride())
    if SAVED_ORDER in node.meta:
        strides = dense_strides(dims, node.meta[SAVED_ORDER])
    with x.fake_mode:
        return x.new_empty_strided(dims, strides)

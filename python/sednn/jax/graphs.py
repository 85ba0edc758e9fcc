"""Any graph as an op."""

import dataclasses
import functools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

import sednn
from sednn.executable import in_order
from sednn.jax.kernel import Arrays, Kernel, dtype_of, state_of
from sednn.jax.lowering import freeze, layout_of


def call(
    graph: sednn.Graph | str,
    /,
    *inputs: Any,
    backward: sednn.Graph | str | None = None,
    options: Mapping[str, Any] | None = None,
    **named: Any,
) -> Any:
    """Runs a graph, or its text, and returns its output or a tuple of them.

    Inputs, weights and scalars go in the graph's order or by name. A JAX key may stand
    for the state of a random op.

    `backward` gives the gradient. Its inputs are named as inputs and outputs of
    `graph`, or as "dy" for the gradient of an output y. Its output "dx" is the
    gradient of the input x.
    """
    kernel = GraphCall(
        options=freeze(options),
        text=_for_xla(_text(graph)),
        backward_text=None if backward is None else _for_xla(_text(backward)),
    )
    graph = kernel.graph()
    given = in_order("input", graph.inputs, inputs, named, required=True)
    arrays = {p.name: _array(p, x) for p, x in zip(graph.inputs, given, strict=True)}
    results = kernel(**arrays)
    ordered = tuple(results[port.name] for port in graph.outputs)
    return ordered[0] if len(ordered) == 1 else ordered


def _text(graph: sednn.Graph | str) -> str:
    if not isinstance(graph, sednn.Graph | str):
        raise TypeError(f"call takes a Graph or its text, got {type(graph).__name__}")
    return str(graph)


@functools.lru_cache(maxsize=256)
def _for_xla(text: str) -> str:
    """The graph with every input an array, in a layout that XLA has."""
    graph = sednn.parse(text)
    proto = json.loads(graph.to_json())
    for side, ports in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        for port, fields in zip(ports, proto.get(side, ()), strict=True):
            fields.pop("role", None)
            if layout_of(port) is None:
                del fields["strides"]
    return str(sednn.parse(json.dumps(proto)))


def _array(port: sednn.Port, given: Any) -> Any:
    if isinstance(given, jax.Array) and jnp.issubdtype(
        given.dtype, jax.dtypes.prng_key
    ):
        if (port.dtype, tuple(port.dims)) == ("i64", (2,)):
            return state_of(given)
    else:
        dtype = dtype_of(port)
        given = jnp.asarray(given)
        if given.weak_type and jnp.result_type(given, dtype) == dtype:
            given = given.astype(dtype)
        if (given.dtype, given.shape) == (dtype, tuple(port.dims)):
            return given
    raise sednn.InvalidArgumentError(
        f'input "{port.name}" needs {port.dtype}{list(port.dims)}, '
        f"got {given.dtype}{list(given.shape)}"
    )


_parse = functools.lru_cache(maxsize=256)(sednn.parse)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GraphCall(Kernel):
    text: str = dataclasses.field(repr=False)
    backward_text: str | None = dataclasses.field(default=None, repr=False)

    def graph(self, inputs: Sequence[Any] = ()) -> sednn.Graph:
        return _parse(self.text)

    def forward(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        results = self.run(inputs)
        return results, results | inputs

    def backward(self, saved: Arrays, given: Arrays, wanted: Collection[str]) -> Arrays:
        if self.backward_text is None:
            raise sednn.UnsupportedError("call: a gradient needs the graph `backward`")
        kernel = GraphCall(options=self.options, text=self.backward_text)
        cotangents = {f"d{name}": x for name, x in given.items()}
        graph = kernel.graph()
        read = {port.name for port in graph.inputs}
        if unknown := read - saved.keys() - cotangents.keys():
            raise sednn.InvalidArgumentError(
                f'call: the input "{min(unknown)}" of `backward` is none of '
                + ", ".join([*saved, *cotangents])
            )
        for name, cotangent in cotangents.items():
            if cotangent is not None and name not in read:
                raise sednn.InvalidArgumentError(
                    f'call: `backward` needs an input "{name}", since that output is '
                    "differentiated; or use jax.lax.stop_gradient"
                )
        known = saved | cotangents
        results = kernel.run({p.name: _operand(p, known[p.name]) for p in graph.inputs})
        for name in wanted:
            if f"d{name}" not in results:
                raise sednn.InvalidArgumentError(
                    f'call: `backward` needs an output "d{name}", since that input is '
                    "differentiated; or use jax.lax.stop_gradient"
                )
        return {name: results[f"d{name}"] for name in wanted}


def _operand(port: sednn.Port, saved: Any) -> Any:
    if saved is None:
        return jnp.zeros(port.dims, dtype_of(port))
    is_state = saved.dtype == jnp.uint32 and (port.dtype, *port.dims) == ("i64", 2)
    return saved if is_state else _array(port, saved)

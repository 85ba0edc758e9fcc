"""The one primitive behind every op, and how JAX's transformations pass through it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import ManualAxisType, NamedSharding, PartitionSpec

import sednn
from sednn import dtypes
from sednn.jax import lowering, symbolic
from sednn.jax.sharding import Axes, Division

Arrays = dict[str, Any]
Values = dict[str, sednn.Value]
Shapes = Mapping[str, Sequence[int]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kernel:
    """A graph for arrays of any shape. It maps named arrays to named arrays."""

    options: lowering.Options = dataclasses.field(repr=False)

    def __call__(self, /, **arrays: Any) -> Arrays:
        """Runs it, with a gradient. An array that is None is left out."""
        given = {name: x for name, x in arrays.items() if x is not None}
        results: Arrays = _apply(self, given)
        return results

    def run(self, arrays: Arrays) -> Arrays:
        """Runs it, without a gradient."""
        arrays = _placed_alike(arrays)
        graph = _graph_for(self, tuple(arrays), arrays.values())
        names = tuple(port.name for port in graph.inputs)
        meshes = [jax.typeof(x).sharding.mesh for x in arrays.values()]
        is_divided = any(m.shape[axis] > 1 for m in meshes for axis in m.auto_axes)
        call = _divided_call if is_divided else _call
        results = call.bind(*(arrays[n] for n in names), kernel=self, names=names)
        return {p.name: x for p, x in zip(graph.outputs, results, strict=True)}

    def graph(self, inputs: Sequence[tuple[str, Any, tuple[int, ...]]]) -> sednn.Graph:
        """For inputs of these names, types and dims."""
        b = sednn.Builder()
        sizes = symbolic.declare(b, (dims for *_, dims in inputs))
        values = {
            name: b.input(name, "i64", [2])
            if name == "state"  # From `state_of`.
            else b.input(name, dtype, [sizes.get(n, n) for n in dims])
            for name, dtype, dims in inputs
        }
        for name, value in self.build(b, values).items():
            b.output(name, value)
        return b.build()

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        raise NotImplementedError

    def axes(self, shapes: Shapes) -> Mapping[str, Axes] | None:
        """Names the axes along which the work divides, in each input and output."""
        return None

    def forward(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        """The results, and what `backward` needs."""
        return self.run(inputs), inputs

    def backward(self, saved: Arrays, given: Arrays, wanted: Collection[str]) -> Arrays:
        """The gradients of the `wanted` inputs, from those of the results."""
        raise NotImplementedError

    def vmap(self, size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
        """Runs it for each index of the first axis of the `mapped` arrays."""
        results: Arrays = jax.lax.map(
            lambda own: self.run(arrays | own), {n: arrays[n] for n in mapped}
        )
        return results


def stacked(size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
    """Gives the mapped axis to the arrays that lack it."""
    return {
        name: x if name in mapped else jnp.broadcast_to(x, (size, *x.shape))
        for name, x in arrays.items()
    }


def state_of(key: Any) -> Any:
    """The state of sednn's random ops, i64[2], or its bytes if JAX has no i64."""
    bits = jax.random.bits(key, (4,), jnp.uint32)
    if not jax.config.jax_enable_x64:
        return bits
    return jax.lax.bitcast_convert_type(bits.reshape(2, 2), jnp.int64)


def dtype_of(port: sednn.Port) -> Any:
    """JAX's type for the port."""
    if port.dtype not in dtypes.FRAMEWORK_NAMES:
        raise sednn.UnsupportedError(
            f'"{port.name}" is {port.dtype}, but arrays from JAX need whole bytes'
        )
    dtype = jnp.dtype(dtypes.FRAMEWORK_NAMES[port.dtype])
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise sednn.UnsupportedError(
            f'"{port.name}" is {port.dtype}, which needs jax_enable_x64'
        )
    return dtype


def _graph(kernel: Kernel, inputs: tuple[Any, ...]) -> sednn.Graph:
    return _cached_graph(kernel, tuple(sorted(inputs)))


@functools.lru_cache(maxsize=256)
def _cached_graph(kernel: Kernel, inputs: tuple[Any, ...]) -> sednn.Graph:
    return kernel.graph(inputs)


def _graph_for(kernel: Kernel, names: Sequence[str], types: Any) -> sednn.Graph:
    pairs = zip(names, types, strict=True)
    return _graph(kernel, tuple((name, t.dtype, t.shape) for name, t in pairs))


def _output_shapes(
    kernel: Kernel, names: Sequence[str], types: Sequence[Any]
) -> list[symbolic.Shape]:
    dtypes = [t.dtype for t in types]
    return symbolic.output_shapes(
        lambda shapes: _graph(kernel, tuple(zip(names, dtypes, shapes, strict=True))),
        [t.shape for t in types],
    )


def _division(kernel: Kernel, graph: sednn.Graph) -> Division | None:
    axes = kernel.axes({p.name: p.dims for p in (*graph.inputs, *graph.outputs)})
    is_empty = any(0 in port.dims for port in graph.inputs)
    if axes is None or is_empty or graph.named_sizes:
        return None
    return Division(
        [(axes[p.name], p.dims) for p in graph.inputs],
        [(axes[p.name], p.dims) for p in graph.outputs],
    )


def _varying(types: Any) -> frozenset[Any]:
    """The axes of `shard_map` along which any of them differs."""
    return frozenset().union(*(t.manual_axis_type.varying for t in types))


def _placed_alike(arrays: Arrays) -> Arrays:
    """Replicates explicitly sharded arrays, and makes all vary over the same mesh axes.

    The transposes of those casts sum the shards' gradients.
    """
    varying = _varying(map(jax.typeof, arrays.values()))

    def place(x: Any) -> Any:
        old = jax.typeof(x)
        if any(old.sharding.spec):
            x = jax.sharding.reshard(x, old.sharding.update(spec=PartitionSpec()))
        missing = sorted(varying - old.manual_axis_type.varying, key=str)
        return jax.lax.pcast(x, tuple(missing), to="varying") if missing else x

    return {name: place(x) for name, x in arrays.items()}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(kernel: Kernel, inputs: Arrays) -> Arrays:
    return kernel.run(inputs)


def _forward(kernel: Kernel, inputs: Arrays) -> tuple[Arrays, Any]:
    results, saved = kernel.forward({name: x.value for name, x in inputs.items()})
    # JAX shares the residuals' tree between all ways of differentiating one traced
    # call, so it is a shape without elements that says whether a gradient is wanted.
    marks = {
        name: jnp.zeros(
            (int(x.perturbed and jnp.issubdtype(x.value.dtype, jnp.floating)), 0)
        )
        for name, x in inputs.items()
    }
    return results, (saved, marks)


def _backward(kernel: Kernel, residuals: Any, cotangents: Arrays) -> tuple[Arrays]:
    saved, marks = residuals
    wanted = [name for name, mark in marks.items() if len(mark)]
    zeros = dict.fromkeys(marks)
    given = {
        name: None if isinstance(x, jax.custom_derivatives.SymbolicZero) else x
        for name, x in cotangents.items()
    }
    if not wanted or all(x is None for x in given.values()):
        return (zeros,)
    gradients = kernel.backward(saved, given, wanted)
    return (zeros | {name: gradients[name] for name in wanted},)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)


# Besides being faster, jit keeps from custom_vjp the NumPy arrays that vmap passes on.
@functools.partial(jax.jit, static_argnums=0)
def _apply(kernel: Kernel, inputs: Arrays) -> Any:
    if any(any(jax.typeof(x).sharding.spec) for x in inputs.values()):
        graph = _graph_for(kernel, tuple(inputs), inputs.values())
        if division := _division(kernel, graph):
            names, outputs = (
                [p.name for p in s] for s in (graph.inputs, graph.outputs)
            )

            def on_shard(*operands: Any) -> list[Any]:
                results = _apply(kernel, dict(zip(names, operands, strict=True)))
                return [results[name] for name in outputs]

            results = division.on_explicit_mesh(on_shard, *map(inputs.get, names))
            return dict(zip(outputs, results, strict=True))
    return _differentiable(kernel, _placed_alike(inputs))


_call = Primitive(lowering.TARGET)
# The same, on a mesh whose shardings XLA chooses. Its lowering depends on the devices.
_divided_call = Primitive(f"{lowering.TARGET}_divided")
prim_requires_devices_during_lowering.add(_divided_call)


@functools.partial(jax.jit, static_argnums=0, static_argnames=("kernel", "names"))
def _jitted(primitive: Primitive, *operands: Any, **parameters: Any) -> Any:
    return primitive.bind(*operands, **parameters)


def _evaluate(primitive: Primitive, *operands: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _jitted(primitive, *operands, **parameters)


def _infer(*types: Any, kernel: Kernel, names: Sequence[str]) -> list[Any]:
    meshes = (t.sharding.mesh for t in types if not t.sharding.mesh.empty)
    whole = NamedSharding(
        next(meshes, jax.sharding.get_abstract_mesh()), PartitionSpec()
    )
    varying = ManualAxisType(varying=_varying(types))
    outputs = _graph_for(kernel, names, types).outputs
    return [
        jax.core.ShapedArray(
            shape, dtype_of(port), sharding=whole, manual_axis_type=varying
        )
        for port, shape in zip(
            outputs, _output_shapes(kernel, names, types), strict=True
        )
    ]


def _batch(
    operands: Sequence[Any], axes: Sequence[Any], kernel: Kernel, names: Sequence[str]
) -> tuple[list[Any], list[int]]:
    arrays = dict(zip(names, operands, strict=True))
    mapped: Mapping[str, Any] = {
        name: jnp.moveaxis(arrays[name], axis, 0)
        for name, axis in zip(names, axes, strict=True)
        if axis is not None
    }
    size = next(iter(mapped.values())).shape[0]
    results = kernel.vmap(size, {**arrays, **mapped}, mapped.keys())
    each = [
        jax.ShapeDtypeStruct(mapped[n].shape[1:] if n in mapped else x.shape, x.dtype)
        for n, x in arrays.items()
    ]
    outputs = _graph_for(kernel, names, each).outputs
    # This undoes a merge of the mapped axis with the batch.
    shaped = [
        results[port.name].reshape(size, *shape)
        for port, shape in zip(
            outputs, _output_shapes(kernel, names, each), strict=True
        )
    ]
    return shaped, [0] * len(shaped)


def _lower(
    platform: str, context: Any, *operands: Any, kernel: Kernel, names: Sequence[str]
) -> Any:
    graph = _graph_for(kernel, names, context.avals_in)
    return lowering.lower(platform, context, operands, graph, kernel.options)


def _lower_divided(
    context: Any, *operands: Any, kernel: Kernel, names: Sequence[str]
) -> Any:
    call: Any = functools.partial(_call.bind, kernel=kernel, names=names)
    division = _division(kernel, _graph_for(kernel, names, context.avals_in))
    devices = context.module_context.axis_context
    # An export has no devices, and nor has the inside of `shard_map`.
    if (
        division
        and getattr(devices, "device_assignment", None)
        and devices.abstract_mesh is not None
        and jax.config.jax_use_shardy_partitioner
    ):
        call = division.on_automatic_mesh(call)
    return mlir.lower_fun(call)(context, *operands)


def _refuse_derivative(*_: Any, kernel: Kernel, names: Sequence[str]) -> None:
    raise sednn.UnsupportedError(
        f"{kernel} has only first derivatives, in reverse mode"
    )


for _primitive in (_call, _divided_call):
    _primitive.multiple_results = True
    _primitive.def_impl(functools.partial(_evaluate, _primitive))
    _primitive.def_abstract_eval(_infer)
    batching.primitive_batchers[_primitive] = _batch
    ad.primitive_jvps[_primitive] = _refuse_derivative
mlir.register_lowering(_divided_call, _lower_divided)
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_call, functools.partial(_lower, _platform), _platform)

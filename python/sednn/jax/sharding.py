"""Gives each device its own shard of an op's work, outside `shard_map`.

An op names the axes along which its work divides, such as "batch" and "heads". Arrays
are split alike along the axes with one name, and gathered along all others. A result
that lacks a name is summed over the devices that split it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import (
    ArrayMapping,
    CompoundFactor,
    SdyShardingRule,
    custom_partitioning,
)
from jax.sharding import NamedSharding, PartitionSpec

# The name of each axis of an array, or None.
Axes = tuple[str | None, ...]
# Takes and gives lists of arrays.
Function = Callable[..., Sequence[Any]]


class Division:
    """How the operands and results of one call divide."""

    def __init__(
        self,
        operands: Sequence[tuple[Axes, Sequence[int]]],
        results: Sequence[tuple[Axes, Sequence[int]]],
    ) -> None:
        self._operands, self._results = operands, results
        # Axes of one name may differ in size, as those of grouped heads do.
        self._sizes: dict[str, int] = {}
        for axes, shape in operands:
            for name, size in zip(axes, shape, strict=True):
                if name is not None:
                    self._sizes[name] = math.gcd(self._sizes.get(name, 0), size)

    def on_explicit_mesh(self, function: Function, *operands: Any) -> Sequence[Any]:
        """Runs it on arrays whose types give their shardings."""
        shardings = [jax.typeof(x).sharding for x in operands]
        mesh = next(s.mesh for s in shardings if any(s.spec))
        on_shard, in_specs, out_specs = self._divide(function, mesh, shardings)
        placed = (
            jax.sharding.reshard(x, NamedSharding(mesh, spec))
            for x, spec in zip(operands, in_specs, strict=True)
        )
        results: Sequence[Any] = jax.shard_map(
            on_shard,
            mesh=mesh,
            in_specs=in_specs,
            out_specs=out_specs,
            axis_names=set(mesh.explicit_axes),
        )(*placed)
        return results

    def on_automatic_mesh(self, function: Function) -> Function:
        """Leaves the shardings to XLA's partitioner."""

        def partition(mesh: Any, operands: Any, _: Any) -> tuple[Any, ...]:
            shardings = [x.sharding for x in operands]
            on_shard, in_specs, out_specs = self._divide(function, mesh, shardings)
            return (
                mesh,
                on_shard,
                tuple(NamedSharding(mesh, spec) for spec in out_specs),
                tuple(NamedSharding(mesh, spec) for spec in in_specs),
            )

        divided: Any = custom_partitioning(lambda *xs: tuple(function(*xs)))
        divided.def_partition(partition, sharding_rule=self._rule())
        return lambda *operands: divided(*operands)

    def _divide(
        self, function: Function, mesh: Any, shardings: Sequence[Any]
    ) -> tuple[Function, tuple[Any, ...], tuple[Any, ...]]:
        """The work of one shard, and the specs of its operands and results."""
        # The first operand that splits an axis evenly decides.
        split: dict[str | None, tuple[Any, ...]] = {}
        for (axes, _), sharding in zip(self._operands, shardings, strict=True):
            for name, entry in zip(axes, sharding.spec, strict=False):
                if name is None or name in split or entry is None:
                    continue
                over = entry if isinstance(entry, tuple) else (entry,)
                shards = math.prod(mesh.shape[axis] for axis in over)
                is_free = not any(set(over) & set(used) for used in split.values())
                if is_free and self._sizes[name] % shards == 0:
                    split[name] = over

        def on_shard(*operands: Any) -> Sequence[Any]:
            results = []
            for (axes, _), x in zip(self._results, function(*operands), strict=True):
                over = tuple(a for n in split if n not in axes for a in split[n])
                results.append(jax.lax.psum(x, over) if over else x)
            return tuple(results)

        in_specs, out_specs = (
            tuple(PartitionSpec(*map(split.get, axes)) for axes, _ in arrays)
            for arrays in (self._operands, self._results)
        )
        return on_shard, in_specs, out_specs

    def _rule(self) -> SdyShardingRule:
        """Tells the partitioner which shardings to pass on to neighbouring ops."""
        whole: list[str] = []
        sizes = dict(self._sizes)  # Of the factors that no axis has alone.

        def factor(name: str | None, size: int) -> Any:
            if name is not None and size == self._sizes[name]:
                sizes.pop(name, None)
                return name
            if name is None:
                whole.append(f"whole{len(whole)}")
                return whole[-1]
            group = f"{name}_by_{size // self._sizes[name]}"
            sizes[group] = size // self._sizes[name]
            return CompoundFactor(name, group)

        operands, results = (
            tuple(ArrayMapping(*map(factor, *array)) for array in arrays)
            for arrays in (self._operands, self._results)
        )
        return SdyShardingRule(
            operands, results, need_replication_factors=tuple(whole), **sizes
        )

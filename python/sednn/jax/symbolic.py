"""The symbolic dims of `jax.export`, as named sizes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

import sednn

Shape = tuple[Any, ...]

_LONGEST = 2**31 - 1
# Sizes that are unlike each other and any bound, to see which dims follow them.
_PROBE, _PROBE_STEP = 1009, 2


def symbols_in(shapes: Iterable[Shape]) -> list[Any]:
    """Each distinct symbolic dim is a size of its own."""
    dims = (n for shape in shapes for n in shape)
    return list(dict.fromkeys(filter(jax.export.is_symbolic_dim, dims)))


def surely(compare: Callable[[], bool]) -> bool:
    """Whether the comparison holds for all values of its symbols."""
    try:
        return compare()
    except jax.errors.InconclusiveDimensionOperation:
        return False


def upper_bound(symbol: Any) -> int:
    if not surely(lambda: symbol <= _LONGEST):
        raise sednn.UnsupportedError(
            f"the size {symbol} needs an upper bound: give symbolic_shape one, "
            f'as in constraints=["{symbol} <= 4096"]'
        )
    low, high = 0, _LONGEST
    while low < high:
        middle = (low + high) // 2
        if surely(lambda: symbol <= middle):  # noqa: B023 (It is called at once.)
            high = middle
        else:
            low = middle + 1
    return high


def declare(b: sednn.Builder, shapes: Iterable[Shape]) -> dict[Any, int]:
    """A named size for each symbolic dim, which is tuned at its bound."""
    return {
        symbol: b.size(f"n{i}", 0, upper_bound(symbol))
        for i, symbol in enumerate(symbols_in(shapes))
    }


def output_shapes(
    graph_for: Callable[[Sequence[Shape]], sednn.Graph], shapes: Sequence[Shape]
) -> list[Shape]:
    """For inputs of these shapes. Each dim must be fixed, or be one of theirs."""
    outputs = graph_for(shapes).outputs
    probes = {x: _PROBE + _PROBE_STEP * i for i, x in enumerate(symbols_in(shapes))}
    if not probes:
        return [tuple(port.dims) for port in outputs]
    probed = graph_for([tuple(probes.get(n, n) for n in shape) for shape in shapes])
    symbols = {(upper_bound(x), probe): x for x, probe in probes.items()}

    def dim(name: str, at_bounds: int, at_probes: int) -> Any:
        if (at_bounds, at_probes) in symbols:
            return symbols[at_bounds, at_probes]
        if at_bounds != at_probes:
            raise sednn.UnsupportedError(
                f'a symbolic size of the result "{name}" must be that of an operand; '
                f"those have the shapes {list(shapes)}"
            )
        return at_bounds

    return [
        tuple(dim(a.name, *pair) for pair in zip(a.dims, b.dims, strict=True))
        for a, b in zip(outputs, probed.outputs, strict=True)
    ]

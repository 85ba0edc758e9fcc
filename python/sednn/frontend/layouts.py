"""Arithmetic on dims and strides. An order lists axes from the outermost in memory."""

from collections.abc import Callable, Sequence

from sednn.frontend.description import Dims

# Gives the strides that a tensor of some dims has unless the script sets others.
Layout = Callable[[Dims], Dims]


def dense(dims: Dims, order: Sequence[int]) -> Dims:
    strides, stride = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= dims[axis]
    return tuple(strides)


def row_major(dims: Dims) -> Dims:
    return dense(dims, range(len(dims)))


def column_major(dims: Dims) -> Dims:
    *batch, rows, columns = range(len(dims))
    return dense(dims, [*batch, columns, rows])


def channels_last(dims: Dims) -> Dims:
    axes = list(range(len(dims)))
    return dense(dims, axes[:1] + axes[2:] + axes[1:2])


def order_of(dims: Dims, strides: Dims) -> list[int]:
    """Of equal strides, that of an axis of size 1 is the inner. Repeats are outermost."""
    return sorted(
        range(len(dims)), key=lambda a: (strides[a] != 0, -strides[a], dims[a] == 1)
    )


def like(model: Dims, strides: Dims) -> Layout:
    """The model's strides for its dims, unless they repeat elements; else its order."""

    def layout(dims: Dims) -> Dims:
        if len(dims) != len(model):
            return row_major(dims)
        if dims == model and all(
            s or n == 1 for n, s in zip(dims, strides, strict=True)
        ):
            return strides
        return dense(dims, order_of(model, strides))

    return layout


def permute(items: Dims, order: Sequence[int]) -> Dims:
    return tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def runs(dims: Dims, strides: Dims) -> list[tuple[int, int]]:
    """Sizes and strides, from the inside out, once adjoining axes are merged."""
    merged: list[tuple[int, int]] = []
    for axis in reversed(order_of(dims, strides)):
        if dims[axis] == 1:
            continue
        if merged and strides[axis] == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0] * dims[axis], merged[-1][1])
        else:
            merged.append((dims[axis], strides[axis]))
    return merged


def span(dims: Dims, strides: Dims) -> int:
    """The elements from the first to the last."""
    if 0 in dims:
        return 0
    return 1 + sum((n - 1) * s for n, s in zip(dims, strides, strict=True))


def unpack_pairs(dims: Dims, strides: Dims) -> tuple[Dims, Dims]:
    """From bytes to their halves, which lie along the innermost axis."""
    inner = min(
        reversed(range(len(dims))), key=lambda a: (strides[a] != 1, dims[a] == 1)
    )
    return (
        tuple(2 * n if a == inner else n for a, n in enumerate(dims)),
        tuple(1 if a == inner else 2 * s for a, s in enumerate(strides)),
    )

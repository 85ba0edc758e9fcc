"""The strides that cudnn-frontend gives a tensor, and how it reads them."""

from collections.abc import Callable

from sednn.strides import Dims, channels_last_order, dense_strides, order_of

# Gives the strides that a tensor of some dims has unless the script sets others.
Layout = Callable[[Dims], Dims]


def row_major(dims: Dims) -> Dims:
    return dense_strides(dims, range(len(dims)))


def column_major(dims: Dims) -> Dims:
    *batch, rows, columns = range(len(dims))
    return dense_strides(dims, [*batch, columns, rows])


def channels_last(dims: Dims) -> Dims:
    return dense_strides(dims, channels_last_order(len(dims)))


def like(model: Dims, strides: Dims) -> Layout:
    """The model's strides for its dims, unless they repeat elements; else its order."""

    def layout(dims: Dims) -> Dims:
        if len(dims) != len(model):
            return row_major(dims)
        if dims == model and all(
            s or n == 1 for n, s in zip(dims, strides, strict=True)
        ):
            return strides
        return dense_strides(dims, order_of(model, strides))

    return layout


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


def unpack_pairs(dims: Dims, strides: Dims) -> tuple[Dims, Dims]:
    """From bytes to their halves, which lie along the innermost axis."""
    inner = min(
        reversed(range(len(dims))), key=lambda a: (strides[a] != 1, dims[a] == 1)
    )
    return (
        tuple(2 * n if a == inner else n for a, n in enumerate(dims)),
        tuple(1 if a == inner else 2 * s for a, s in enumerate(strides)),
    )

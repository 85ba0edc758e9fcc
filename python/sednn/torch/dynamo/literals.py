"""Writes a tensor's values into a graph, whose `constant` op holds only one number."""

import torch

import sednn
from sednn.builder import Value
from sednn.torch.dynamo.translator import Translator, type_name

# Each costs a node, and a graph's file holds 100,000.
_MOST_ELEMENTS = 16384


def literal(t: Translator, name: str, x: torch.Tensor) -> Value:
    """Exact. Repeats, consecutive integers and a causal mask may have any size."""
    dims, dtype = tuple(x.shape), type_name(x.dtype)
    x = x.detach().cpu()
    for axis in range(x.dim()):
        if _holds(x, first := x.narrow(axis, 0, 1)):
            x = first
    return t.expand(t.view(t.cast(_elements(t, name, x), dtype), x.shape), dims)


def _elements(t: Translator, name: str, x: torch.Tensor) -> Value:
    """In row-major order, with any dims and in any type that holds them."""
    count, dtype = x.numel(), type_name(x.dtype)
    if count == 1:
        return t.full([], x.item(), dtype)
    if x.dtype in (torch.int64, torch.int32):
        start = int(x.flatten()[0])
        if _holds(x.flatten().long(), torch.arange(count, device="cpu") + start):
            return t.iota(dims=[count], type="i64") + start
    if x.dim() > 1 and _holds(x, x.new_ones(x.shape, dtype=torch.bool).tril()):
        rows, columns = (t.iota(dims=x.shape, axis=axis) for axis in (-2, -1))
        return rows >= columns
    if count > _MOST_ELEMENTS:
        raise sednn.UnsupportedError(
            f"export: {name} is not in the state_dict, and its {count} values are more "
            f"than the {_MOST_ELEMENTS} that a graph can hold; make it a persistent buffer"
        )
    parts = (t.full([1], number, dtype) for number in x.flatten().tolist())
    return t.concatenate(*parts, axis=0)


def _holds(x: torch.Tensor, values: torch.Tensor) -> bool:
    """Whether x has the very bits of `values`, once they broadcast and take its type."""
    both = (y.flatten().contiguous() for y in (x, values.to(x.dtype).expand(x.shape)))
    return bool(torch.equal(*(y.clone().view(torch.uint8) for y in both)))

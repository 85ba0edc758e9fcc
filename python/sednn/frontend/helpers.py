"""Helpers for functions that make graphs."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from sednn._native import Tensor, data_type, heur_mode
from sednn.frontend.recorder import DataTypeLike
from sednn.frontend.stages import pygraph

P = ParamSpec("P")
R = TypeVar("R")


@contextlib.contextmanager
def graph(
    handle: int | None,
    name: str = "cudnn_graph",
    io_data_type: DataTypeLike = data_type.HALF,
    intermediate_data_type: DataTypeLike = data_type.FLOAT,
    compute_data_type: DataTypeLike = data_type.FLOAT,
) -> Iterator[tuple[pygraph, list[Tensor]]]:
    """Gives a new `pygraph`, and an empty list to collect its tensors in."""
    types = (io_data_type, intermediate_data_type, compute_data_type)
    yield pygraph(name, *types, handle=handle), []


def jit(
    heur_modes: heur_mode | Sequence[heur_mode] = heur_mode.A, **kwargs: Any
) -> Callable[
    [Callable[P, tuple[pygraph, Sequence[Tensor]]]],
    Callable[P, tuple[pygraph, list[int]]],
]:
    """Builds the graph that a function returns, and turns its tensors into uids."""
    if kwargs:
        raise TypeError(f"jit has no option {', '.join(kwargs)}")
    modes = [heur_modes] if isinstance(heur_modes, heur_mode) else heur_modes

    def decorate(
        make: Callable[P, tuple[pygraph, Sequence[Tensor]]],
    ) -> Callable[P, tuple[pygraph, list[int]]]:
        @functools.wraps(make)
        def built(*args: P.args, **keywords: P.kwargs) -> tuple[pygraph, list[int]]:
            made, tensors = make(*args, **keywords)
            if not made._staged.has_current_plan():  # Else a cache gave it before.
                made.build(modes)
            return made, [tensor.get_uid() for tensor in tensors]

        return built

    return decorate


def graph_cache(
    key_fn: Callable[..., Hashable], maxsize: int = 256
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Remembers a function's results by `key_fn` of its arguments, for the keys used last."""

    def decorate(make: Callable[P, R]) -> Callable[P, R]:
        results: dict[Hashable, R] = {}

        @functools.wraps(make)
        def cached(*args: P.args, **keywords: P.kwargs) -> R:
            key = key_fn(*args, **keywords)
            result = results.pop(key) if key in results else make(*args, **keywords)
            results[key] = result
            if len(results) > maxsize:
                del results[next(iter(results))]
            return result

        return cached

    return decorate

"""Constant folding for `freeze`: binds the weights, and again when they change."""

import functools
import gc
import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.optimizer import register_optimizer_step_post_hook

import sednn
from sednn.torch import eager

_version_of = operator.attrgetter("_version")


@functools.cache
def _watch_optimizers() -> None:
    """Fused optimizers write to parameters without raising their versions."""

    def stepped(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            torch.autograd.graph.increment_version(group["params"])

    register_optimizer_step_post_hook(stepped)


def _batch_counters(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """`num_batches_tracked` of the batch norms whose statistics are among the weights.

    Eager training writes the statistics without raising their versions, but it raises
    the counter's. Dynamo passes only tensors, so the modules must be looked for.
    """
    known = set(map(id, weights))
    norms = (x for x in gc.get_objects() if issubclass(type(x), _BatchNorm))
    own = (x for x in norms if id(getattr(x, "running_mean", None)) in known)
    return [x.num_batches_tracked for x in own if x.num_batches_tracked is not None]


class _Binding(NamedTuple):
    addresses: list[int]
    counters: list[torch.Tensor]
    versions: list[int]  # Of the weights, and then of the counters.
    executable: sednn.Executable


class Bindings:
    """An executable, bound for each of the modules that share it."""

    def __init__(
        self,
        executable: sednn.Executable,
        weights: Mapping[str, Any],
        device: torch.device,
    ) -> None:
        """`weights` gives the position of each among the arguments."""
        _watch_optimizers()
        self._executable = executable
        self._names, self._positions = list(weights), list(weights.values())
        self._device = device
        # By the identity of the first weight, for as long as that lives.
        self._known: dict[int, _Binding] = {}

    def bound(self, arguments: Sequence[Any]) -> sednn.Executable:
        # Every call comes here with hundreds of weights, so the loops are `map`'s, in C.
        weights = list(map(arguments.__getitem__, self._positions))
        addresses, owner = list(map(torch.Tensor.data_ptr, weights)), id(weights[0])
        known = self._known.get(owner)
        in_place = known if known and known.addresses == addresses else None
        counters = in_place.counters if in_place else _batch_counters(weights)
        versions = list(map(_version_of, weights + counters))
        if in_place and in_place.versions == versions:
            return in_place.executable
        eager.refuse_capture(self._device)
        if self._device.type == "cuda":  # Binding reads them on a stream of its own.
            torch.cuda.synchronize(self._device)
        named = {name: w.detach() for name, w in zip(self._names, weights, strict=True)}
        bound = self._executable.bind(named, eager.idle_allocator(self._device))
        if known is None:
            eager.when_dropped(weights[0], _forget, weakref.ref(self), owner)
        self._known[owner] = _Binding(addresses, counters, versions, bound)
        return bound


def _forget(reference: weakref.ref[Bindings], owner: int) -> None:
    if bindings := reference():
        bindings._known.pop(owner, None)

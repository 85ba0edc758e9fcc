"""Connects the ranks of a batch norm's group, for the all-reduce of their sums."""

from __future__ import annotations

import contextlib
import dataclasses
import pathlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.distributed as dist

import sednn
from sednn import _native
from sednn.torch import eager
from sednn.torch.batch_norm.mailboxes import GpuMailboxes, HostMailboxes

Exchange = Literal["auto", "ipc", "distributed"]

TIMEOUT_SECONDS = 600.0  # As for PyTorch's collectives on NCCL.


@dataclasses.dataclass(frozen=True, eq=False)
class Link:
    """One rank's connection to its group. Calls on it must not overlap on the device."""

    # `peers` reduces inside the norm's kernel, and `exchange` between two kernels.
    peers: _native.PeerGroup | None = None
    exchange: _native.Exchange | None = None
    pairs: Sequence[_native.PeerGroup] = ()  # What the exchange uses, if any.
    memory: object = None  # The mailboxes that it owns.

    def check(self) -> None:
        """Raises if a finished call timed out waiting for a peer."""
        for group in [self.peers] if self.peers else self.pairs:
            group.check()


class Group:
    """The `size` consecutive ranks of the world that this rank belongs to."""

    _made: dict[int, Group] = {}  # noqa: RUF012

    @classmethod
    def of(cls, size: int) -> Group:
        """All ranks of the world must make the first call for a size together."""
        if not dist.is_initialized() or dist.get_world_size() % size != 0:
            found = dist.get_world_size() if dist.is_initialized() else "none"
            raise sednn.InvalidArgumentError(
                f"bn_group={size} needs a torch.distributed world whose size it "
                f"divides, got {found}"
            )
        if size not in cls._made or cls._made[size]._world() is not dist.group.WORLD:
            cls._made[size] = cls(size)
        return cls._made[size]

    def __init__(self, size: int) -> None:
        world = dist.group.WORLD
        ranks = world if size == world.size() else dist.new_subgroups(size)[0]
        self._size = size
        # Weak references, so that `destroy_process_group` can free the groups.
        self._world = weakref.ref(world)
        self._ranks = weakref.ref(ranks)
        self._links: weakref.WeakKeyDictionary[object, dict[Any, Link]]
        self._links = weakref.WeakKeyDictionary()

    def link(
        self, device: torch.device, exchange: Exchange, owner: object = None
    ) -> Link:
        """Layers without an `owner` share one. A first call is collective."""
        links = self._links.setdefault(self if owner is None else owner, {})
        if (device, exchange) not in links:
            eager.refuse_capture(device)
            with torch.cuda.device(device.index if device.type == "cuda" else -1):
                links[device, exchange] = self._connect(device, exchange)
        return links[device, exchange]

    def check(self) -> None:
        """Waits for this rank's devices, and raises if one timed out on a peer."""
        for links in self._links.values():
            for (device, _), link in links.items():
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                link.check()

    def _connect(self, device: torch.device, exchange: Exchange) -> Link:
        if exchange != "distributed":
            try:
                return self._share_memory(device)
            except sednn.UnsupportedError:
                if exchange == "ipc":
                    raise
        ranks = self._ranks
        return Link(
            exchange=_native.Exchange(
                self._size, lambda sums: dist.all_reduce(sums, group=ranks())
            )
        )

    def _share_memory(self, device: torch.device) -> Link:
        """Raises `UnsupportedError` on every rank, or on none."""
        if self._size > _native.MOST_PEERS:
            raise sednn.UnsupportedError(
                f"IPC joins up to {_native.MOST_PEERS} ranks, got {self._size}"
            )
        if len(set(self._on_all(machine))) > 1:
            raise sednn.UnsupportedError("IPC needs all ranks on one machine")
        rank = dist.get_rank(self._ranks())
        kind = GpuMailboxes if device.type == "cuda" else HostMailboxes
        with contextlib.closing(kind(device, self._size)) as mailboxes:
            names = self._on_all(mailboxes.create)
            addresses: list[int] = []
            self._on_all(lambda: addresses.extend(mailboxes.open(names, rank)))
        opened = sednn.open_device(device)
        peers = _native.PeerGroup(opened, rank, addresses, TIMEOUT_SECONDS)
        return Link(peers, memory=mailboxes)

    def _on_all(self, step: Callable[[], Any]) -> list[Any]:
        """Gathers each rank's result of `step`. If it fails on any, all raise."""
        outcome: tuple[Any, str | None]
        try:
            outcome = step(), None
        except (OSError, sednn.Error) as error:
            outcome = None, f"IPC failed on rank {dist.get_rank()}: {error}"
        outcomes: list[Any] = [None] * self._size
        dist.all_gather_object(outcomes, outcome, self._ranks())
        for _, fault in outcomes:
            if fault is not None:
                raise sednn.UnsupportedError(fault)
        return [result for result, _ in outcomes]


def machine() -> str:
    """Equal for the processes of one running kernel, whatever their host names."""
    return pathlib.Path("/proc/sys/kernel/random/boot_id").read_text()

"""How the ranks of a batch norm's group add up their sums."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import mmap
import os
import pathlib
import tempfile
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.distributed as dist

import sednn
from sednn import _native
from sednn.torch import eager

Exchange = Literal["auto", "ipc", "distributed"]

TIMEOUT_SECONDS = 600.0  # As for PyTorch's collectives on NCCL.


@dataclasses.dataclass(frozen=True, eq=False)
class Link:
    """One rank's way to the others. Calls on it must not overlap on the device."""

    # Inside the norm's kernel, or else between two kernels.
    peers: _native.PeerGroup | None = None
    exchange: _native.Exchange | None = None
    pairs: Sequence[_native.PeerGroup] = ()  # What the exchange uses, if any.
    memory: object = None  # The mailboxes that it owns.

    def check(self) -> None:
        """Raises if work that has ended gave up on a peer."""
        for group in [self.peers] if self.peers else self.pairs:
            group.check()


class Group:
    """This rank's part of the world, which is cut into runs of `size` ranks."""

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
        # `destroy_process_group` must be able to end these.
        self._world = weakref.ref(world)
        self._ranks = weakref.ref(ranks)
        self._links: weakref.WeakKeyDictionary[object, dict[Any, Link]]
        self._links = weakref.WeakKeyDictionary()

    def link(
        self, device: torch.device, exchange: Exchange, owner: object = None
    ) -> Link:
        """Shared by all without an `owner`. The group's ranks connect it together."""
        links = self._links.setdefault(self if owner is None else owner, {})
        if (device, exchange) not in links:
            eager.refuse_capture(device)
            with torch.cuda.device(device.index if device.type == "cuda" else -1):
                links[device, exchange] = self._connect(device, exchange)
        return links[device, exchange]

    def check(self) -> None:
        """Waits for this rank's devices, and raises if one gave up on a peer."""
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
        kind = _GpuMailboxes if device.type == "cuda" else _HostMailboxes
        with contextlib.closing(kind(device, self._size)) as mailboxes:
            names = self._on_all(mailboxes.create)
            addresses: list[int] = []
            self._on_all(lambda: addresses.extend(mailboxes.open(names, rank)))
        opened = sednn.open_device(device)
        peers = _native.PeerGroup(opened, rank, addresses, TIMEOUT_SECONDS)
        return Link(peers, memory=mailboxes)

    def _on_all(self, step: Callable[[], Any]) -> list[Any]:
        """Each rank's result of a step that may fail on some."""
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


@functools.cache
def remote_data(device: torch.device) -> _native.RemoteData:
    """A process may map a handle only once, so each device has one of these."""
    return _native.RemoteData(sednn.open_device(device))


class _GpuMailboxes:
    def __init__(self, device: torch.device, ranks: int) -> None:
        self._device = device
        self._ranks = ranks

    def create(self) -> bytes:
        self._own = _native.Mailbox(sednn.open_device(self._device), self._ranks)
        return self._own.handle

    def open(self, handles: Sequence[bytes], rank: int) -> list[int]:
        return [
            self._own.address if i == rank else self._map(handle)
            for i, handle in enumerate(handles)
        ]

    def close(self) -> None:
        """A handle has no name to remove."""

    def _map(self, handle: bytes) -> int:
        remote = remote_data(self._device)
        address = remote.open(handle, 0)
        eager.when_dropped(self, remote.close, handle)
        return address


class _HostMailboxes:
    def __init__(self, device: torch.device, ranks: int) -> None:
        self._bytes = _native.PeerGroup.mailbox_bytes(ranks)
        self._files = contextlib.ExitStack()
        self._mapped: list[torch.Tensor] = []

    def create(self) -> str:
        file = self._files.enter_context(
            tempfile.NamedTemporaryFile(prefix="sednn-", dir="/dev/shm")  # noqa: SIM115
        )
        os.posix_fallocate(file.fileno(), 0, self._bytes)
        return file.name

    def open(self, paths: Sequence[str], rank: int) -> list[int]:
        for path in paths:
            with open(path, "r+b") as file:
                memory = mmap.mmap(file.fileno(), self._bytes)
            self._mapped.append(torch.frombuffer(memory, dtype=torch.uint8))
        return [mailbox.data_ptr() for mailbox in self._mapped]

    def close(self) -> None:
        """Removes the file's name. Its memory lasts while any rank maps it."""
        self._files.close()

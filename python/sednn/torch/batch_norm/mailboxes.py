"""Shared memory through which the ranks of one machine exchange their sums.

Each rank calls `create`, sends the result to the others, and calls `open` with all.
"""

import contextlib
import functools
import mmap
import os
import tempfile
from collections.abc import Sequence

import torch

import sednn
from sednn import _native
from sednn.torch import eager


@functools.cache
def remote_data(device: torch.device) -> _native.RemoteData:
    """A process may map a handle only once, so each device has one of these."""
    return _native.RemoteData(sednn.open_device(device))


class GpuMailboxes:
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
        """Nothing to do: unlike a file, an IPC handle needs no unlinking."""

    def _map(self, handle: bytes) -> int:
        remote = remote_data(self._device)
        address = remote.open(handle, 0)
        eager.when_dropped(self, remote.close, handle)
        return address


class HostMailboxes:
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

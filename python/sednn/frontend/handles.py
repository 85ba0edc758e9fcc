"""Handles, their streams and devices, and the library's version."""

import collections
import dataclasses
import itertools
import operator

from sednn import _native
from sednn._native import Device
from sednn.device import DeviceLike, open_device, prefer_pip_libraries
from sednn.frontend.errors import UsageError

# A handle is a plain int, as scripts expect, so its state has to lie here.
_numbers = itertools.count(1)
_devices: dict[int, Device] = {}
# By device and then by handle. None stands for a graph that was given no handle.
_streams: dict[str, dict[int | None, int]] = collections.defaultdict(lambda: {None: 0})


def current_device() -> Device:
    """The GPU of this thread's CUDA context, else the first, else the host."""
    prefer_pip_libraries()
    return open_device(_native.current_device_name())


def device_of(handle: int) -> Device:
    if handle not in _devices:
        raise UsageError(f"{handle!r} is no handle of create_handle, or was destroyed")
    return _devices[handle]


def streams_on(device: Device) -> dict[int | None, int]:
    """A live view of the stream of each handle on `device`."""
    return _streams[device.name]


def create_handle(device: DeviceLike = None) -> int:
    """A handle on the current GPU, or without one on the host, or on `device`."""
    opened = current_device() if device is None else open_device(device)
    handle = next(_numbers)
    _devices[handle] = opened
    streams_on(opened)[handle] = 0
    return handle


def destroy_handle(handle: int) -> None:
    del streams_on(device_of(handle))[handle], _devices[handle]


def set_stream(handle: int, stream: int) -> None:
    """`stream` is a `cudaStream_t`. The host has only the stream 0."""
    device = device_of(handle)
    if stream != 0 and not device.is_gpu:
        raise UsageError("the handle is on the host, which has no CUDA streams")
    streams_on(device)[handle] = operator.index(stream)


def get_stream(handle: int) -> int:
    return streams_on(device_of(handle))[handle]


def backend_version() -> int:
    """As 91900: of the loaded cuDNN, or without a GPU, of its headers."""
    prefer_pip_libraries()
    return _native.backend_version()


def backend_version_string() -> str:
    """As "9.19.0"."""
    return _native.version_string(backend_version())


def get_last_error_string() -> str:
    """Always empty: an exception carries cuDNN's message with it."""
    return ""


def create_kernel_cache() -> _native.KernelCache:
    return _native.KernelCache()


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    """A GPU that need not be present. Build for it, and `serialize` the graph."""

    device: Device
    description: str

    def serialize(self) -> str:
        return self.description


def create_device_properties(source: int | str, /) -> DeviceProperties:
    """Of the GPU with that ordinal, from `serialize`, or by a name such as "h200"."""
    if isinstance(source, str) and source.lstrip().startswith("{"):
        return DeviceProperties(_native.open_description(source), source)
    name = source if isinstance(source, str) else f"cuda:{source}"
    description = open_device(name).to_json()
    return DeviceProperties(_native.open_description(description), description)

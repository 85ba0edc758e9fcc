"""What DLPack leaves to each framework: making arrays, and the current stream."""

import functools
import importlib
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from sednn._native import Device, Port
from sednn.dtypes import FRAMEWORK_NAMES
from sednn.errors import InvalidArgumentError

# By `id`: immutable arrays that were made for outputs, and that no caller has seen.
_fresh: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Framework:
    """NumPy's behaviour, which the other frameworks override."""

    name = "numpy"
    # Its arrays never change, and it has no stream that others could join.
    immutable = False
    #: Memory that is freed during a capture stays that CUDA graph's.
    has_graph_pools = False

    def __init__(self) -> None:
        self.module: Any = importlib.import_module(self.name)

    def stream(self, ordinal: int) -> int:
        return 0

    def bytes(self, device: Device, count: int) -> Any:
        """Memory that work on the current stream may use, even after it is dropped."""
        return self.module.empty(count, self.module.uint8)

    def empty(self, device: Device, port: Port) -> Any:
        """An array for `port`. A type of fewer than 8 bits gets a row of bytes."""
        if port.dtype not in FRAMEWORK_NAMES:
            return self.bytes(device, port.nbytes)
        dtype = getattr(self.module, FRAMEWORK_NAMES[port.dtype], None)
        if dtype is None:
            raise InvalidArgumentError(
                f'output "{port.name}" is {port.dtype}, which {self.name} lacks'
            )
        return self._strided(device, port, dtype)

    def _strided(self, device: Device, port: Port, dtype: Any) -> Any:
        strides = [s * self.module.dtype(dtype).itemsize for s in port.strides]
        memory = self._memory(self.bytes(device, port.nbytes))
        return self.module.ndarray(port.dims, dtype, memory, strides=strides)

    def _memory(self, array: Any) -> Any:
        return array


class _CuPy(Framework):
    name = "cupy"

    def stream(self, ordinal: int) -> int:
        return int(self.module.cuda.get_current_stream(ordinal).ptr)

    def bytes(self, device: Device, count: int) -> Any:
        with self.module.cuda.Device(device.ordinal):
            return super().bytes(device, count)

    def _memory(self, array: Any) -> Any:
        return array.data


class _Torch(Framework):
    name = "torch"
    has_graph_pools = True

    def stream(self, ordinal: int) -> int:
        return int(self.module.cuda.current_stream(ordinal).cuda_stream)

    def bytes(self, device: Device, count: int) -> Any:
        return self.module.empty(count, dtype=self.module.uint8, device=device.name)

    def _strided(self, device: Device, port: Port, dtype: Any) -> Any:
        return self.module.empty_strided(
            port.dims, port.strides, dtype=dtype, device=device.name
        )


class _Jax(Framework):
    name = "jax.numpy"
    immutable = True

    def bytes(self, device: Device, count: int) -> Any:
        return self._fresh(device, [count], self.module.uint8)

    def _strided(self, device: Device, port: Port, dtype: Any) -> Any:
        if not port.is_row_major:
            raise InvalidArgumentError(
                f'output "{port.name}" has strides, but JAX\'s arrays are row-major'
            )
        return self._fresh(device, port.dims, dtype)

    def _fresh(self, device: Device, dims: Sequence[int], dtype: Any) -> Any:
        jax = importlib.import_module("jax")
        local = jax.local_devices(backend="gpu" if device.is_gpu else "cpu")
        # JAX may have been given only some of the GPUs.
        place = next(
            (d for d in local if d.local_hardware_id == device.ordinal), local[0]
        )
        with jax.enable_x64(True):
            zeros = self.module.zeros(dims, dtype, device=place)
            array = zeros.copy().block_until_ready()  # No other array shares it.
        _fresh[id(array)] = array
        return array


_FRAMEWORKS = {
    "numpy": Framework,
    "cupy": _CuPy,
    "torch": _Torch,
    "jax": _Jax,
    "jaxlib": _Jax,
}


@functools.cache
def _framework_of_type(kind: Any) -> Framework | None:
    if hasattr(kind, "__dlpack__"):
        for base in kind.__mro__:
            if make := _FRAMEWORKS.get(base.__module__.partition(".")[0]):
                return make()
    return None


def framework_of(array: object) -> Framework | None:
    kind: Any = type(array)
    return _framework_of_type(kind)


def first_framework(candidates: Iterable[object]) -> Framework | None:
    return next(filter(None, map(framework_of, candidates)), None)


def is_immutable(array: object) -> bool:
    framework = framework_of(array)
    return framework is not None and framework.immutable


def claim_fresh(array: object) -> bool:
    """True, once, for an immutable array that was made to hold an output."""
    return _fresh.pop(id(array), None) is array


def current_stream(array: Any, ordinal: int) -> int | None:
    """Of the array's framework on that GPU, if it has one. 0 is CUDA's default stream."""
    framework = framework_of(array)
    return (
        None if framework is None or framework.immutable else framework.stream(ordinal)
    )

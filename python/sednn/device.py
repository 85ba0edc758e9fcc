"""Devices, and the vendor libraries that a GPU needs."""

import ctypes
import functools
import os
import pathlib
import sys
import warnings
from typing import Any

from sednn import _native
from sednn._native import Device
from sednn.errors import Error

# A `Device`, a name that `open_device` takes, or a `torch.device`.
DeviceLike = Any

# Under pip's `nvidia` package, each after those that it needs.
_PIP_LIBRARIES = (
    "cu13/lib/libcublasLt.so.13",
    "cu13/lib/libnvrtc-builtins.so.13.*",
    "cu13/lib/libnvrtc.so.13",
    "cudnn/lib/libcudnn.so.9",
)


@functools.cache
def prefer_pip_libraries() -> None:
    """Loads the copies that PyTorch and JAX will load, unless one is there already.

    A process holds one cuDNN, and PyTorch refuses any but its own.
    """
    if os.environ.get("SEDNN_SYSTEM_LIBRARIES", "0") != "0":
        return
    for pattern in _PIP_LIBRARIES:
        found = (p for at in sys.path for p in pathlib.Path(at, "nvidia").glob(pattern))
        path = next(found, None)
        # CUDA 12's cuDNN has the same name, and would bring a second CUDA along.
        if path is None or not (path.parents[2] / "cu13").is_dir():
            continue
        try:
            ctypes.CDLL(path.name, os.RTLD_NOLOAD | os.RTLD_NOW)
        except OSError:
            ctypes.CDLL(str(path))


def open_device(device: DeviceLike = "auto") -> Device:
    """Opens "cpu", "cuda:N", or "auto": the first GPU, else the host.

    "auto" raises if there is an NVIDIA driver that cannot be used, as one too old.

    "a100", "h100", "h200", "b200" or a file from `sednn devices -o` describe a GPU
    that need not be present. What is compiled for it can be explained and saved.
    """
    if isinstance(device, Device):
        return device
    name = str(device)
    if name.lower() != "cpu":
        prefer_pip_libraries()
    return _native.open_device(name)


def devices() -> list[str]:
    """The names of the devices that are present. It warns of an unusable driver."""
    prefer_pip_libraries()
    names = _native.present_devices()
    if names == ["cpu"]:
        try:
            _native.open_device("auto")
        except Error as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=2)
    return names

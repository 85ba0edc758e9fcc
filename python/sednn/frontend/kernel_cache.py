"""Compiled kernels that graphs share when they differ only in their shapes."""

import base64
import json

from sednn._native import Device
from sednn.executable import Executable
from sednn.frontend.errors import UsageError

_VERSION = 1


class KernelCache:
    """A device shares kernels by itself. This carries them to another process, as one
    executable for each graph: loading it prepares all other shapes."""

    def __init__(self) -> None:
        self._saved: dict[str, bytes] = {}
        self._executables: dict[str, Executable] = {}

    def serialize(self) -> str:
        entries = self._saved | {k: e.serialize() for k, e in self._executables.items()}
        texts = {key: base64.b64encode(data).decode() for key, data in entries.items()}
        return json.dumps({"version": _VERSION, "executables": texts})

    def deserialize(self, text: str, /) -> None:
        """Trust `text` as you would a program: it holds GPU code."""
        if self._saved or self._executables:
            raise UsageError("only an empty kernel cache can be deserialized into")
        try:
            data = json.loads(text)
            if data["version"] != _VERSION:
                raise ValueError(f"its version is {data['version']}, not {_VERSION}")
            texts = data["executables"].items()
            self._saved = {k: base64.b64decode(v, validate=True) for k, v in texts}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"this is no kernel cache of sednn: {error!r}") from None

    def _load(self, device: Device) -> None:
        for key, data in list(self._saved.items()):
            self._keep(key, Executable.deserialize(data, device))
            self._saved.pop(key, None)

    def _keep(self, key: str, executable: Executable) -> None:
        self._executables.setdefault(key, executable)


def create_kernel_cache() -> KernelCache:
    return KernelCache()

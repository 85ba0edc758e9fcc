"""Registers the pass that makes unchanged programs run on sednn."""

import contextlib
import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jaxlib.version
from jaxlib import xla_client

import sednn
from sednn import _native
from sednn.jax import lowering
from sednn.options import to_native

_NAME = "sednn"
_LEAST_JAX = "0.11.1"
# The options that cannot change a program.
_INCIDENTAL = ("allocator", "progress", "cache_directory", "cache_size_limit")


@dataclasses.dataclass(frozen=True)
class Settings:
    options: Mapping[str, Any]
    take_all: bool

    @staticmethod
    def of(options: Mapping[str, Any] | None, take_all: bool) -> "Settings":
        # All processes must compile the same program, and timings would differ.
        defaults = {"deterministic": True} if jax.process_count() > 1 else {}
        settings = Settings({**defaults, **(options or {})}, take_all)
        # A misspelt option fails here, and not in every compilation.
        to_native(settings.keywords(), sednn.open_device("cpu"))
        return settings

    def keywords(self) -> sednn.CompileOptions:
        keywords = {k: v for k, v in self.options.items() if k != "device"}
        return cast(sednn.CompileOptions, keywords)

    def run(self, module: bytes) -> _native.PassResult:
        device = sednn.open_device(self.options.get("device") or lowering.first_gpu())
        options = to_native(self.keywords(), device)
        return _native.run_hlo_pass(device, module, options, self.take_all)

    def cache_key(self) -> str:
        options = sorted(
            (name, getattr(value, "label", None) or str(value))
            for name, value in self.options.items()
            if name not in _INCIDENTAL
        )
        # A development build changes without a new version.
        build = os.path.getsize(_native.__file__)
        return f"sednn {sednn.__version__} {build} {self.take_all} {options}"


class _Thread(threading.local):
    """What `explain` needs of the compilation that it starts."""

    explains = False
    module: bytes | None = None


class _Captured(Exception):
    """Ends the compilation that `explain` started."""


_lock = threading.Lock()
_thread = _Thread()
_enabled: Settings | None = None
_registered = False


def enable(options: Mapping[str, Any] | None = None, *, take_all: bool = False) -> None:
    """Makes every later `jit` for CUDA use sednn, where that should be faster.

    It starts JAX's backends, and drops the programs that JAX holds in memory. Without
    JAX's CUDA plugin it changes nothing. `options` are the keywords of `sednn.compile`.
    `take_all` takes whatever can be translated, even where XLA would be faster.
    """
    global _enabled
    settings = Settings.of(options, take_all)
    with _lock:
        if _register():
            _enabled = settings
            jax.clear_caches()


def disable() -> None:
    """Undoes `enable`. What `compile()` has returned goes on using sednn."""
    global _enabled
    with _lock:
        if _enabled is not None:
            _enabled = None
            jax.clear_caches()


def explain(
    function: Callable[..., Any], /, *arguments: Any, plans: bool = False, **named: Any
) -> str:
    """Says what sednn takes of `jit(function)` on these arguments, what not, and why.

    It uses the options of `enable`, or else the defaults. `plans` adds who runs each
    piece.
    """
    jitted = function if hasattr(function, "lower") else jax.jit(function)
    module = module_of(cast(Any, jitted).lower(*arguments, **named))
    return (_enabled or Settings.of(None, False)).run(module).explain(plans)


def module_of(lowered: jax.stages.Lowered) -> bytes:
    """The serialized HloModuleProto that the pass would get."""
    with _lock:
        has_cuda = _register()
    _thread.explains, _thread.module = True, None
    try:
        if has_cuda:
            # Any option of its own keeps JAX from finding the program in memory.
            lowered.compile({"xla_dump_max_hlo_modules": -2})
    except jax.errors.JaxRuntimeError:
        if _thread.module is None:
            raise
    finally:
        module, _thread.module, _thread.explains = _thread.module, None, False
    if module is None:
        raise sednn.UnsupportedError(
            "the pass takes only programs for CUDA, and JAX compiled this one for "
            "another platform"
        )
    return module


def _transform(module: bytes) -> bytes | None:
    if _thread.explains:
        _thread.module = module
        raise _Captured
    if (settings := _enabled) is None:
        return None
    try:
        return settings.run(module).module
    except Exception as error:
        # A filter may make it an error, which would fail the compilation.
        with contextlib.suppress(Warning):
            warnings.warn(f"sednn left a program to XLA: {error}", stacklevel=1)
        return None


def _cache_key() -> str:
    if _thread.explains:
        return "sednn explains"  # Never written, so never found.
    return "" if (settings := _enabled) is None else settings.cache_key()


def _register() -> bool:
    """Adds the hook for good, which is idle until `enable`. False without CUDA."""
    global _registered
    if _registered:
        return True
    try:
        from jax._src import cache_key
        from jax.extend.xla import register_hlo_module_transformation

        earlier_key = cache_key.custom_hook
    except (ImportError, AttributeError) as error:
        raise sednn.UnsupportedError(
            f"sednn.jax.enable needs the compiler hook of JAX {_LEAST_JAX} or later, "
            f"which JAX {jaxlib.version.__version__} lacks"
        ) from error
    jax.devices()  # Loads the plugins.
    if not xla_client.pjrt_plugin_loaded("cuda"):
        return False
    register_hlo_module_transformation(_transform, name=_NAME, platforms="cuda")
    # JAX's persistent cache knows nothing of hooks, and has no public way to be told.
    cache_key.custom_hook = lambda: earlier_key() + _cache_key()
    _registered = True
    return True

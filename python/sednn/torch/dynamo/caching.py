"""Decides which graphs go through AOTAutograd's cache, and completes their key.

PyTorch's key has Dynamo's graph, its inputs, PyTorch's own source and its settings.
"""

import inspect
import pathlib
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch.aot_autograd import aot_module_simplified
from torch._inductor.codecache import sha256_hash
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from sednn.torch import tangents
from sednn.torch.dynamo import floats, pickling
from sednn.torch.dynamo.nodes import example_of

_Edit = Callable[[GraphModule], GraphModule]

# Older versions cannot look for an entry before the backend has edited the graph.
_IS_SUPPORTED = "pre_grad_passes" in inspect.signature(aot_module_simplified).parameters
# The key has the source of these ops. Another's shapes or gradient may have been edited.
_NAMESPACES = ("aten", "prims", "sednn", "_c10d_functional", "c10d_functional")


def is_ahead_of_time() -> bool:
    """Whether `aot_compile` is calling."""
    return _IS_SUPPORTED and bool(config.bypass_autograd_cache_key)


def tag_for(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
) -> str | None:
    """What the key must have besides, or None if the graph is not to be cached."""
    if is_ahead_of_time():
        # It saves whatever it is given, and its executables are tuned here and now.
        return f"sednn {uuid.uuid4()}"
    is_on = (
        autograd_cache.should_use_local_autograd_cache()
        or autograd_cache.should_use_remote_autograd_cache()
    )
    if not (_IS_SUPPORTED and is_on and _is_described_by_key(module, inputs)):
        return None
    build = pickling.build_digest().hex()
    return f"sednn {build} {sorted(options.items())} {_switches()}"


def compile_graph(
    module: GraphModule,
    inputs: Sequence[Any],
    edit: _Edit,
    tag: str | None,
    **steps: Any,
) -> Any:
    """`aot_autograd(**steps)` of the edited graph. With a tag, it may come from the cache."""
    if tag is not None:
        return _load_or_trace(module, inputs, edit, tag, steps)
    with config.patch({"force_autograd_cache": False} if _IS_SUPPORTED else {}):
        return aot_autograd(**steps)(edit(module), inputs)


def _load_or_trace(
    module: GraphModule, inputs: Sequence[Any], edit: _Edit, tag: str, steps: Any
) -> Any:
    cache, settings = autograd_cache.AOTAutogradCache, torch.compiler.config
    folder_of = cache._get_tmp_dir_for_key
    folders: list[pathlib.Path] = []  # Of the key, if PyTorch has made one.

    def watched_folder_of(key: str) -> Any:
        folders[:] = [pathlib.Path(folder_of(key))]
        _drop_damaged_entries(folders[0])
        return folder_of(key)

    # It runs after a miss, so the key is made of the graph as Dynamo gave it.
    def before_trace(module: GraphModule, _: Sequence[Any]) -> GraphModule:
        for folder in folders:
            floats.repeat_restart(folder)
        return edit(module)

    with (
        settings.patch(cache_key_tag=f"{settings.cache_key_tag} {tag}"),
        # An entry holds both passes, and is written while these settings last.
        config.patch(
            force_autograd_cache=True,
            bundled_autograd_cache=True,
            force_non_lazy_backward_lowering=True,
        ),
        mock.patch.object(cache, "_get_tmp_dir_for_key", watched_folder_of),
    ):
        try:
            return aot_autograd(**steps, pre_grad_passes=before_trace)(module, inputs)
        except torch._dynamo.exc.TensorifyScalarRestartAnalysis:
            if is_ahead_of_time():
                # It cannot start Dynamo again. A second trace guards the floats instead.
                return aot_autograd(**steps)(module, inputs)
            for folder in folders:
                floats.note_restart(folder)
            raise
        finally:
            if is_ahead_of_time():
                TensorifyState.clear()
                # No later key is the same, and the entry is large.
                for folder in folders:
                    shutil.rmtree(folder, ignore_errors=True)


def _drop_damaged_entries(folder: pathlib.Path) -> None:
    """PyTorch names an entry's file by the hash of its bytes, but never compares them."""
    for path in folder.glob("[!.]*"):
        if sha256_hash(path.read_bytes()) != path.name:
            path.unlink(missing_ok=True)


def _switches() -> list[Any]:
    """What else steers tracing, or the cut into regions."""
    backends = torch.backends
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    return [
        torch.is_inference_mode_enabled(),
        torch.get_default_device(),
        backends.cudnn.enabled,
        backends.cudnn.conv.fp32_precision,
        backends.mkldnn.enabled,
        backends.cuda.flash_sdp_enabled(),
        backends.cuda.mem_efficient_sdp_enabled(),
        backends.cuda.cudnn_sdp_enabled(),
        backends.cuda.math_sdp_enabled(),
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        *map(torch.cuda.get_device_capability, gpus),
    ]


def _is_described_by_key(module: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether every graph with its key would be traced to the same passes."""
    graphs = [m for m in module.modules() if isinstance(m, GraphModule)]
    tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
    return (
        not (tangents.are_possible() or torch._dynamo.config.compiled_autograd)
        and not any(isinstance(x, list | tuple | dict) for x in inputs)
        and all(_is_known(m, node) for m in graphs for node in m.graph.nodes)
        and all(x.layout == torch.strided for x in tensors)
        # A write to one input is traced differently if another shares its memory.
        and len({StorageWeakRef(x.untyped_storage()) for x in tensors}) == len(tensors)
    )


def _is_known(module: GraphModule, node: Node) -> bool:
    try:  # PyTorch does not ask this of the graphs inside a checkpoint or a `cond`.
        autograd_cache.check_node_safe(node)
    except (autograd_cache.BypassAOTAutogradCache, AttributeError):
        return False
    if node.op in ("get_attr", "call_module"):  # The key lacks a constant's values.
        return isinstance(getattr(module, node.target, None), GraphModule)
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(node.target).partition(".")[0] in _NAMESPACES and _is_plain(node)
    return _is_plain(node)


def _is_plain(node: Node) -> bool:
    """The key lacks the source of a tensor subclass."""
    results = tree_leaves(example_of(node))
    return all(
        isinstance(x, FakeTensor) for x in results if isinstance(x, torch.Tensor)
    )

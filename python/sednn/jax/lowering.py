"""Compiles a graph while JAX lowers, and writes the call of XLA's FFI that runs it."""

import base64
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import sednn
from sednn import _native
from sednn.strides import is_packed, order_of

TARGET = "sednn"
_SPARE = 4 << 20  # Bytes.

# The keywords of `sednn.compile`, in a form that JAX can hash.
Options = tuple[tuple[str, Any], ...]

_PRECISIONS_WITH_TF32 = {
    "none",
    "default",
    "high",
    "bfloat16",
    "bfloat16_3x",
    "tensorfloat32",
    "tf32_tf32_f32",
}

for _platform, _handlers in _native.xla_targets().items():
    jax.ffi.register_ffi_target(TARGET, _handlers, _platform)


def freeze(options: Mapping[str, Any] | None, precision: Any = None) -> Options:
    """Adds `allow_tf32`, from `precision` or else from JAX's default precision."""
    if precision is None:
        precision = jax.config.jax_default_matmul_precision
    of_operands = precision if isinstance(precision, tuple | list) else [precision]
    tf32 = all(str(p).lower() in _PRECISIONS_WITH_TF32 for p in of_operands)
    return tuple(
        (name, tuple(value) if isinstance(value, list) else value)
        for name, value in sorted({"allow_tf32": tf32, **(options or {})}.items())
    )


def layout_of(port: sednn.Port) -> list[int] | None:
    """Its axes from minor to major, or None if its elements have gaps or overlap."""
    if port.is_row_major or 0 in port.dims:
        return list(reversed(range(len(port.dims))))
    if not is_packed(port.dims, port.strides):
        return None
    return order_of(port.dims, port.strides)[::-1]


def lower(
    platform: str,
    context: Any,
    operands: Sequence[Any],
    graph: sednn.Graph,
    options: Options,
) -> Any:
    """The values of the graph's outputs. `operands` are in the order of its inputs."""
    keywords = dict(options)
    gpu = keywords.pop("device", None)
    assigned = getattr(context.module_context.axis_context, "device_assignment", None)
    device = "cpu" if platform == "cpu" else gpu or first_gpu(assigned or ())
    executable, workspace_size = _compile(
        platform, graph.to_bytes(), device, tuple(keywords.items())
    )
    inputs = [port.name for port in graph.inputs]
    rule = jax.ffi.ffi_lowering(
        TARGET,
        operand_layouts=[layout_of(port) for port in graph.inputs],
        result_layouts=[*(layout_of(port) for port in graph.outputs), None],
        operand_output_aliases={
            inputs.index(port.aliases): i
            for i, port in enumerate(graph.outputs)
            if port.aliases
        },
    )
    workspace = jax.core.ShapedArray([workspace_size], np.uint8)
    context = context.replace(avals_out=[*context.avals_out, workspace])
    return rule(context, *operands, executable=executable)[:-1]


def first_gpu(assigned: Sequence[Any] = ()) -> str:
    """One of this process's, and of the program's if JAX knows those yet."""
    try:
        local = jax.local_devices(backend="cuda")
    except RuntimeError as error:
        raise sednn.UnsupportedError(
            'JAX has no GPU to tune on; name one, as in options={"device": "h200"}'
        ) from error
    first = next((d for d in assigned if d in local), local[0])
    return f"cuda:{first.local_hardware_id}"


@functools.lru_cache(maxsize=256)
def _compile(
    platform: str, graph: bytes, device: Any, options: Options
) -> tuple[bytes, int]:
    """The executable as text, which XLA's protos need, and its workspace's size."""
    opened = sednn.open_device(device)
    if opened.is_gpu != (platform == "cuda"):
        raise sednn.InvalidArgumentError(
            f"the option device must name a GPU, got {opened.label}"
        )
    parsed, keywords = sednn.parse(graph), dict(options)
    spare = 0
    if parsed.named_sizes:
        # A plan for a smaller size may want more workspace than the largest size's.
        untuned: dict[str, Any] = {**keywords, "tuning": "off"}
        guess = sednn.compile(parsed, opened, **untuned)
        spare = guess.workspace_size + _SPARE
        if 0 <= keywords.get("workspace_limit", -1) < spare:
            spare = keywords["workspace_limit"]
        keywords["workspace_limit"] = spare
    executable = sednn.compile(parsed, opened, **keywords)
    return base64.b64encode(executable.serialize()), executable.workspace_size + spare

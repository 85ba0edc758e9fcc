"""Element types. sednn names them by strings such as "bf16"."""

from typing import Any

from sednn import _native

# sednn's name, or a type of NumPy, PyTorch, JAX or CuPy.
DTypeLike = Any

# What all four frameworks call each type that they have.
FRAMEWORK_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "i64": "int64",
    "i32": "int32",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}
_OWN_NAMES = {theirs: ours for ours, theirs in FRAMEWORK_NAMES.items()}


def name_of(dtype: DTypeLike) -> str:
    """sednn's name for `dtype`. Raises `InvalidArgumentError` if it has no such type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    name = name.removeprefix("torch.")
    return _OWN_NAMES.get(name) or _native.parse_dtype(name)

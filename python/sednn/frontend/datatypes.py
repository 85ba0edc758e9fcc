"""Between `data_type` and sednn's names for types."""

from typing import Any

from sednn import dtypes
from sednn.errors import UnsupportedError
from sednn.frontend.enums import data_type

# A `data_type`, or a type of PyTorch or NumPy.
DataTypeLike = Any

_NAMES = {
    data_type.DOUBLE: "f64",
    data_type.FLOAT: "f32",
    data_type.HALF: "f16",
    data_type.BFLOAT16: "bf16",
    data_type.FP8_E4M3: "f8e4m3",
    data_type.FP8_E5M2: "f8e5m2",
    data_type.FP8_E8M0: "f8e8m0",
    data_type.FP4_E2M1: "f4e2m1",
    data_type.INT64: "i64",
    data_type.INT32: "i32",
    data_type.INT8: "i8",
    data_type.UINT8: "u8",
    data_type.INT4: "i4",
    data_type.BOOLEAN: "bool",
}
_TYPES = {name: kind for kind, name in _NAMES.items()} | {"b1": data_type.BOOLEAN}

HALVES = frozenset({"f16", "bf16"})
FLOATS = HALVES | {"f32", "f64"}  # Those that sednn computes in.
FP8 = frozenset({"f8e4m3", "f8e5m2"})
INTEGERS = frozenset({"i64", "i32", "i8", "u8", "i4"})
BOOLEANS = frozenset({"bool", "b1"})


def to_data_type(dtype: DataTypeLike) -> data_type:
    """Raises `InvalidArgumentError` for a type that has no `data_type`."""
    if isinstance(dtype, data_type):
        return dtype
    if str(dtype) == "torch.float4_e2m1fn_x2":
        return data_type.FP4_E2M1
    return _TYPES[dtypes.name_of(dtype)]


def name_of(kind: data_type) -> str:
    if kind not in _NAMES:
        raise UnsupportedError(f"sednn has no tensors of {kind}")
    return _NAMES[kind]


def common_float(*names: str) -> str:
    """The narrowest of `FLOATS` that loses nothing of these, but of wide integers."""
    if "f64" in names:
        return "f64"
    wide = set(names) & (FLOATS | {"i32", "i64"})
    if len(wide) == 1 and wide <= HALVES and "f8e8m0" not in names:
        return wide.pop()
    return "f32"

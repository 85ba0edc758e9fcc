"""The part of a `pygraph` that makes tensors and hands nodes to the library."""

import enum
import numbers
import operator
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from sednn import _native
from sednn._native import Device, Tensor

# A `data_type`, or a type of PyTorch or NumPy.
DataTypeLike = Any
# None stands for a result that the node does not give.
Results = list[Any]

NOT_SET = _native.data_type.NOT_SET


class Recorder:
    _staged: _native.StagedGraph
    _device: Device

    def tensor(
        self,
        dim: Iterable[int],
        stride: Iterable[int],
        data_type: DataTypeLike = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: Tensor | None = None,
        reordering_type: _native.tensor_reordering = _native.tensor_reordering.NONE,
        name: str = "",
        uid: int = -1,
    ) -> Tensor:
        """Strides count elements. A uid of -1 is left for the graph to assign."""
        made = Tensor().set_dim(dim).set_stride(stride).set_data_type(data_type)
        made.set_is_virtual(is_virtual).set_is_pass_by_value(is_pass_by_value)
        made.set_ragged_offset(ragged_offset).set_reordering_type(reordering_type)
        return made.set_name(name) if uid == -1 else made.set_name(name).set_uid(uid)

    def tensor_like(self, input: Any, name: str = "") -> Tensor:
        """Like another tensor, or an array. For a GPU, a CPU array is passed by value."""
        if isinstance(input, Tensor):
            return Tensor.like(input, name)
        return Tensor.like_array(input, name, self._device.is_gpu)

    def tensor_scalar(self, value: float, scalar_type: _native.scalar_type) -> Tensor:
        """A FLOAT, or for an int an INT32 or INT64, that needs no buffer."""
        if isinstance(value, numbers.Integral):
            return Tensor.of_integer(int(value), scalar_type)
        return Tensor.of_float(float(value), scalar_type)

    def _add(self, kind: str, arguments: Mapping[str, Any], **more: Any) -> Results:
        """Takes a method's `locals()`: the library knows arguments by these names."""
        given = {**arguments, "self": None, **more}
        compute = given.get("compute_data_type", NOT_SET)
        given["compute_data_type"] = _native.to_data_type(compute)
        plain = {k: self._plain(k, v) for k, v in given.items() if v is not None}
        return self._staged.add_node(kind, plain)

    def _one(self, kind: str, arguments: Mapping[str, Any], **more: Any) -> Tensor:
        result: Tensor = self._add(kind, arguments, **more)[0]
        return result

    def _plain(self, name: str, value: Any) -> Any:
        if isinstance(value, bool | str | Tensor):
            return value
        if isinstance(value, enum.Enum):
            return value.value
        if callable(value):  # The library holds it, so it must not hold the graph.
            graph = weakref.ref(self)
            return lambda score: value(graph(), score)
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        try:
            return [x if isinstance(x, Tensor) else operator.index(x) for x in value]
        except TypeError:
            raise TypeError(f"{name} cannot be a {type(value).__name__}") from None

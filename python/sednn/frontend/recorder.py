"""The part of a `pygraph` that makes tensors and records nodes."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sednn import _native
from sednn._native import Device
from sednn.frontend import enums, layouts
from sednn.frontend.datatypes import DataTypeLike, to_data_type
from sednn.frontend.description import Description, Node, Spec
from sednn.frontend.tensors import Tensor, spec_of

NOT_SET = enums.data_type.NOT_SET


class Recorder:
    _description: Description
    _device: Device
    # Calls of score modifications, which wait until the graph is first examined.
    _callbacks: list[Callable[[], None]]

    def tensor(
        self,
        dim: Iterable[int],
        stride: Iterable[int],
        data_type: DataTypeLike = NOT_SET,
        is_virtual: bool = False,
        is_pass_by_value: bool = False,
        ragged_offset: Tensor | None = None,
        reordering_type: enums.tensor_reordering = enums.tensor_reordering.NONE,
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
            like = Tensor(dataclasses.replace(input._spec, name=name, uid=None))
            like.set_dim(input.get_dim()).set_stride(input.get_stride())
            return like.set_data_type(input.get_data_type())
        array = _native.describe(input)
        dim, stride = array.dims or (1,), array.strides or (1,)
        if array.dtype == "f4e2m1":
            dim, stride = layouts.unpack_pairs(dim, stride)
        spec = Spec(name, to_data_type(array.dtype), dim, stride)
        spec.is_pass_by_value = self._device.is_gpu and array.device == "cpu"
        spec.is_bytewise = array.dtype == "bool"
        return Tensor(spec)

    def tensor_scalar(self, value: float, scalar_type: enums.scalar_type) -> Tensor:
        """A FLOAT, or for an int an INT32 or INT64, that needs no buffer."""
        kind, number = enums.data_type.FLOAT, float(value)
        if isinstance(value, numbers.Integral):
            number = int(value)
            kind = kind.INT32 if -(2**31) <= number < 2**31 else kind.INT64
        spec = Spec("", kind, (1,), (1,), is_pass_by_value=True, value=number)
        spec.is_constant = enums.scalar_type(scalar_type).name == "COMPILE_TIME_CONST"
        return Tensor(spec)

    def _add(
        self,
        kind: str,
        name: str,
        compute_data_type: DataTypeLike,
        inputs: Mapping[str, Tensor],
        outputs: Sequence[str],
        optional: Mapping[str, Tensor | None] | None = None,
        **attributes: Any,
    ) -> list[Tensor]:
        """Records a node, and returns its outputs, which start virtual."""
        nodes = self._description.nodes
        name = name or str(len(nodes))
        given = {
            **inputs,
            **{k: v for k, v in (optional or {}).items() if v is not None},
        }
        node = Node(
            kind,
            name,
            to_data_type(compute_data_type),
            {role: spec_of(t, f"{kind}'s {role}") for role, t in given.items()},
            {role: Spec(f"{name}::{role}", is_virtual=True) for role in outputs},
            attributes,
        )
        nodes.append(node)
        return [Tensor(spec) for spec in node.outputs.values()]

    def _described(self) -> Description:
        while self._callbacks:
            self._callbacks[0]()
            del self._callbacks[0]
        return self._description

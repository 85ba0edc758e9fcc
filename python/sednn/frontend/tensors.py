"""The tensors of a `pygraph`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from sednn.frontend import enums
from sednn.frontend.datatypes import DataTypeLike, to_data_type
from sednn.frontend.description import Spec
from sednn.frontend.errors import UsageError


class Tensor:
    """Every setter returns the tensor. After `validate`, getters give what it inferred."""

    def __init__(self, spec: Spec | None = None) -> None:
        self._spec = spec or Spec()

    def _set(self, **fields: Any) -> Tensor:
        for name, value in fields.items():
            setattr(self._spec, name, value)
        return self

    def get_name(self) -> str:
        return self._spec.name

    def set_name(self, name: str) -> Tensor:
        return self._set(name=name)

    def get_data_type(self) -> enums.data_type:
        given = self._spec.data_type
        return self._spec.inferred.data_type if given is given.NOT_SET else given

    def set_data_type(
        self, data_type: DataTypeLike = enums.data_type.NOT_SET
    ) -> Tensor:
        return self._set(data_type=to_data_type(data_type))

    def get_dim(self) -> list[int]:
        return list(self._spec.dim or self._spec.inferred.dim)

    def set_dim(self, dim: Iterable[int]) -> Tensor:
        return self._set(dim=tuple(map(operator.index, dim)))

    def get_stride(self) -> list[int]:
        return list(self._spec.stride or self._spec.inferred.stride)

    def set_stride(self, stride: Iterable[int]) -> Tensor:
        return self._set(stride=tuple(map(operator.index, stride)))

    def get_is_virtual(self) -> bool:
        return self._spec.is_virtual

    def set_is_virtual(self, is_virtual: bool) -> Tensor:
        return self._set(is_virtual=bool(is_virtual))

    def set_output(self, is_output: bool) -> Tensor:
        return self.set_is_virtual(not is_output)

    def get_is_pass_by_value(self) -> bool:
        return self._spec.is_pass_by_value

    def set_is_pass_by_value(self, is_pass_by_value: bool) -> Tensor:
        return self._set(is_pass_by_value=bool(is_pass_by_value))

    def get_has_compile_time_constant(self) -> bool:
        return self._spec.is_constant

    def get_uid(self) -> int:
        """0 until it is set, or `build_operation_graph` assigns it."""
        return self._spec.uid or 0

    def set_uid(self, uid: int) -> Tensor:
        return self._set(uid=int(operator.index(uid)))

    def get_reordering_type(self) -> enums.tensor_reordering:
        return self._spec.reordering_type

    def set_reordering_type(self, reordering_type: enums.tensor_reordering) -> Tensor:
        return self._set(reordering_type=enums.tensor_reordering(reordering_type))

    def get_alignment(self) -> int:
        return self._spec.alignment

    def set_alignment(self, alignment: int) -> Tensor:
        return self._set(alignment=operator.index(alignment))

    def get_vector_count(self) -> int:
        return self._spec.vector_count

    def get_vector_dimension(self) -> int:
        return self._spec.vector_dimension

    def set_vector_count_and_dimension(self, count: int, dimension: int) -> Tensor:
        return self._set(vector_count=count, vector_dimension=dimension)

    def set_ragged_offset(self, ragged_offset: Tensor | None) -> Tensor:
        """Entry n of that tensor is where sample n starts, in elements."""
        if ragged_offset is None:
            return self._set(ragged_offset=None)
        return self._set(ragged_offset=spec_of(ragged_offset, "ragged_offset"))

    def __repr__(self) -> str:
        kind = "virtual " if self.get_is_virtual() else ""
        return (
            f"<{kind}tensor {self.get_name()!r}: {self.get_data_type().name}"
            f"{self.get_dim()}, stride {self.get_stride()}, uid {self.get_uid()}>"
        )


def spec_of(tensor: object, role: str) -> Spec:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{role} must be a graph's tensor, got {type(tensor).__name__}")
    return tensor._spec


def uid_of(key: object) -> int | None:
    """Of a key of a variant pack. None for a tensor that no built graph uses."""
    if isinstance(key, Tensor):
        return key._spec.uid
    if key is None or isinstance(key, int):
        return key
    raise UsageError(f"a variant pack's keys are tensors or uids, got {key!r}")

"""Views, concatenation and reductions."""

import builtins
import sys
from collections.abc import Sequence

from sednn import _native
from sednn._native import Tensor
from sednn.frontend.recorder import NOT_SET, DataTypeLike, Recorder


class ShapeNodes(Recorder):
    def slice(
        self,
        input: Tensor,
        slices: Sequence[builtins.slice] = (),
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """As `input[*slices]`, with positive steps."""
        starts = [s.start or 0 for s in slices]
        stops = [sys.maxsize if s.stop is None else s.stop for s in slices]
        steps = [1 if s.step is None else s.step for s in slices]
        return self._one("slice", locals(), slices=None)

    def reshape(
        self,
        input: Tensor,
        name: str = "",
        reshape_mode: _native.reshape_mode = _native.reshape_mode.VIEW_ONLY,
    ) -> Tensor:
        """To the dims that the result is given.

        `VIEW_ONLY` reads the same memory with the result's strides, which are
        channels-last unless they are set. `LOGICAL` keeps the row-major order.
        """
        return self._one("reshape", locals())

    def transpose(
        self,
        input: Tensor,
        permutation: Sequence[int],
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        return self._one("transpose", locals())

    def concatenate(
        self,
        inputs: Sequence[Tensor],
        axis: int,
        in_place_index: int | None = None,
        name: str = "",
    ) -> Tensor:
        """The result needs memory of its own, whatever `in_place_index` allows."""
        return self._one("concatenate", locals())

    def reduction(
        self,
        input: Tensor,
        mode: _native.reduction_mode,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """Over the axes on which the result is given the size 1."""
        return self._one("reduction", locals())

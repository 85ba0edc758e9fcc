"""Block-scaled tensors."""

from collections.abc import Sequence

from sednn._native import Tensor
from sednn.frontend.recorder import NOT_SET, DataTypeLike, Recorder, Results


class BlockScaleNodes(Recorder):
    def block_scale_quantize(
        self,
        input: Tensor,
        block_size: int,
        axis: int | None = None,
        transpose: bool = False,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Gives y and its scales. Set their types. `transpose` makes `axis` innermost."""
        return self._add("block_scale_quantize", locals())

    def block_scale_dequantize(
        self,
        input: Tensor,
        descale: Tensor,
        block_size: Sequence[int],
        is_negative_scale: bool = False,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`block_size` gives a block's sizes on the last axes."""
        return self._one("block_scale_dequantize", locals())

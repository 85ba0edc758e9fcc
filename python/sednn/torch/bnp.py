"""The 14 functions of apex's extension `bnp`, with its arguments in its order."""

from sednn.torch.batch_norm.functions import (
    bn_addrelu_bwd_nhwc,
    bn_addrelu_bwd_nhwc_occupancy,
    bn_addrelu_fwd_eval_nhwc,
    bn_addrelu_fwd_nhwc,
    bn_addrelu_fwd_nhwc_occupancy,
    bn_bwd_nhwc,
    bn_bwd_nhwc_occupancy,
    bn_fwd_eval_nhwc,
    bn_fwd_nhwc,
    bn_fwd_nhwc_occupancy,
    close_remote_data,
    get_buffer_size,
    get_data_ptr,
    get_remote_data_ptr,
)

__all__ = [
    "bn_addrelu_bwd_nhwc",
    "bn_addrelu_bwd_nhwc_occupancy",
    "bn_addrelu_fwd_eval_nhwc",
    "bn_addrelu_fwd_nhwc",
    "bn_addrelu_fwd_nhwc_occupancy",
    "bn_bwd_nhwc",
    "bn_bwd_nhwc_occupancy",
    "bn_fwd_eval_nhwc",
    "bn_fwd_nhwc",
    "bn_fwd_nhwc_occupancy",
    "close_remote_data",
    "get_buffer_size",
    "get_data_ptr",
    "get_remote_data_ptr",
]

"""What `sednn.torch.bnp` exports: apex's functions, on sednn's kernels.

Addresses are integers. `running_inv_var` holds a plain variance, as in apex. The
kernels keep their own counters and always launch cooperatively, with one block per
multiprocessor, so they have no use for `ret_cta`, `magic`, `occupancy` and `coop`.
"""

import functools

import torch
import torch.distributed as dist
from torch import Tensor

import sednn
from sednn import _native
from sednn.torch.batch_norm import butterfly, mailboxes, peers
from sednn.torch.batch_norm.nhwc import Norm, Parameters


def get_buffer_size(bn_sync_steps: int) -> int:
    """The bytes of zeros that each of a group's 2^`bn_sync_steps` ranks must share."""
    if not 0 <= bn_sync_steps <= 3:
        raise sednn.InvalidArgumentError(
            f"bn_sync_steps must lie in [0, 3], got {bn_sync_steps}"
        )
    return bn_sync_steps * butterfly.PAIR_BYTES


def get_data_ptr(data: Tensor) -> int:
    return int(data.data_ptr())


def get_remote_data_ptr(handle: Tensor, offset: int) -> int:
    """Maps another process's memory on the current GPU, by its CUDA IPC handle."""
    return mailboxes.remote_data(_current_gpu()).open(_ipc_handle(handle), offset)


def close_remote_data(handle: Tensor) -> None:
    """The last close of a handle unmaps it."""
    mailboxes.remote_data(_current_gpu()).close(_ipc_handle(handle))


def bn_fwd_nhwc(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_inv_var: Tensor,
    minibatch_mean: Tensor,
    minibatch_inv_var: Tensor,
    ret_cta: Tensor | None,
    momentum: float,
    epsilon: float,
    fuse_relu: bool,
    my_data: int | None,
    pair_data: int | None,
    pair_data2: int | None,
    pair_data3: int | None,
    bn_group: int,
    magic: Tensor | None,
    occupancy: int,
    grid_dim_x: int,
    coop: bool,
) -> Tensor:
    """y. It writes the minibatch statistics, and updates the running ones."""
    link = _link(x, bn_group, my_data, pair_data, pair_data2, pair_data3)
    norm = Norm(epsilon, fuse_relu, momentum, link, _margin(x.device, grid_dim_x))
    p = Parameters(
        scale, bias, running_mean, running_inv_var, minibatch_mean, minibatch_inv_var
    )
    return norm.forward(x, p)


def bn_fwd_eval_nhwc(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_inv_var: Tensor,
    ret_cta: Tensor | None,
    bn_group: int,
    momentum: float,
    epsilon: float,
    fuse_relu: bool,
) -> Tensor:
    """y from the running statistics. Nothing is exchanged or updated."""
    p = Parameters(scale, bias, running_mean, running_inv_var)
    return Norm(epsilon, fuse_relu).evaluate(x, p)


def bn_bwd_nhwc(
    x: Tensor,
    dy: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_inv_var: Tensor,
    minibatch_mean: Tensor,
    minibatch_inv_var: Tensor,
    ret_cta: Tensor | None,
    momentum: float,
    epsilon: float,
    fuse_relu: bool,
    my_data: int | None,
    pair_data: int | None,
    pair_data2: int | None,
    pair_data3: int | None,
    bn_group: int,
    magic: Tensor | None,
    occupancy: int,
    grid_dim_x: int,
    coop: bool,
) -> list[Tensor]:
    """dx, dscale and dbias. The last two are the group's, divided by `bn_group`."""
    link = _link(x, bn_group, my_data, pair_data, pair_data2, pair_data3)
    norm = Norm(epsilon, fuse_relu, momentum, link, _margin(x.device, grid_dim_x))
    p = Parameters(scale, bias, None, None, minibatch_mean, minibatch_inv_var)
    dx, _, dscale, dbias = norm.backward(x, dy, p)
    return [dx, dscale, dbias]


def bn_addrelu_fwd_nhwc(
    x: Tensor,
    z: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_inv_var: Tensor,
    minibatch_mean: Tensor,
    minibatch_inv_var: Tensor,
    bitmask: Tensor,
    ret_cta: Tensor | None,
    momentum: float,
    epsilon: float,
    my_data: int | None,
    pair_data: int | None,
    pair_data2: int | None,
    pair_data3: int | None,
    bn_group: int,
    magic: Tensor | None,
    occupancy: int,
    grid_dim_x: int,
    coop: bool,
) -> Tensor:
    """relu(`bn_fwd_nhwc` + z). `bitmask` needs a bit for each element of x."""
    link = _link(x, bn_group, my_data, pair_data, pair_data2, pair_data3)
    norm = Norm(epsilon, True, momentum, link, _margin(x.device, grid_dim_x))
    p = Parameters(
        scale, bias, running_mean, running_inv_var, minibatch_mean, minibatch_inv_var
    )
    return norm.forward(x, p, z, bitmask)


def bn_addrelu_fwd_eval_nhwc(
    x: Tensor,
    z: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_inv_var: Tensor,
    ret_cta: Tensor | None,
    bn_group: int,
    momentum: float,
    epsilon: float,
) -> Tensor:
    """relu(`bn_fwd_eval_nhwc` + z)."""
    p = Parameters(scale, bias, running_mean, running_inv_var)
    return Norm(epsilon, True).evaluate(x, p, z)


def bn_addrelu_bwd_nhwc(
    x: Tensor,
    dy: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_inv_var: Tensor,
    minibatch_mean: Tensor,
    minibatch_inv_var: Tensor,
    bitmask: Tensor,
    ret_cta: Tensor | None,
    momentum: float,
    epsilon: float,
    my_data: int | None,
    pair_data: int | None,
    pair_data2: int | None,
    pair_data3: int | None,
    bn_group: int,
    magic: Tensor | None,
    occupancy: int,
    grid_dim_x: int,
    coop: bool,
) -> list[Tensor]:
    """dx, dz, dscale and dbias."""
    link = _link(x, bn_group, my_data, pair_data, pair_data2, pair_data3)
    norm = Norm(epsilon, True, momentum, link, _margin(x.device, grid_dim_x))
    p = Parameters(scale, bias, None, None, minibatch_mean, minibatch_inv_var)
    return list(norm.backward(x, dy, p, bitmask))


def bn_fwd_nhwc_occupancy() -> int:
    """The kernel's blocks per multiprocessor of the current GPU."""
    return _occupancy(backward=False, add=False)


def bn_bwd_nhwc_occupancy() -> int:
    return _occupancy(backward=True, add=False)


def bn_addrelu_fwd_nhwc_occupancy() -> int:
    return _occupancy(backward=False, add=True)


def bn_addrelu_bwd_nhwc_occupancy() -> int:
    return _occupancy(backward=True, add=True)


def _current_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise sednn.UnsupportedError("this function is about a GPU, and there is none")
    return torch.device("cuda", torch.cuda.current_device())


def _occupancy(backward: bool, add: bool) -> int:
    return _native.batch_norm_occupancy(
        sednn.open_device(_current_gpu()), backward, add
    )


def _ipc_handle(handle: Tensor) -> bytes:
    raw = bytes(handle.tolist())
    # `_share_cuda_` puts a version before it, and "c" for memory from cudaMalloc.
    return raw[2:] if len(raw) == 66 and raw[1:2] == b"c" else raw


@functools.lru_cache(maxsize=1024)
def _margin(device: torch.device, grid_dim_x: int) -> int:
    if grid_dim_x < 1:
        raise sednn.InvalidArgumentError(
            f"grid_dim_x must be positive, got {grid_dim_x}"
        )
    return max(sednn.open_device(device).core_count - grid_dim_x, 0)


def _link(x: Tensor, bn_group: int, *buffers: int | None) -> peers.Link | None:
    if bn_group == 1:
        return None
    if bn_group not in (2, 4, 8):
        raise sednn.InvalidArgumentError(
            f"bn_group must be 1, 2, 4 or 8, got {bn_group}"
        )
    own, *partners = buffers[: bn_group.bit_length()]
    if not dist.is_initialized() or not own or not all(partners):
        raise sednn.InvalidArgumentError(
            f"bn_group={bn_group} needs the rank from torch.distributed, my_data, and "
            f"the data of {len(partners)} partners"
        )
    return butterfly.connect(x.device, dist.get_rank(), own, *partners)

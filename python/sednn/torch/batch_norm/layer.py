"""The module `BatchNorm2d_NHWC`, and its autograd functions."""

import typing
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

import sednn
from sednn import _native
from sednn.torch.batch_norm.nhwc import Norm, Parameters
from sednn.torch.batch_norm.peers import Exchange, Group, Link


class BatchNorm2d_NHWC(_BatchNorm):  # type: ignore[misc]
    """Batch norm of [N, H, W, C], over the joined batches of `bn_group` ranks.

    Its state is that of `torch.nn.BatchNorm2d`. With a `bn_group` above 1, all ranks
    must construct it together, and a group's ranks must train in the same order.

    Args:
        fuse_relu: Adds `z`, if the call gives one, and then rectifies.
        max_cta_per_sm: The kernels have one block per multiprocessor, so any cap holds.
        cta_launch_margin: The multiprocessors that training leaves to other streams.
        multi_stream: Lets this layer run while another does, on another stream.
        exchange: "auto" is "ipc" where that can join the group, else "distributed".
    """

    def __init__(
        self,
        num_features: int,
        fuse_relu: bool = False,
        bn_group: int = 1,
        max_cta_per_sm: int = 2,
        cta_launch_margin: int = 12,
        multi_stream: bool = False,
        *,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        exchange: Exchange = "auto",
    ) -> None:
        super().__init__(num_features, eps, momentum)
        for name, value, least in (
            ("bn_group", bn_group, 1),
            ("max_cta_per_sm", max_cta_per_sm, 1),
            ("cta_launch_margin", cta_launch_margin, 0),
        ):
            if value < least:
                raise sednn.InvalidArgumentError(
                    f"{name} must be at least {least}, got {value}"
                )
        if exchange not in typing.get_args(Exchange):
            raise sednn.InvalidArgumentError(
                f"exchange must be one of {typing.get_args(Exchange)}, got {exchange!r}"
            )
        if exchange == "auto" and num_features > _native.MOST_PEER_CHANNELS:
            exchange = "distributed"
        self.fuse_relu = fuse_relu
        self.bn_group = bn_group
        self.cta_launch_margin = cta_launch_margin
        self.multi_stream = multi_stream
        self.exchange = exchange
        if bn_group > 1:
            Group.of(bn_group)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        if z is not None and not self.fuse_relu:
            raise sednn.InvalidArgumentError("z needs fuse_relu=True")
        scale, bias = self.weight.float(), self.bias.float()
        running = self.running_mean, self.running_var
        if not self.training:
            norm = Norm(self.eps, self.fuse_relu)
            return _Evaluate.apply(
                norm, x, z, scale, bias, *(r.float() for r in running)
            )
        if self.track_running_stats:
            self.num_batches_tracked.add_(1)
        in_place = (
            self.track_running_stats
            and self.momentum is not None
            and self.running_mean.dtype == torch.float32
        )
        # Otherwise a momentum of 1 leaves the batch's statistics in f32 copies, which
        # are blended into the buffers below.
        updated = (
            running if in_place else [r.to(torch.float32, copy=True) for r in running]
        )
        momentum = self.momentum if in_place else 1.0
        link = self._link(x.device)
        norm = Norm(self.eps, self.fuse_relu, momentum, link, self.cta_launch_margin)
        y = _Train.apply(norm, x, z, scale, bias, *updated)
        if in_place:
            torch.autograd.graph.increment_version(running)
        elif self.track_running_stats:
            share = (
                1 / self.num_batches_tracked if self.momentum is None else self.momentum
            )
            for old, new in zip(running, updated, strict=True):
                old.copy_(old.float().lerp(new, share))
        return y

    def check(self) -> None:
        """Waits for the GPU, and raises if a norm gave NaN because a peer never came."""
        if self.bn_group > 1:
            Group.of(self.bn_group).check()

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, fuse_relu={self.fuse_relu}, "
            f"bn_group={self.bn_group}, eps={self.eps}, momentum={self.momentum}"
        )

    def _link(self, device: torch.device) -> Link | None:
        if self.bn_group == 1:
            return None
        owner = self if self.multi_stream else None
        return Group.of(self.bn_group).link(device, self.exchange, owner)


class _Train(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        norm: Norm,
        x: Tensor,
        z: Tensor | None,
        scale: Tensor,
        bias: Tensor,
        *running: Tensor,
    ) -> Tensor:
        mean, inv_std = torch.empty_like(scale), torch.empty_like(scale)
        bitmask = None
        if z is not None:
            bitmask = x.new_empty((x.numel() + 7) // 8, dtype=torch.uint8)
        x = x.contiguous()
        ctx.norm = norm
        ctx.save_for_backward(x, bitmask, scale, bias, mean, inv_std)
        p = Parameters(scale, bias, running[0], running[1], mean, inv_std)
        return norm.forward(x, p, z, bitmask)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, bitmask, scale, bias, mean, inv_std = ctx.saved_tensors
        p = Parameters(scale, bias, None, None, mean, inv_std)
        return None, *ctx.norm.backward(x, dy, p, bitmask), None, None


class _Evaluate(torch.autograd.Function):  # type: ignore[misc]
    """Its gradient, which only a frozen layer needs, is left to PyTorch's ops."""

    @staticmethod
    def forward(
        ctx: Any, norm: Norm, x: Tensor, z: Tensor | None, *parameters: Tensor
    ) -> Tensor:
        y = norm.evaluate(x, Parameters(*parameters), z)
        ctx.norm = norm
        ctx.save_for_backward(x, y if norm.relu else None, *parameters)
        return y

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, y, scale, _, mean, variance = ctx.saved_tensors
        dz = dy if y is None else dy.where(y != 0, 0)
        inv_std = (variance + ctx.norm.epsilon).rsqrt()
        dscale = (dz * (x - mean)).sum((0, 1, 2)) * inv_std
        dbias = dz.sum((0, 1, 2), dtype=torch.float32)
        dx = dz * (scale * inv_std)
        return (
            None,
            dx,
            dz if ctx.needs_input_grad[2] else None,
            dscale,
            dbias,
            None,
            None,
        )

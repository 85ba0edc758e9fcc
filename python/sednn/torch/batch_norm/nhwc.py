"""The library's NHWC batch norm on PyTorch's tensors, without autograd."""

import dataclasses
import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

import sednn
from sednn import _native, dtypes
from sednn._native import Pass
from sednn.torch import eager
from sednn.torch.batch_norm.peers import Link

_IMAGES = ("x", "z", "dy", "y", "dx", "dz")
_layers = _native.ExecutableCache(1024)


class Parameters(NamedTuple):
    """Each is f32 [C]. A pass takes those that it needs."""

    scale: Tensor
    bias: Tensor
    running_mean: Tensor | None = None
    running_variance: Tensor | None = None
    minibatch_mean: Tensor | None = None
    minibatch_inv_std: Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Norm:
    """With z or a bitmask, a pass is that of relu(the norm of x + z)."""

    epsilon: float
    relu: bool
    momentum: float = 0.0
    link: Link | None = None
    cta_launch_margin: int = 0

    def forward(
        self,
        x: Tensor,
        p: Parameters,
        z: Tensor | None = None,
        bitmask: Tensor | None = None,
    ) -> Tensor:
        """Writes the minibatch statistics and the bitmask, and updates the running ones."""
        y = x.new_empty(x.shape)
        self._run(Pass.FORWARD, p, x=x, z=z, bitmask=bitmask, y=y)
        return y

    def evaluate(self, x: Tensor, p: Parameters, z: Tensor | None = None) -> Tensor:
        y = x.new_empty(x.shape)
        self._run(Pass.EVALUATE, p, x=x, z=z, y=y)
        return y

    def backward(
        self, x: Tensor, dy: Tensor, p: Parameters, bitmask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
        """dx, dz, dscale and dbias. The last two are averaged over the group's ranks."""
        dx = x.new_empty(x.shape)
        dz = None if bitmask is None else x.new_empty(x.shape)
        dscale, dbias = torch.empty_like(p.scale), torch.empty_like(p.scale)
        gradients = {"dx": dx, "dz": dz, "dscale": dscale, "dbias": dbias}
        self._run(Pass.BACKWARD, p, x=x, dy=dy, bitmask=bitmask, **gradients)
        return dx, dz, dscale, dbias

    def _run(
        self, which: Pass, p: Parameters, x: Tensor, **rest: Tensor | None
    ) -> None:
        if x.ndim != 4:
            raise sednn.InvalidArgumentError(
                f"x must be [N, H, W, C], got {list(x.shape)}"
            )
        given = {"x": x, **p._asdict(), **rest}
        tensors = {n: _checked(n, t, x) for n, t in given.items() if t is not None}
        key = (self, x.device, x.dtype, x.shape[-1])
        layer = _layers.get(key, lambda: _layer(*key))
        if eager.is_capturing(x.device):
            # Replays need the group's mailboxes and state.
            stream = torch.cuda.current_stream(x.device).cuda_stream
            held = (layer, self.link)
            _native.hold_during_capture(sednn.open_device(x.device), stream, held)
        allocate = functools.partial(eager.scratch, x.device)
        layer.run(which, math.prod(x.shape[:-1]), self.relu, tensors, allocate)
        if self.link and x.is_cpu:
            self.link.check()


def _checked(name: str, tensor: Tensor, x: Tensor) -> Tensor:
    """Checks the type, dims and layout here, since the library gets only an address."""
    dtype, dims = (
        (x.dtype, x.shape) if name in _IMAGES else (torch.float32, x.shape[3:])
    )
    if name != "bitmask" and (tensor.dtype, tensor.shape) != (dtype, dims):
        raise sednn.InvalidArgumentError(
            f"{name} must be {dtype}{list(dims)} for an x of [N, H, W, C] = "
            f"{list(x.shape)}, got {tensor.dtype}{list(tensor.shape)}"
        )
    if name in ("x", "z", "dy", "scale", "bias"):
        return tensor.contiguous()
    if not tensor.is_contiguous():
        raise sednn.InvalidArgumentError(f"{name} must be contiguous")
    return tensor


def _layer(
    norm: Norm, device: torch.device, dtype: torch.dtype, channels: int
) -> _native.NhwcBatchNorm:
    eager.refuse_capture(device)
    types = _native.ImageType.__members__
    name = dtypes.name_of(dtype)
    if name not in types:
        raise sednn.InvalidArgumentError(f"x must be {' or '.join(types)}, got {name}")
    opened = sednn.open_device(device)
    link = norm.link or Link()
    return _native.NhwcBatchNorm(
        opened,
        channels,
        types[name],
        norm.momentum,
        norm.epsilon,
        min(norm.cta_launch_margin, opened.core_count - 1) if opened.is_gpu else 0,
        link.peers,
        link.exchange,
    )

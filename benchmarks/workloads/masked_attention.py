"""`scaled_dot_product_attention` with dropout, a mask or a bias, forward and backward."""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch.nn.attention import sdpa_kernel

from benchmarks.harness.device import device, size
from benchmarks.harness.peers import Function, function_workload
from benchmarks.harness.workload import Workload, indices, normal
from benchmarks.workloads.attention import BACKENDS

# From the batch, the heads and the length to `attn_mask`.
Mask = Callable[[int, int, int], torch.Tensor]


def padding_mask(batch: int, _heads: int, length: int) -> torch.Tensor:
    lengths = indices(length * 3 // 4, batch, 1, 1, 1) + length // 4
    live = torch.arange(length, device=device()) < lengths
    return live.expand(batch, 1, length, length).contiguous()


def learned_bias(_batch: int, heads: int, length: int) -> torch.Tensor:
    return normal(1, heads, length, length)


def attention(
    dims: tuple[int, int, int, int],
    backends: Sequence[str],
    mask: Mask | None = None,
    causal: bool = False,
    dropout: float = 0.0,
) -> Workload:
    """`backends` are those of PyTorch's that take the case. Eager chooses among them."""
    dims = size(dims, (1, 2, 24, dims[3]))
    t = {name: normal(*dims) for name in "qkv"}
    if mask:
        t["mask"] = mask(*dims[:3])

    def attend(dropout: float) -> Function:
        return lambda *xs: F.scaled_dot_product_attention(
            *xs, is_causal=causal, dropout_p=dropout
        )

    def peers(function: Function) -> dict[str, Function]:
        def on(backend: str, *xs: torch.Tensor) -> object:
            with sdpa_kernel(BACKENDS[backend]):
                return function(*xs)

        forced = {name: functools.partial(on, name) for name in size(backends, ())}
        return {"eager": function, **forced}

    return function_workload(
        attend(0.0),
        t,
        training=True,
        peers=peers,
        with_dropout=attend(dropout) if dropout else None,
    )


UNMASKED, MASKED, BIASED = ("cuDNN", "flash"), ("cuDNN", "efficient"), ("efficient",)

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "attention_dropout": lambda: attention(
        (16, 12, 1024, 64), UNMASKED, causal=True, dropout=0.1
    ),
    "attention_dropout_d128": lambda: attention(
        (2, 16, 4096, 128), UNMASKED, dropout=0.1
    ),
    "attention_padding_mask": lambda: attention(
        (32, 12, 512, 64), MASKED, padding_mask
    ),
    "attention_bias_gradient": lambda: attention(
        (16, 12, 512, 64), BIASED, learned_bias
    ),
    "attention_tiny_windows": lambda: attention(
        (4096, 3, 49, 32), BIASED, learned_bias
    ),
}
WIDE_HEADS: dict[str, Callable[[], Workload]] = {
    "attention_d256": lambda: attention((2, 8, 4096, 256), UNMASKED, causal=True)
}

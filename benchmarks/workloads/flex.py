"""Attention with a function of its scores or positions, beside FlexAttention."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.harness.device import device, on_gpu, size
from benchmarks.harness.peers import Function, passes, pytorch_forms
from benchmarks.harness.workload import Tensors, Workload, declare, normal, widened
from benchmarks.workloads.attention import on_frontend

# As FlexAttention takes them: of the score, if any, the batch, head, query and key.
ScoreMod = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

BLOCK = 128  # Of a block mask.


def dims() -> tuple[int, int, int, int]:
    return size((2, 16, 8192, 128), (1, 2, 256, 16))


def positions() -> tuple[Tensor, Tensor]:
    """Of the queries and of the keys."""
    steps = torch.arange(dims()[2], device=device())
    return steps[:, None], steps[None, :]


def spelled_out(score_mod: ScoreMod | None, mask_mod: MaskMod | None) -> Function:
    """With all scores in memory, for the head whose number it is given."""

    def attend(head: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        where = torch.zeros_like(head), head, *positions()
        scores = q @ k.mT * q.shape[-1] ** -0.5
        if score_mod:
            scores = score_mod(scores, *where)
        if mask_mod:
            scores = scores.masked_fill(~mask_mod(*where), -torch.inf)
        return scores.softmax(-1) @ v

    return attend


def head_by_head(attend: Function, t: Tensors, do: Tensor) -> list[Tensor]:
    heads = [
        passes(attend, {"head": h} | {name: x[:, h] for name, x in t.items()}, do[:, h])
        for h in torch.arange(do.shape[1], device=device())
    ]
    return [torch.stack(parts, 1) for parts in zip(*heads, strict=True)]


def flex(
    options: str,
    score_mod: ScoreMod | None = None,
    mask_mod: MaskMod | None = None,
    operands: Tensors | None = None,
    frontend: Mapping[str, object] | None = None,
) -> Workload:
    """`options` and `operands` say the same to sednn, and `frontend` to cudnn-frontend."""
    t, do = {name: normal(*dims()) for name in "qkv"}, normal(*dims())
    length = dims()[2]
    blocks = mask_mod and create_block_mask(
        mask_mod, None, None, length, length, device()
    )
    forms = pytorch_forms(
        lambda q, k, v: flex_attention(q, k, v, score_mod, block_mask=blocks)
    )
    del forms["eager"]  # It keeps every score.
    forms = {"FlexAttention": forms.pop("torch.compile"), **forms}
    if not on_gpu():  # FlexAttention has no backward there.
        forms = {}
    expected = head_by_head(spelled_out(score_mod, mask_mod), widened(t), do.float())
    given = {**t, "do": do, **(operands or {})}
    return Workload(
        graph=f"""{declare(given)}
            o, lse = attention(q, k, v, {options})
            dq, dk, dv = attention_backward(do, q, k, v, o, lse, {options})
            output o
            output dq
            output dk
            output dv""",
        inputs=given,
        expected=dict(zip(("o", "dq", "dk", "dv"), expected, strict=True)),
        peers={who: functools.partial(passes, f, t, do) for who, f in forms.items()},
        frontend=functools.partial(on_frontend, given, True, "_training", **frontend)
        if frontend and on_gpu()
        else None,
    )


def masked(mask_mod: MaskMod) -> Workload:
    """sednn skips whole blocks by `block_mask`, and hides the rest by `mask`."""
    first = torch.zeros((), dtype=torch.int64, device=device())
    dense = mask_mod(first, first, *positions())[None, None]
    count = dims()[2] // BLOCK
    blocks = dense.view(1, 1, count, BLOCK, count, BLOCK).any(5).any(3)
    operands = {"m": dense, "blocks": blocks}
    return flex("mask=m, block_mask=blocks", mask_mod=mask_mod, operands=operands)


def causal(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return query >= key


def document() -> Workload:
    starts = torch.tensor([700, 2100, 2500, 4600, 5000, 7300], device=device())
    ids = (positions()[0] >= starts * dims()[2] // 8192).sum(1)
    return masked(lambda b, h, i, j: (ids[i] == ids[j]) & (i >= j))


def prefix() -> Workload:
    length = dims()[2] // 8
    return masked(lambda b, h, i, j: (i >= j) | (j < length))


def distance() -> Workload:
    return flex(
        "score_mod={sub(score, mul(abs(sub(key, query)), 0.01))}",
        lambda s, b, h, i, j: s - (j - i).abs() * 0.01,
    )


def window() -> Workload:
    width = size(1024, 32)
    return flex(
        f"causal=true, window={width}",
        mask_mod=lambda b, h, i, j: (i >= j) & (i - j < width),
        frontend={"sliding_window_length": width},
    )


def alibi() -> Workload:
    """cudnn-frontend is no peer: captured in a CUDA graph, its ALiBi gives NaN."""
    heads = dims()[1]
    return flex(
        "causal=true, alibi=true",
        lambda s, b, h, i, j: s + torch.exp2(-8 * (h + 1) / heads) * (j - i),
        causal,
    )


def softcap() -> Workload:
    return flex(
        "causal=true, score_mod={mul(tanh(div(score, 50)), 50)}",
        lambda s, b, h, i, j: torch.tanh(s / 50) * 50,
        causal,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"flex_{make.__name__}": make
    for make in (document, prefix, distance, window, alibi, softcap)
}

"""Attention of random shapes and options, forward and backward.

As a command, it lists the cases of a seed.
"""

import argparse
import dataclasses
import functools
import math
import random
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from benchmarks.harness.device import device, on_gpu, seed, size
from benchmarks.harness.peers import Function, passes
from benchmarks.harness.workload import Peer, Tensors, Workload, declare, log_uniform
from benchmarks.workloads.attention import BACKENDS
from benchmarks.workloads.flex import BLOCK, ON_CUDNN, causal

Extra = Literal["", "window", "padding", "bias", "soft_cap"]

COUNT = 40
# The first cases have soft-capping, so that FlexAttention starts to compile first.
SOFT_CAPPED = 4
CAP = 5  # Low, so that a contender which left it out would fail the check.
ROUNDS = 15  # Of timing, during which all other jobs stand still.

SHORTEST, LONGEST = 64, 32768
HEAD_SIZES = (32, 40, 64, 64, 80, 96, 128, 128, 192, 256)
HEADS = (1, 2, 4, 6, 8, 12, 16, 20, 24, 32, 40)
LEAST_SECONDS, MOST_SECONDS = 20e-6, 10e-3
# Roughly what an H100 reaches. They only choose the batch.
FLOPS, BYTES_PER_SECOND = 400e12, 2.5e12
# Sixteen jobs share the GPU's memory, and PyTorch needs a window as a dense mask.
MOST_ELEMENTS, MOST_IN_A_MASK, MOST_BIASED_SCORES = 1 << 25, 1 << 26, 1 << 28
MOST_SCORES_AT_ONCE = 1 << 25  # For the reference.


@dataclasses.dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    kv_heads: int
    length: int
    head_size: int
    dtype: torch.dtype
    token_major: bool
    causal: bool
    dropout: float
    extra: Extra
    window: int

    def elements(self) -> int:
        """Of q."""
        return self.batch * self.heads * self.length * self.head_size

    def seconds(self) -> float:
        """An estimate, from the seven products and the twelve tensors of both passes."""
        keys = self.window or self.length / (2 if self.causal else 1)
        return self.elements() * (14 * keys / FLOPS + 24 / BYTES_PER_SECOND)

    def fits(self) -> bool:
        scores = self.batch * self.heads * self.length**2
        return (
            LEAST_SECONDS <= self.seconds() <= MOST_SECONDS
            and self.elements() <= MOST_ELEMENTS
            and (self.extra != "window" or self.length**2 <= MOST_IN_A_MASK)
            and (self.extra != "bias" or scores <= MOST_BIASED_SCORES)
        )


def draw(seed: int, number: int) -> Case:
    dice = random.Random(f"{seed} {number}")
    extras: list[Extra] = ["", "window", "padding", "bias"]
    extra = (
        "soft_cap" if number < SOFT_CAPPED else dice.choices(extras, [5, 1, 1, 1])[0]
    )
    longest = {"window": 8192, "bias": 4096}.get(extra, LONGEST)
    # The length is drawn once, so that the limits do not favour some lengths.
    length = round(log_uniform(dice, SHORTEST, longest))
    if dice.random() < 0.5:
        length = round(length / SHORTEST) * SHORTEST
    while True:
        heads = dice.choice(HEADS)
        groups = [n for n in (2, 4, 8, heads) if heads % n == 0]
        one = Case(
            batch=1,
            heads=heads,
            kv_heads=heads // (dice.choice(groups) if dice.random() < 0.4 else 1),
            length=length,
            head_size=dice.choice(HEAD_SIZES),
            dtype=dice.choice((torch.bfloat16, torch.float16)),
            token_major=dice.random() < 0.5,
            causal=extra == "window" or dice.random() < 0.5,
            dropout=0.1 if extra != "soft_cap" and dice.random() < 0.25 else 0,
            extra=extra,
            window=round(length / log_uniform(dice, 2, 16)) if extra == "window" else 0,
        )
        batch = round(log_uniform(dice, LEAST_SECONDS, MOST_SECONDS) / one.seconds())
        case = dataclasses.replace(one, batch=batch)
        if case.fits():
            return case


def shrunken(case: Case) -> Case:
    return dataclasses.replace(
        case,
        batch=min(case.batch, 2),
        length=16 + case.length % 32,
        window=case.window and 2 + case.window % 8,
    )


def rows(case: Case, heads: int) -> Tensor:
    dims = [case.batch, heads, case.length, case.head_size]
    x = torch.randn(dims, device=device(), dtype=case.dtype)
    return x.transpose(1, 2).contiguous().transpose(1, 2) if case.token_major else x


def operands(case: Case) -> Tensors:
    heads = {"q": case.heads, "k": case.kv_heads, "v": case.kv_heads}
    t = {name: rows(case, count) for name, count in heads.items()}
    length = case.length
    if case.extra == "bias":
        dims = (1, case.heads, length, length)
        t["bias"] = torch.randn(dims, device=device(), dtype=case.dtype)
    if case.extra == "padding":
        lengths = torch.randint(length // 4, length + 1, (case.batch, 1, 1, 1))
        t["mask"] = (torch.arange(length) < lengths).to(device())
    return t


def in_band(case: Case, queries: slice = slice(None)) -> Tensor:
    keys = torch.arange(case.length, device=device(), dtype=torch.int32)
    ago = keys[queries, None] - keys
    return (ago >= (0 if case.causal else -LONGEST)) & (ago < (case.window or LONGEST))


def reference(case: Case, t: Tensors, do: Tensor) -> list[Tensor]:
    """o and the gradients in f32, by the definition, some samples and queries at a time."""
    leaves = {
        name: x.float().requires_grad_() for name, x in t.items() if name != "mask"
    }
    o = torch.empty(do.shape, device=device())
    count = max(1, MOST_SCORES_AT_ONCE // (case.heads * case.length))
    samples = max(1, count // case.length)
    for first in range(0, case.batch, samples):
        for start in range(0, case.length, count):
            b, i = slice(first, first + samples), slice(start, start + count)
            with torch.enable_grad():
                k, v = (repeated(case, leaves[name][b]) for name in "kv")
                scores = leaves["q"][b, :, i] @ k.mT * case.head_size**-0.5
                if case.extra == "soft_cap":
                    scores = torch.tanh(scores / CAP) * CAP
                if case.extra == "bias":
                    scores = scores + leaves["bias"][:, :, i]
                visible = in_band(case, i) & (t["mask"][b] if "mask" in t else True)
                part = scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v
                part.backward(do[b, :, i].float())
            o[b, :, i] = part.detach()
    return [o, *(x.grad for x in leaves.values())]


def repeated(case: Case, x: Tensor) -> Tensor:
    """Keys or values, with a head for each of the queries' heads."""
    times = case.heads // case.kv_heads
    return x if times == 1 else x.repeat_interleave(times, 1)


def graph(case: Case, given: Tensors, outputs: Tensors, dropout: float) -> str:
    options = f"causal={case.causal}" + {
        "window": f", window={case.window}",
        "padding": ", mask=mask",
        "bias": ", bias=bias",
        "soft_cap": f", score_mod={{mul(tanh(div(score, {CAP})), {CAP})}}",
    }.get(case.extra, "")
    inputs = {name: x for name, x in given.items() if dropout or name != "state"}
    options += f", dropout={dropout}, state=state" if dropout else ""
    return f"""{declare(inputs)}
        o, lse = attention(q, k, v, {options})
        {", ".join(list(outputs)[1:])} = attention_backward(do, q, k, v, o, lse, {options})
        """ + "".join(
        f"output {name} strides{list(x.stride())}\n" for name, x in outputs.items()
    )


def on_backend(case: Case, backend: str, dropout: float) -> Function:
    # The band also clears a bias's gradient in the blocks that a causal kernel skips.
    needs_band = case.window or (case.causal and case.extra == "bias")
    band = in_band(case) if needs_band or backend == "math" else None

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        if backend == "efficient":  # It has no grouped heads.
            k, v = repeated(case, k), repeated(case, v)
        if band is not None:
            hidden = -torch.inf if case.extra == "bias" else False
            mask = band if mask is None else torch.where(band, mask, hidden)
        is_causal = case.causal and backend != "math"  # That refuses it beside a mask.
        with sdpa_kernel(BACKENDS[backend]):
            return F.scaled_dot_product_attention(
                q, k, v, mask, dropout, is_causal, enable_gqa=q.shape != k.shape
            )

    return attend


def backends(case: Case, t: Tensors) -> list[str]:
    """Those of PyTorch's fused ones that take the case."""
    if not on_gpu():
        return ["math"]
    q, k, v, *rest = (
        x.detach().requires_grad_(x.is_floating_point()) for x in t.values()
    )
    mask = in_band(case) if case.window else next(iter(rest), None)
    cuda = torch.backends.cuda

    def takes(test: Callable[..., bool], k: Tensor, v: Tensor) -> bool:
        options = (mask, case.dropout, case.causal, q.shape != k.shape)
        with torch.enable_grad():
            return test(cuda.SDPAParams(q, k, v, *options))

    found = {
        "cuDNN": case.extra != "bias" and takes(cuda.can_use_cudnn_attention, k, v),
        "flash": takes(cuda.can_use_flash_attention, k, v),
        "efficient": takes(cuda.can_use_efficient_attention, q, q),
    }
    return [name for name, does in found.items() if does]


def causal_blocks(length: int) -> BlockMask:
    """`create_block_mask` would hold all scores, or need compiling."""
    steps = torch.arange(math.ceil(length / BLOCK), device=device(), dtype=torch.int32)
    before = steps.expand(1, 1, len(steps), -1).contiguous()
    ones = torch.ones_like(steps)[None, None]
    diagonal = (before + steps[:, None]) % len(steps)
    return BlockMask.from_kv_blocks(
        ones, diagonal, steps[None, None], before, BLOCK, causal, (length, length)
    )


def on_flex(case: Case) -> Function:
    blocks = causal_blocks(case.length) if case.causal else None

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return flex_attention(
            q, k, v, lambda s, *_: torch.tanh(s / CAP) * CAP, blocks, enable_gqa=True
        )

    compiled: Function = torch.compile(attend, dynamic=False)
    return compiled


def peers(case: Case, t: Tensors, do: Tensor, dropout: float) -> dict[str, Peer]:
    if case.extra != "soft_cap":
        forms = {name: on_backend(case, name, dropout) for name in backends(case, t)}
    else:  # FlexAttention has no backward on the CPU.
        forms = {"FlexAttention": on_flex(case)} if on_gpu() else {}
    return {who: functools.partial(passes, f, t, do) for who, f in forms.items()}


def workload(number: int) -> Workload:
    case = draw(seed(), number)
    case = size(case, shrunken(case))
    print(case)
    t, do = operands(case), rows(case, case.heads)
    outputs = {"o": torch.empty_like(do)} | {
        f"d{name}": torch.empty_like(x) for name, x in t.items() if name != "mask"
    }
    given = {**t, "do": do, "state": torch.tensor([1, 2], device=device())}
    # PyTorch does not reach cuDNN's own window and soft-capping.
    lacks_cudnn = case.extra in ("window", "soft_cap") and not case.dropout
    return Workload(
        graph=graph(case, given, outputs, 0),
        inputs=given | outputs,
        expected=dict(zip(outputs, reference(case, t, do), strict=True)),
        peers=peers(case, t, do, 0),
        on_other_engines=ON_CUDNN if lacks_cudnn and on_gpu() else {},
        with_dropout=peers(case, t, do, case.dropout) if case.dropout else {},
        graph_with_dropout=graph(case, given, outputs, case.dropout)
        if case.dropout
        else None,
        dtype=case.dtype,
        rounds=ROUNDS,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"attention_random_{n}": functools.partial(workload, n) for n in range(COUNT)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args().seed
    for number, name in enumerate(WORKLOADS):
        case = draw(chosen, number)
        print(f"{name:20} about {case.seconds() * 1e6:5.0f} µs  {case}")


if __name__ == "__main__":
    main()

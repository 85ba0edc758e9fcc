"""FP8, paged and packed attention, beside cudnn-frontend."""

import itertools
from collections.abc import Callable

import torch

from benchmarks.harness import frontend
from benchmarks.harness.workload import Peer, Workload, declare, normal
from benchmarks.workloads.attention import BACKENDS, attend

SCALE = 128**-0.5


def exactly(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    return attend(q.float(), k.float(), v.float(), BACKENDS["efficient"], causal)


def integers(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def fp8() -> Workload:
    """The scales keep the probabilities and o in the type's normal range."""
    dtype = torch.float8_e4m3fn
    t = {
        name: normal(2, heads, 8192, 128).to(dtype)
        for name, heads in zip("qkv", (32, 8, 8), strict=True)
    }
    expected = exactly(t["q"], t["k"], t["v"], causal=True) * 32
    scales = {
        "descale_q": 1,
        "descale_k": 1,
        "descale_v": 1,
        "descale_s": 1 / 256,
        "scale_s": 256,
        "scale_o": 32,
    }
    t |= {name: torch.tensor(float(x), device="cuda") for name, x in scales.items()}
    amaxes = {
        name: torch.empty(1, 1, 1, 1, device="cuda") for name in ("amax_s", "amax_o")
    }

    def on_frontend() -> Peer:
        peer = frontend.Graph(dtype)
        operands = (
            peer.input(x if x.dim() else x.view(1, 1, 1, 1)) for x in t.values()
        )
        results = peer.nodes.sdpa_fp8(
            *operands, generate_stats=False, attn_scale=SCALE, use_causal_mask=True
        )
        o = torch.empty_like(t["q"])
        for value, x in zip(
            (results[0], *results[2:]), (o, *amaxes.values()), strict=True
        ):
            peer.output(value, x)
        return frontend.peer([peer], o)

    options = ", ".join(f"{name}={name}" for name in scales)
    return Workload(
        graph=f"""{declare(t)}
            o, lse, amax_s, amax_o = attention(q, k, v, causal=true, {options})
            output o
            output amax_s
            output amax_o""",
        inputs=t | amaxes,
        expected={"o": expected},
        frontend=on_frontend,
        dtype=dtype,
        tolerance=9e-2,
    )


def paged() -> Workload:
    """One query for each of 32 caches of 8,192 keys, in shuffled pages of 64."""
    pages = torch.randperm(32 * 128, dtype=torch.int32, device="cuda").view(32, 128)
    t = {
        "q": normal(32, 32, 1, 128),
        "k": normal(32 * 128, 8, 64, 128),
        "v": normal(32 * 128, 8, 64, 128),
        "pages": pages,
        "lengths": integers([8192] * 32),
    }
    k, v = (t[name][pages].transpose(1, 2).flatten(2, 3) for name in "kv")

    def on_frontend() -> Peer:
        peer = frontend.Graph(torch.bfloat16)
        results = peer.nodes.sdpa(
            *(peer.input(t[name]) for name in "qkv"),
            generate_stats=False,
            attn_scale=SCALE,
            use_padding_mask=True,
            seq_len_q=peer.input(integers([1] * 32).view(-1, 1, 1, 1)),
            seq_len_kv=peer.input(t["lengths"].view(-1, 1, 1, 1)),
            paged_attention_k_table=peer.input(pages.view(32, 1, 128, 1)),
            paged_attention_v_table=peer.input(pages.view(32, 1, 128, 1)),
            paged_attention_max_seq_len_kv=8192,
        )
        o = torch.empty_like(t["q"])
        peer.output(results[0], o)
        return frontend.peer([peer], o)

    return Workload(
        graph=f"{declare(t)}output o = attention(q, k, v, k_pages=pages, v_pages=pages, kv_lengths=lengths)",
        inputs=t,
        expected={"o": exactly(t["q"], k, v, causal=False)},
        frontend=on_frontend,
    )


def packed() -> Workload:
    """Causal, over 16 samples of 256 to 4,096 tokens."""
    lengths = [256 * (i * 7 % 16 + 1) for i in range(16)]
    starts = [0, *itertools.accumulate(lengths)]
    t = {
        name: normal(1, starts[-1], heads, 128).transpose(1, 2)
        for name, heads in zip("qkv", (32, 8, 8), strict=True)
    }
    samples = zip(*(x.split(lengths, 2) for x in t.values()), strict=True)
    expected = torch.cat([exactly(q, k, v, causal=True) for q, k, v in samples], 2)

    def on_frontend() -> Peer:
        peer = frontend.Graph(torch.bfloat16)

        def per_sample(values: list[int]) -> object:
            return peer.input(integers(values).view(-1, 1, 1, 1))

        def offsets(x: torch.Tensor) -> object:
            return per_sample([start * x.stride(2) for start in starts])

        def first(x: torch.Tensor) -> torch.Tensor:
            return x.as_strided(
                (1, x.shape[1], 4096, 128), (4096 * x.stride(2), *x.stride()[1:])
            )

        results = peer.nodes.sdpa(
            *(
                peer.input(
                    first(x), (16, *first(x).shape[1:]), ragged_offset=offsets(x)
                )
                for x in t.values()
            ),
            generate_stats=False,
            attn_scale=SCALE,
            use_causal_mask=True,
            use_padding_mask=True,
            seq_len_q=per_sample(lengths),
            seq_len_kv=per_sample(lengths),
        )
        o = torch.empty_like(t["q"])
        peer.output(results[0], first(o), (16, 32, 4096, 128)).set_ragged_offset(
            offsets(o)
        )
        return frontend.peer([peer], o.transpose(1, 2))

    given = t | {"starts": integers(starts)}
    return Workload(
        graph=f"""{declare(given)}
            o = attention(q, k, v, causal=true, q_offsets=starts, kv_offsets=starts,
                          max_queries=4096, max_keys=4096)
            output tokens = transpose(o, order=[0,2,1,3])""",
        inputs=given,
        expected={"tokens": expected.transpose(1, 2)},
        frontend=on_frontend,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "attention_fp8": fp8,
    "decode_paged": paged,
    "attention_packed": packed,
}

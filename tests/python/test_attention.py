"""Attention's options and gradients against PyTorch in f64."""

import pytest
import torch
import torch.nn.functional as F

B, H, SQ, SKV, D, DV = 2, 6, 5, 140, 8, 3
ROW, COLUMN = torch.arange(SQ)[:, None], torch.arange(SKV)
Q_LENGTHS, KV_LENGTHS = torch.tensor([5, 2]), torch.tensor([77, 140])
SLOPES = 2.0 ** -torch.tensor([2.0, 4, 6, 8, 1, 3]).double()


def per_sample(x):
    return x[:, None, None, None]


def tensors():
    torch.manual_seed(0)
    shapes = {
        "q": (B, H, SQ, D),
        "k": (B, 2, SKV, D),
        "v": (B, 3, SKV, DV),
        "do": (B, H, SQ, DV),
        "bias": (B, 1, 1, SKV),
        "sink": (H,),
    }
    t = {name: torch.randn(shape).double() for name, shape in shapes.items()}
    t["mask"] = torch.rand(H, SQ, SKV) < 0.5
    t["blocks"] = torch.tensor([True, False, False, True]).view(B, 1, 1, 2)
    t["q_lengths"], t["kv_lengths"] = Q_LENGTHS.int(), KV_LENGTHS.int()
    return t


def run(sednn, t, options, gradients=("q", "k", "v")):
    types = {torch.float64: "f64", torch.int32: "i32", torch.bool: "bool"}
    results = [f"d{name}" for name in gradients]
    lines = [
        *(f"input {n}: {types[x.dtype]}{list(x.shape)}" for n, x in t.items()),
        f"o, lse = attention(q, k, v, {options})",
        f"{', '.join(results)} = attention_backward(do, q, k, v, o, lse, {options})",
        *(f"output {name}" for name in ["o", *results]),
    ]
    graph = sednn.graph("\n".join(lines))
    return sednn.run(graph, t, "--device", "cpu", "--check")


def with_gradients(function, t, names=("q", "k", "v")):
    t = {n: x.clone().requires_grad_(n in names) for n, x in t.items()}
    o = function(t)
    gradients = torch.autograd.grad(o, [t[name] for name in names], t["do"])
    return {"o": o, **{f"d{n}": g for n, g in zip(names, gradients, strict=True)}}


def repeated(t):
    return t["k"].repeat_interleave(3, 1), t["v"].repeat_interleave(2, 1)


def sdpa(t, mask):
    return F.scaled_dot_product_attention(t["q"], *repeated(t), attn_mask=mask)


def by_hand(t, modify=lambda s: s, weigh=lambda s: s.softmax(-1)):
    k, v = repeated(t)
    return weigh(modify(t["q"] @ k.mT / D**0.5)) @ v


def with_sink(t):
    sink = t["sink"].view(1, H, 1, 1).expand(B, H, SQ, 1)
    return by_hand(t, weigh=lambda s: torch.cat([s, sink], -1).softmax(-1)[..., :-1])


def within_lengths():
    shift = per_sample(KV_LENGTHS - Q_LENGTHS)
    return (per_sample(Q_LENGTHS) > ROW) & (ROW + shift >= COLUMN)


OPTIONS = {
    "causal=true, bottom_right=true": lambda t: sdpa(t, COLUMN <= ROW + SKV - SQ),
    "window=2, lookahead=3": lambda t: sdpa(t, (COLUMN > ROW - 2) & (COLUMN < ROW + 4)),
    "kv_lengths=kv_lengths": lambda t: sdpa(t, per_sample(KV_LENGTHS) > COLUMN),
    "q_lengths=q_lengths, kv_lengths=kv_lengths, causal=true, bottom_right=true": (
        lambda t: sdpa(t, within_lengths())
    ),
    "mask=mask": lambda t: sdpa(t, t["mask"]),
    "block_mask=blocks": lambda t: sdpa(t, t["blocks"][..., COLUMN // 128]),
    "alibi=true": lambda t: sdpa(t, SLOPES.view(1, H, 1, 1) * (COLUMN - ROW)),
    "bias=bias": lambda t: sdpa(t, t["bias"]),
    "sink=sink": with_sink,
    "keep=mask, dropout=0.2": lambda t: by_hand(
        t, weigh=lambda s: s.softmax(-1) * t["mask"] / 0.8
    ),
    "score_mod={mul(tanh(div(score, 1.5)), 1.5)}, bias=bias": lambda t: by_hand(
        t, lambda s: (s / 1.5).tanh() * 1.5 + t["bias"]
    ),
    "score_mod={mul(score, cos(sub(key, add(query, aux0))))}, aux0=bias": lambda t: (
        by_hand(t, lambda s: s * (COLUMN - ROW - t["bias"]).cos())
    ),
}


@pytest.mark.parametrize("options", OPTIONS)
def test_option(sednn, options):
    t = tensors()
    names = ("q", "k", "v", *(n for n in ("bias", "sink") if f"{n}={n}" in options))
    want = with_gradients(OPTIONS[options], t, names)
    got = run(sednn, t, options, names)
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-12)


def test_packed_queries_and_shared_pages(sednn):
    t = tensors()
    t["q"], t["do"] = t["q"][:1], t["do"][:1]
    t["k"], t["v"] = torch.randn(4, 2, 3, D).double(), torch.randn(4, 3, 3, DV).double()
    t["at"] = torch.tensor([0, 2, 5]).int()
    t["pages"] = torch.tensor([[3, 0], [3, 1]]).int()

    def sample_by_sample(t):
        parts = []
        for b, pages in enumerate(t["pages"]):
            k, v = (t[n][pages].transpose(0, 1).flatten(1, 2)[None] for n in "kv")
            q = t["q"][:, :, t["at"][b] : t["at"][b + 1]]
            parts.append(sdpa({"q": q, "k": k, "v": v}, None))
        return torch.cat(parts, 2)

    got = run(sednn, t, "q_offsets=at, k_pages=pages, v_pages=pages")
    want = with_gradients(sample_by_sample, t)
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-12)


def test_fp8_with_every_scale(sednn):
    """Each scale is a different power of 2, so one in the wrong place shows."""
    torch.manual_seed(0)
    fp8 = torch.float8_e4m3fn
    real = {name: torch.randn(1, 2, 24, 16) for name in ("q", "k", "v", "do")}
    scale = {"q": 2, "k": 4, "v": 8, "do": 16, "o": 32, "s": 256, "dp": 128}
    scale |= {"dq": 64, "dk": 0.5, "dv": 0.25}
    stored = {name: (x * scale[name]).to(fp8) for name, x in real.items()}
    t = {name: x.double() / scale[name] for name, x in stored.items()}

    def scales(up, down):
        return ", ".join(
            [f"scale_{name}={scale[name]}" for name in up.split()]
            + [f"descale_{name}={1 / scale[name]}" for name in down.split()]
        )

    results = "dq, dk, dv, amax_dq, amax_dk, amax_dv, amax_dp"
    lines = [
        *(f"input {name}: f8e4m3[1,2,24,16]" for name in stored),
        f"o, lse, amax_s, amax_o = attention(q, k, v, {scales('s o', 'q k v s')})",
        f"{results} = attention_backward(do, q, k, v, o, lse, "
        f"{scales('s dp dq dk dv', 'q k v s o do dp')})",
        *(f"output {name}" for name in ["o", "amax_s", "amax_o", *results.split(", ")]),
    ]
    got = sednn.run(sednn.graph("\n".join(lines)), stored, "--device", "cpu", "--check")

    want = with_gradients(
        lambda t: F.scaled_dot_product_attention(t["q"], t["k"], t["v"]), t
    )
    p = (t["q"] @ t["k"].mT / 4).softmax(-1)
    dp = p * (t["do"] @ t["v"].mT - (t["do"] * want["o"]).sum(-1, keepdim=True)) / 4
    for name, x in {**want, "s": p, "dp": dp}.items():
        assert got[f"amax_{name}"] == pytest.approx(x.abs().max().item(), rel=0.08)
    for name, x in want.items():
        assert (got[name].double() / scale[name] - x).norm() < 0.08 * x.norm()

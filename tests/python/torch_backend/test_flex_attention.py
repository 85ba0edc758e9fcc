"""`flex_attention` becomes sednn's attention, and is held to its definition in f64."""

import math

import pytest
import torch
from eager_comparison import compiled
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import (
    BlockMask,
    and_masks,
    create_block_mask,
    flex_attention,
    or_masks,
)
from torch.utils.checkpoint import checkpoint

import sednn
import sednn.torch

pytestmark = pytest.mark.filterwarnings("ignore:return_lse", "ignore:flex_attention")

B, H, SQ, SKV = 2, 4, 9, 13


@pytest.fixture(autouse=True)
def gradients_on_the_cpu(monkeypatch):
    """PyTorch refuses them before a backend sees the call, since its own has none."""
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)


def leaves(device, *shapes, dtype=torch.float32):
    return [torch.randn(s, device=device).to(dtype).requires_grad_() for s in shapes]


def operands(device, queries=SQ, keys=SKV, heads=H, dtype=torch.float32):
    shapes = (B, H, queries, 16), (B, heads, keys, 16), (B, heads, keys, 32)
    return leaves(device, *shapes, dtype=dtype)


def spelled_out(q, k, v, score_mod=None, mask_mod=None, scale=0.25):
    """o and lse."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT * scale
    steps = (torch.arange(n, device=q.device) for n in scores.shape)
    where = torch.meshgrid(*steps, indexing="ij")
    scores = score_mod(scores, *where) if score_mod else scores
    if mask_mod:
        scores = scores.masked_fill(~mask_mod(*where), -math.inf)
    sees_any = (scores > -math.inf).any(-1, keepdim=True)
    weights = torch.where(sees_any, scores, 0).softmax(-1) * sees_any
    return weights @ v, scores.logsumexp(-1)


def assert_same(got, want, inputs, bound=1e-4):
    """The results, and the gradients of one random loss."""
    given = [torch.randn_like(y) for y in got]
    slopes = [
        torch.autograd.grad(ys, inputs, given, materialize_grads=True) if inputs else ()
        for ys in (got, [y.to(x.dtype) for x, y in zip(got, want, strict=True)])
    ]
    for x, y in zip((*got, *slopes[0]), (*want, *slopes[1]), strict=True):
        assert x.shape == y.shape
        assert (x - y).double().norm() <= bound * y.double().norm()


def check(qkv, score_mod=None, mask_mod=None, tables=(), size=128, bound=1e-4):
    q, k, _ = qkv
    blocks = mask_mod and create_block_mask(
        mask_mod, B, H, q.shape[2], k.shape[2], q.device, size
    )
    call = compiled(flex_attention, dynamic=False, fullgraph=True)
    o = call(*qkv, score_mod, blocks, enable_gqa=True)
    want = spelled_out(*qkv, score_mod, mask_mod)[0]
    assert o.dtype == q.dtype
    assert_same([o], [want], [*qkv, *tables], bound)


def attention_lines(function, *inputs):
    found = sednn.torch.explain(function, *inputs)
    assert not found.fallbacks
    lines = "".join(map(str, found.forward + found.backward)).splitlines()
    return [line for line in lines if "= attention" in line]


def causal(b, h, i, j):
    return i >= j


def in_place(s, b, h, i, j):
    distance = i - j
    distance *= 2
    return s + distance.abs() * 0.1


@pytest.mark.parametrize(
    "score_mod",
    [
        None,
        lambda s, b, h, i, j: 3 * torch.tanh(s / 3),
        lambda s, b, h, i, j: s + torch.exp2(-8 * (h + 1) / H) * (j - i),
        lambda s, b, h, i, j: torch.where(i + b >= j, s, -math.inf),
        lambda s, b, h, i, j: s * ((j - i) // 3) / 4 + (j - i) % 4,
        lambda s, b, h, i, j: s + torch.div(j - i, 3, rounding_mode="trunc"),
        lambda s, b, h, i, j: s.clamp(-1, 1) ** 2 + ((j - i) * 0.7).long() * (i > 2),
        in_place,
    ],
)
def test_functions_of_the_score(device, score_mod):
    check(operands(device), score_mod)


def test_captured_tensors_are_read_as_pytorch_does_and_get_gradients(device):
    table, bias, gain = tables = leaves(device, (H, SKV), (B, SQ, 2), ())
    ids = torch.randint(-2, 2, (SKV,), device=device, dtype=torch.int32)

    def score_mod(s, b, h, i, j):
        return s * gain + table[h, j - i] * table[0, j] + bias[b, i, ids[j]] * s

    check(operands(device, heads=2), score_mod, tables=tables)


def test_t5s_buckets_of_relative_positions(device):
    (table,) = leaves(device, (16, H))

    def score_mod(s, b, h, i, j):
        distance = (j - i).abs()
        far = 4 + (torch.log(distance.clamp(min=1).float() / 4) / 0.45).to(torch.long)
        bucket = torch.where(distance < 4, distance, far.clamp(max=7))
        return s + table[(j > i).to(torch.long) * 8 + bucket, h]

    check(operands(device), score_mod, tables=[table])


def test_work_on_a_whole_table_is_done_before_the_attention(device):
    qkv, (table,) = operands(device), leaves(device, (SKV, H))
    call = compiled(flex_attention)
    o = call(*qkv, lambda s, b, h, i, j: s + table.softmax(0).T[h][j])
    want, _ = spelled_out(*qkv, lambda s, b, h, i, j: s + table.softmax(0).T[h, j])
    assert_same([o], [want], [*qkv, table])


@pytest.mark.parametrize("size", [128, 256, 64, (128, 32)])
def test_a_block_mask_of_documents(device, size):
    ids = torch.randint(3, (B, 300), device=device).sort().values
    is_global = torch.rand(300, device=device) < 0.02
    mask_mod = or_masks(
        and_masks(causal, lambda b, h, i, j: ids[b, i] == ids[b, j]),
        lambda b, h, i, j: is_global[j] & (i // 50 == h),
    )
    check(operands(device, 270, 300), mask_mod=mask_mod, size=size)


@pytest.mark.parametrize("size", [128, 256, 64])
def test_only_the_listed_blocks_are_visible(device, size):
    """Eager PyTorch ignores the lists. Its kernels follow them, as sednn does."""
    counts = torch.tensor([[[1, 0]]], dtype=torch.int32, device=device)
    indices = torch.tensor([[[[1, 0], [0, 1]]]], dtype=torch.int32, device=device)
    lengths = (2 * size - 3, 2 * size - 1)
    blocks = BlockMask.from_kv_blocks(
        counts, indices, 1 - counts, indices, size, seq_lengths=lengths
    )
    qkv = operands(device, *lengths)
    o = compiled(flex_attention)(*qkv, block_mask=blocks)
    want, _ = spelled_out(*qkv, mask_mod=lambda b, h, i, j: i // size != j // size)
    assert_same([o], [want], qkv)


@pytest.mark.parametrize("used", [slice(0, 2), slice(1, 2)])
def test_a_scale_and_lse_with_its_gradient(device, used):
    qkv, (table,) = operands(device, heads=1), leaves(device, (SKV,))

    def score_mod(s, b, h, i, j):
        return s * table[j]

    def attend(*qkv):
        options = {"scale": 0.4, "enable_gqa": True, "return_lse": True}
        return flex_attention(*qkv, score_mod, **options)[used]

    want = spelled_out(*qkv, score_mod, scale=0.4)[used]
    assert_same(compiled(attend)(*qkv), want, [*qkv, table])


def test_bf16_under_autocast_and_keys_that_the_batch_shares(device):
    q, k, v = leaves(device, (B, H, SQ, 16), *[(1, H, SKV, 16)] * 2)
    blocks = create_block_mask(causal, B, None, SQ, SKV, device)
    with torch.autocast(device, torch.bfloat16):
        o = compiled(flex_attention)(q, k, v, block_mask=blocks)
    assert o.dtype == torch.bfloat16
    assert_same([o], spelled_out(q, k, v, mask_mod=causal)[:1], [q, k, v], 2e-2)


def test_it_agrees_with_eager_in_values_and_strides(device):
    q, k, v = (torch.randn(B, SQ, H, 16, device=device).transpose(1, 2) for _ in "qkv")
    blocks = create_block_mask(lambda b, h, i, j: i > j, None, None, SQ, SQ, device)
    arguments = (q, k, v, lambda s, b, h, i, j: s + i - j, blocks)
    got = compiled(flex_attention)(*arguments, return_lse=True)
    want = flex_attention(*arguments, return_lse=True)
    torch.testing.assert_close(got, want, check_stride=True)


@pytest.mark.parametrize("dynamic", [None, True])
def test_lengths_and_captured_numbers_may_change(device, dynamic):
    call = compiled(flex_attention, dynamic=dynamic, fullgraph=True)

    def run(length, width):
        qkv, (table,) = operands(device, length, length), leaves(device, (length,))

        def score_mod(s, b, h, i, j):
            return torch.tanh(s / 2) * 2 + table[j - i]

        def mask_mod(b, h, i, j):
            return (i - j).abs() < width

        blocks = create_block_mask(mask_mod, None, None, length, length, device)
        o = call(*qkv, score_mod, blocks)
        assert_same([o], spelled_out(*qkv, score_mod, mask_mod)[:1], [*qkv, table])

    run(9, 3)
    run(140, 5)
    run(131, 4)


def test_it_stays_whole_inside_a_checkpoint():
    def attend(q, k, v):
        return checkpoint(flex_attention, q, k, v, in_place, use_reentrant=False)

    qkv = operands("cpu")
    assert_same([compiled(attend)(*qkv)], spelled_out(*qkv, in_place)[:1], qkv)


def test_the_op_gets_plain_functions():
    ids = torch.arange(SKV) // 4
    mask_mod = and_masks(causal, lambda b, h, i, j: ids[i] == ids[j // 2])
    blocks = create_block_mask(mask_mod, None, None, SQ, SKV, "cpu")
    lines = attention_lines(
        lambda *qkv: flex_attention(*qkv, block_mask=blocks), *operands("cpu")
    )
    assert len(lines) == 2
    for line in lines:
        assert "block_mask=" in line and "score_mod" not in line
        assert (
            "mask_mod={logical_and(cmp_ge(query, key), cmp_eq(lookup(aux0, query), "
            "lookup(aux0, floor(div(key, 2)))))}"
        ) in line
    for line in attention_lines(flex_attention, *operands("cpu")):
        assert "mask" not in line and "score_mod" not in line


TABLES = [torch.randn(SKV) for _ in range(5)]


def too_long(s, b, h, i, j):
    for _ in range(130):
        s = s.sin() + j
    return s


@pytest.mark.parametrize(
    ("score_mod", "reason"),
    [
        (lambda s, b, h, i, j: s.atan(), "score_mod, aten.atan.default has no trans"),
        (lambda s, b, h, i, j: s + sum(t[j] for t in TABLES), "read 5 tensors"),
        (lambda s, b, h, i, j: s + (TABLES[0] * j).sum(), "more than a number"),
        (lambda s, b, h, i, j: s + (i & j), "bits of integers"),
        (lambda s, b, h, i, j: s - s.detach(), "score_mod calls detach"),
        (too_long, "past the limit of 256"),
    ],
)
def test_what_cannot_be_translated_stays_with_pytorch(score_mod, reason):
    qkv = [x.detach() for x in operands("cpu")]
    found = sednn.torch.explain(lambda *qkv: flex_attention(*qkv, score_mod), *qkv)
    (fallback,) = (x for x in found.fallbacks if x.op == "flex_attention")
    assert reason in fallback.reason


def test_a_fallback_gives_pytorchs_gradients():
    def score_mod(s, b, h, i, j):
        return s.atan()

    qkv = operands("cpu")
    o = compiled(flex_attention, strict=False)(*qkv, score_mod)
    assert_same([o], spelled_out(*qkv, score_mod)[:1], qkv)

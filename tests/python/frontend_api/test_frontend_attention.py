"""The attention nodes, against PyTorch's plain mathematics."""

import functools

import pytest
import torch
from frontend_script import FLOAT, Script, close, randn

import sednn.frontend as cudnn

B, H, SQ, SKV, D = 2, 4, 8, 12, 16
NEAR = {"rtol": 5e-3, "atol": 5e-3}  # cuDNN computes f32 attention in TF32.
FP8 = torch.float8_e4m3fn
QUERY, KEY = torch.arange(SQ)[:, None], torch.arange(SKV)
Q_LENGTHS, KV_LENGTHS = [5, 8], [12, 7]
CONSTANT = cudnn.scalar_type.COMPILE_TIME_CONST


def operands(keys=SKV):
    dims = ((B, H, SQ, D), (B, 2, keys, D), (B, 2, keys, D))
    return [(randn(*d, seed=i) / 2).requires_grad_() for i, d in enumerate(dims)]


def attend(q, k, v, scale=1.0, modify=None, visible=None, sink=None, keep=1):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = scale * q @ k.mT
    scores = modify(scores) if modify else scores
    scores = scores if visible is None else scores.masked_fill(~visible, -1e30)
    extra = [] if sink is None else [sink.expand(*scores.shape[:3], 1)]
    lse = torch.cat([scores, *extra], -1).logsumexp(-1, keepdim=True)
    weights = (scores - lse).exp() * keep
    return (weights if visible is None else weights * visible) @ v, lse


def ints(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype).view(-1, 1, 1, 1)


def padding(s):
    return {
        "use_padding_mask": True,
        "seq_len_q": s.input(ints(Q_LENGTHS)),
        "seq_len_kv": s.input(ints(KV_LENGTHS)),
    }


UNPADDED = (ints(Q_LENGTHS) > QUERY) & (ints(KV_LENGTHS) > KEY)


def check(device, options, backward=None, **reference):
    """Runs `sdpa` and `sdpa_backward` with the keywords that `options(script)` gives."""
    qkv, do = operands(), randn(B, H, SQ, D, seed=9)
    want, want_lse = attend(*qkv, **reference)
    s = Script(device)
    o, lse = s.run(*s.g.sdpa(*map(s.input, qkv), generate_stats=True, **options(s)))
    close(o, want, **NEAR)
    close(lse.clamp(min=-1e30), want_lse, **NEAR)

    s = Script(device)
    keywords = options(s) | (backward(s) if backward else {})
    gradients = s.g.sdpa_backward(*map(s.input, (*qkv, o, do, lse)), **keywords)
    for got, wanted in zip(
        s.run(*gradients), torch.autograd.grad(want, qkv, do), strict=True
    ):
        close(got, wanted, **NEAR)


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({}, None),
        ({"use_causal_mask": True}, KEY <= QUERY),
        ({"use_causal_mask_bottom_right": True}, KEY <= QUERY + 4),
        (
            {"use_causal_mask": True, "sliding_window_length": 3},
            (KEY <= QUERY) & (KEY > QUERY - 3),
        ),
        ({"diagonal_alignment": cudnn.diagonal_alignment.BOTTOM_RIGHT}, None),
        (
            {
                "diagonal_alignment": cudnn.diagonal_alignment.BOTTOM_RIGHT,
                "diagonal_band_left_bound": 2,
                "diagonal_band_right_bound": 1,
                "attn_scale": 0.3,
            },
            (KEY <= QUERY + 5) & (KEY > QUERY + 2),
        ),
    ],
)
def test_bands(device, options, visible):
    deterministic = lambda s: {"use_deterministic_algorithm": True}  # noqa: E731
    check(
        device,
        lambda s: options,
        deterministic,
        visible=visible,
        scale=options.get("attn_scale", 1),
    )


def test_padding_and_a_scale_passed_by_value(device):
    check(
        device,
        lambda s: padding(s) | {"attn_scale": s.number(0.5)},
        scale=0.5,
        visible=UNPADDED,
    )


def test_alibi(device):
    slopes = 2.0 ** (-2 * torch.arange(1.0, 5)).view(H, 1, 1)
    check(
        device,
        lambda s: {"use_alibi_mask": True, "use_causal_mask": True},
        modify=lambda scores: scores + slopes * (KEY - QUERY),
        visible=KEY <= QUERY,
    )


def test_bias_sink_and_their_gradients(device):
    qkv, do = operands(), randn(B, H, SQ, D, seed=9)
    bias, sink = (
        randn(1, H, SQ, SKV).requires_grad_(),
        randn(1, H, 1, 1).requires_grad_(),
    )
    want, _ = attend(*qkv, modify=bias.add, sink=sink)
    s = Script(device)
    tensors, options = (
        list(map(s.input, qkv)),
        {"bias": s.input(bias), "sink_token": s.input(sink)},
    )
    o, lse = s.g.scaled_dot_product_flash_attention(
        *tensors, is_inference=False, **options
    )
    dbias, dsink = (s.g.tensor_like(tensor) for tensor in options.values())
    gradients = s.g.scaled_dot_product_flash_attention_backward(
        *tensors, o, s.input(do), lse, dBias=dbias, dSink_token=dsink, **options
    )
    wanted = want, *torch.autograd.grad(want, (*qkv, bias, sink), do)
    for got, reference in zip(s.run(o, *gradients, dbias, dsink), wanted, strict=True):
        close(got, reference, **NEAR)


def test_row_maximum_and_sum(device):
    s, (q, k, v) = Script(device), operands()
    largest, total = (s.g.tensor([B, H, SQ, 1], [H * SQ, SQ, 1, 1]) for _ in range(2))
    _, no_stats = s.g.sdpa(
        *map(s.input, (q, k, v)),
        generate_stats=False,
        score_max=largest,
        score_sum_exp=total,
    )
    assert no_stats is None
    largest, total = s.run(largest, total)
    scores = q @ k.repeat_interleave(2, 1).mT
    close(largest, scores.amax(-1, keepdim=True), **NEAR)
    close(total, (scores - largest).exp().sum(-1, keepdim=True), **NEAR)


def test_dropout_follows_the_dumped_mask(device):
    def options(s, offset=7):
        seed, offset = (s.input(ints([n], torch.int64)) for n in (2**40, offset))
        return {"dropout": (0.25, seed, offset)}

    def dumped(offset):
        s = Script(device)
        dump = s.g.tensor_like(s.buffer(torch.empty(B, H, SQ, SKV)))
        s.g.sdpa(
            *map(s.input, operands()),
            generate_stats=False,
            rng_dump=dump,
            **options(s, offset),
        )
        return s.run(dump)

    mask = dumped(7)
    assert 0.68 < mask.mean() < 0.82
    assert not torch.equal(mask, dumped(8))
    check(device, options, keep=mask / 0.75)


def test_dropout_with_the_callers_mask(device):
    mask = (randn(B, H, SQ, SKV) > 0).float()
    check(
        device,
        lambda s: {"dropout": (s.input(mask), s.number(2))},
        lambda s: {"dropout": (s.input(mask), s.number(2), s.number(0.5))},
        keep=2 * mask,
    )


def test_block_mask(device):
    s, (q, k, v) = Script(device), operands(keys=300)
    bits = torch.tensor([1, 2, 4, 3, 5, 6, 7, 0b11111010], dtype=torch.uint8).view(
        B, H, 1, 1
    )
    o, _ = s.g.sdpa(
        *map(s.input, (q, k, v)), block_mask=s.input(bits), generate_stats=False
    )
    visible = (bits >> (torch.arange(300) // 128)) & 1 == 1
    close(s.run(o), attend(q, k, v, visible=visible)[0], **NEAR)


@pytest.mark.parametrize("cap", ["constant", "by value"])
def test_soft_capping(device, cap):
    def options(s):
        limit = s.number(0.7) if cap == "by value" else s.g.tensor_scalar(0.7, CONSTANT)
        return {"score_mod": lambda g, x: g.mul(g.tanh(g.div(x, limit)), limit)}

    check(device, options, modify=lambda x: 0.7 * (x / 0.7).tanh())


def test_a_bprop_gives_the_slope(device):
    """It may use the forward callback's tensors, and need not be their derivative."""
    seen = {}

    def forward(g, x):
        seen["x"] = x
        return g.tanh(x)

    def backward(s):
        def bprop(g, dy):
            shown = g.cmp_gt(g.gen_index(dy, 3), s.number(1))
            scaled = g.mul(s.number(3), g.sigmoid_backward(dy, seen["x"]))
            return g.binary_select(scaled, s.number(0), shown)

        return {"score_mod_bprop": bprop}

    def modify(x):
        surrogate = 3 * x.sigmoid() * (KEY > 1)
        return surrogate + (x.tanh() - surrogate).detach()

    check(device, lambda s: {"score_mod": forward}, backward, modify=modify)


def instead_of_the_gradient(other):
    def bprop(g, dy):
        shown = g.cmp_gt(g.gen_index(dy, 3), g.tensor_scalar(1, CONSTANT))
        return g.binary_select(dy, other(g, dy), shown)

    return bprop


@pytest.mark.parametrize(
    "bprop",
    [
        lambda g, dy: g.mul(dy, dy),
        instead_of_the_gradient(lambda g, dy: g.tensor_scalar(2.0, CONSTANT)),
        instead_of_the_gradient(lambda g, dy: g.gen_index(dy, 2)),
    ],
)
def test_a_bprop_must_be_linear(device, bprop):
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="must be linear"):
        check(
            device,
            lambda s: {"score_mod": lambda g, x: g.tanh(x)},
            lambda s: {"score_mod_bprop": bprop},
            modify=torch.tanh,
        )


@pytest.mark.parametrize("hidden_keys", [[3], [1, 3, 4, 8, 10]])
def test_a_score_mod_of_positions_and_tensors(device, hidden_keys):
    """Five tensors are more than attention's function takes."""

    def modify(s, g, scores):
        assert scores.get_dim() == [B, H, SQ, SKV]
        query, key = (
            g.gen_index(scores, axis).set_data_type(torch.int32) for axis in (2, 3)
        )
        half = g.div(query, g.tensor_scalar(2, CONSTANT), cudnn.data_type.INT32)
        shown = g.cmp_ge(key, half).set_data_type(torch.int32)
        for hidden in hidden_keys:
            shown = g.logical_and(shown, g.cmp_neq(key, s.number(hidden, torch.int32)))
        return g.binary_select(scores, g.neg(s.number(1e30)), shown)

    visible = (KEY >= QUERY // 2) & ~torch.isin(KEY, torch.tensor(hidden_keys))
    check(
        device, lambda s: {"score_mod": functools.partial(modify, s)}, visible=visible
    )


@pytest.mark.parametrize("ragged_table", [False, True])
def test_paged_caches(device, ragged_table):
    s, (q, k, v) = Script(device), operands()
    table = torch.tensor([[4, 0, 3], [1, 5, 2]], dtype=torch.int32)
    pools = [
        x.unflatten(2, (3, 4)).transpose(1, 2).flatten(0, 1)[table.flatten().argsort()]
        for x in (k, v)
    ]
    pages = s.input(table.view(B, 1, 3, 1))
    if ragged_table:
        pages.set_ragged_offset(s.input(ints([1, 4, 6])))
        s.pack[pages] = s.buffer(ints([9, 4, 0, 3, 1, 5]))
    o, _ = s.g.sdpa(
        *map(s.input, (q, *pools)),
        paged_attention_k_table=pages,
        paged_attention_v_table=pages,
        paged_attention_max_seq_len_kv=SKV,
        generate_stats=False,
        **padding(s),
    )
    close(s.run(o), attend(q, k, v, visible=UNPADDED)[0], **NEAR)


def packed(x, starts, lengths, tokens):
    """[tokens, heads, size], with NaN where no sample lies."""
    rows = torch.full((tokens, x.shape[1], x.shape[3]), torch.nan)
    for sample, start, length in zip(x.detach(), starts, lengths, strict=False):
        rows[start : start + length] = sample[:, :length].transpose(0, 1)
    return rows


@pytest.mark.parametrize(
    "ragged", ["q k v o do lse dq dk dv", "q k v o do dq dk dv", "o v dq dk"]
)
def test_ragged_tensors(device, ragged):
    """The buffers hold fewer tokens than the dims say, and there are gaps."""
    qkv, do = operands(), randn(B, H, SQ, D, seed=9)
    o, lse = attend(*qkv, visible=UNPADDED)
    lse = lse.where(lse > -1e30, 0)
    names = ("q", "k", "v", "o", "do", "lse", "dq", "dk", "dv")
    dense = dict(
        zip(names, (*qkv, o, do, lse, *torch.autograd.grad(o, qkv, do)), strict=True)
    )

    def stored(name):
        if name not in ragged.split():
            return dense[name].detach(), None
        of_keys = name[-1] in "kv"
        starts, lengths = (
            ([0, 13, 21], KV_LENGTHS) if of_keys else ([1, 6, 14], Q_LENGTHS)
        )
        rows = packed(dense[name], starts, lengths, starts[-1] + 1)
        return rows, ints(starts, torch.int64) * rows.stride(0)

    def describe(s, name, tensor=None):
        buffer, offsets = stored(name)
        if tensor is None:
            tensor = s.input(buffer)
        else:
            s.pack[tensor] = s.buffer(buffer).fill_(torch.nan)
        tensor.set_dim(dense[name].shape).set_stride(buffer.stride())
        if offsets is not None:
            token, head, _ = buffer.stride()
            tensor.set_stride([token * dense[name].shape[2], head, token, 1])
            tensor.set_ragged_offset(s.input(offsets))
        return tensor

    for method, inputs, outputs, options in (
        ("sdpa", "q k v", "o lse", {"generate_stats": True}),
        (
            "sdpa_backward",
            "q k v o do lse",
            "dq dk dv",
            {"max_total_seq_len_q": 15, "max_total_seq_len_kv": 32},
        ),
    ):
        s = Script(device)
        tensors = [describe(s, name) for name in inputs.split()]
        results = getattr(s.g, method)(*tensors, **padding(s), **options)
        results = [
            describe(s, *pair) for pair in zip(outputs.split(), results, strict=True)
        ]
        for name, got in zip(outputs.split(), s.run(*results), strict=True):
            close(
                got.where(~got.isneginf(), 0), stored(name)[0], equal_nan=True, **NEAR
            )

    s.pack[results[0]] = s.pack[results[0]].data_ptr()
    with pytest.raises(
        cudnn.cudnnGraphNotSupportedError, match="ragged, so it needs an array"
    ):
        s.execute()


def ragged_keys(device, key_offsets, value_offsets, computed=False):
    """A built script whose values lie at the tokens 0 and 12 of 20, as its keys do."""
    s, (q, k, v) = Script(device), operands()
    tensors = [s.input(q)]
    for x, offsets in ((k, key_offsets), (v, value_offsets)):
        shape = {"dim": x.shape, "stride": [SKV * TOKEN, D, TOKEN, 1]}
        rows = packed(x, [0, 12], KV_LENGTHS, 20)
        starts = s.input(ints(offsets))
        if computed:
            starts = s.g.identity(starts).set_data_type(cudnn.data_type.INT32)
        tensors.append(s.input(rows, ragged_offset=starts, **shape))
    o = s.g.sdpa(*tensors, generate_stats=False, **padding(s))[0].set_output(True)
    s.pack[o] = torch.zeros(q.shape, device=device)
    s.g.build([cudnn.heur_mode.A])
    return s, tensors[2], o


TOKEN = 2 * D
OFFSETS = [0, 12 * TOKEN, 20 * TOKEN]
MISPLACED = {
    "is token 13, but": (OFFSETS, [0, 13 * TOKEN, 20 * TOKEN]),
    "no multiple of a token": (OFFSETS, [0, 12 * TOKEN + 1, 20 * TOKEN]),
    "is negative": [[-TOKEN, 12 * TOKEN, 20 * TOKEN]] * 2,
    "leaves 3 tokens for a length": [[0, 3 * TOKEN, 20 * TOKEN]] * 2,
    "past the array's 20 tokens": [[0, 19 * TOKEN, 40 * TOKEN]] * 2,
}


@pytest.mark.parametrize("message", MISPLACED)
def test_offsets_that_misplace_a_sample_raise_or_on_a_gpu_give_nan(device, message):
    s, _, o = ragged_keys(device, *MISPLACED[message])
    if device == "cpu":
        with pytest.raises(ValueError, match=message):
            s.execute()
        assert not s.pack[o].any()
        # As on a GPU, the host does not look at offsets that a node computes.
        s, _, o = ragged_keys(device, *MISPLACED[message], computed=True)
    s.execute()
    assert s.pack[o].isnan().all()


def test_a_ragged_array_must_have_the_declared_rows(device):
    s, v, o = ragged_keys(device, OFFSETS, OFFSETS)
    rows = s.pack[v]
    for view in (rows, rows.flatten(), rows.transpose(0, 1), rows.view(torch.uint8)):
        s.pack[o].zero_()
        s.g.execute(s.pack | {v: view}, s.workspace())
        close(s.pack[o], attend(*operands(), visible=UNPADDED)[0], **NEAR)
    for wrong in (rows.transpose(0, 1).contiguous(), rows.view(torch.int32)):
        with pytest.raises(ValueError, match="is declared"):
            s.g.execute(s.pack | {v: wrong}, s.workspace())


def relative_error(got, want):
    return ((got.float() - want).norm() / want.norm()).item()


def test_fp8_and_its_gradients(device):
    def scales(s, *values):
        return [s.input(torch.full([1] * 4, float(v))) for v in values]

    stored = [
        (x.detach() * n).to(FP8) for x, n in zip(operands(), (2, 4, 8), strict=True)
    ]
    qkv = [
        (x.float() / n).requires_grad_() for x, n in zip(stored, (2, 4, 8), strict=True)
    ]
    do = (16 * randn(B, H, SQ, D, seed=9)).to(FP8)
    want, want_lse = attend(*qkv, scale=0.5, visible=KEY <= QUERY)
    options = {"attn_scale": 0.5, "use_causal_mask": True}

    s = Script(device, io=FP8)
    factors = scales(s, 1 / 2, 1 / 4, 1 / 8, 1 / 256, 256, 32)
    o, lse, amax_s, amax_o = s.run(
        *s.g.sdpa_fp8(*map(s.input, stored), *factors, generate_stats=True, **options)
    )
    assert relative_error(o, 32 * want) < 0.06
    close(lse, want_lse, **NEAR)
    assert amax_s.item() == pytest.approx(1)
    assert amax_o.item() == pytest.approx(want.abs().max().item(), rel=0.06)

    s = Script(device, io=FP8)
    descales = scales(s, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 16, 1 / 256, 1 / 64)
    results = s.g.sdpa_fp8_backward(
        *map(s.input, (*stored, o, do, lse)),
        *descales,
        *scales(s, 256, 64, 32, 8, 64),
        **options,
    )
    *got, amax_dp = s.run(*results)
    wanted = torch.autograd.grad(want, qkv, do.float() / 16)
    for gradient, amax, scale, reference in zip(
        got[:3], got[3:], (64, 32, 8), wanted, strict=True
    ):
        assert relative_error(gradient, scale * reference) < 0.09
        assert amax.item() == pytest.approx(reference.abs().max().item(), rel=0.09)
    assert 0 < amax_dp.item() < 448 / 64


@pytest.mark.parametrize(
    "options",
    [
        {"left_bound": 3, "right_bound": 0},
        {"sliding_window": 3, "use_causal_mask": True},
    ],
)
def test_fp8_takes_a_band(device, options):
    qkv = [x.detach().to(FP8) for x in operands()]
    want, _ = attend(
        *(x.float() for x in qkv), visible=(KEY <= QUERY) & (KEY > QUERY - 3)
    )
    s = Script(device, io=FP8)
    factors = [
        s.input(torch.full([1] * 4, v)) for v in (1.0, 1.0, 1.0, 1 / 256, 256.0, 1.0)
    ]
    o, *_ = s.g.sdpa_fp8(*map(s.input, qkv), *factors, generate_stats=False, **options)
    assert relative_error(s.run(o), want) < 0.06


def test_mxfp8_and_its_gradients(device):
    def quantized(s, x, along_keys=False):
        """The tensor, its scales, and what they stand for. Scales fill one tile."""
        lines = x.detach().mT if along_keys else x.detach()
        exponents = randn(*lines.shape[:3], 2).round()
        scale = exponents.exp2().repeat_interleave(32, -1)
        tiles = torch.ones(*lines.shape[:2], 32, 4, 4)
        tiles[..., :2, :2] = exponents.exp2().unflatten(2, (2, 32)).transpose(2, 3)
        stored = (lines / scale).to(FP8)
        real = stored.float() * scale
        stored, real = (
            (stored.mT.contiguous(), real.mT) if along_keys else (stored, real)
        )
        descale = s.input(
            tiles.to(torch.float8_e8m0fnu),
            dim=[1, 2, 4, 128] if along_keys else [1, 2, 128, 4],
            stride=[1024, 512, 128, 1] if along_keys else [1024, 512, 4, 1],
            data_type=cudnn.data_type.FP8_E8M0,
            reordering_type=cudnn.tensor_reordering.F8_128x4,
        )
        return s.input(stored), descale, real.requires_grad_()

    q, k, v, do = (randn(1, 2, 64, 64, seed=i) for i in range(4))
    options = {"attn_scale": 0.125, "use_causal_mask": True}
    causal = torch.ones(64, 64, dtype=torch.bool).tril()

    s = Script(device, io=torch.bfloat16)
    tensors, descales, real = zip(
        quantized(s, q), quantized(s, k), quantized(s, v, True), strict=True
    )
    o, lse, amax = s.run(
        *s.g.sdpa_mxfp8(*tensors, *descales, generate_stats=True, **options)
    )
    want, want_lse = attend(*real, scale=0.125, visible=causal)
    assert relative_error(o, want) < 0.01
    close(lse, want_lse, **NEAR)
    assert amax.item() == pytest.approx(want.abs().max().item(), rel=0.01)

    s = Script(device, io=torch.bfloat16)
    rows = [quantized(s, x) for x in (q, k, v, do)]
    (tq, sq, _), (tk, sk, _), (tv, sv, _), (tdo, sdo, _) = rows
    (qt, sqt, _), (kt, skt, _), (dot, sdot, _) = (
        quantized(s, x, True) for x in (q, k, do)
    )
    real = [row[2] for row in rows[:3]]
    want, _ = attend(*real, scale=0.125, visible=causal)
    wide = s.input(want.bfloat16()), s.input(do.bfloat16())
    results = s.g.sdpa_mxfp8_backward(
        *(tq, qt, tk, kt, tv, *wide, tdo, dot, s.input(lse)),
        *(sq, sqt, sk, skt, sv, sdo, sdot),
        **options,
    )
    got = s.run(*results)
    for gradient, amax, reference in zip(
        got[:3], got[3:], torch.autograd.grad(want, real, do), strict=True
    ):
        assert relative_error(gradient, reference) < 0.02
        assert amax.item() == pytest.approx(reference.abs().max().item(), rel=0.02)
        assert results[3].get_data_type() is FLOAT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of generate_stats and is_inference"),
        ({"use_padding_mask": True}, "needs seq_len_q and seq_len_kv"),
        ({"sliding_window_length": 2, "diagonal_band_left_bound": 2}, "not both"),
        ({"use_causal_mask": True, "diagonal_band_right_bound": 2}, "excludes"),
        ({"dropout": (0.5,)}, "dropout must be"),
    ],
)
def test_arguments_that_conflict(options, message):
    s = Script("cpu")
    with pytest.raises(RuntimeError, match=message):
        s.g.sdpa(*map(s.input, operands()), **options)

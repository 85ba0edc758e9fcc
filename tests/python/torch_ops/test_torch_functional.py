import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import sednn
from sednn.torch import attention, layer_norm, rms_norm


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *dims, dtype=torch.float32: (
        torch.randn(dims, dtype=dtype).to(device).requires_grad_()
    )


def with_gradients(function, *arguments, **keywords):
    y = function(*arguments, **keywords)
    dy = torch.arange(1.0, y.numel() + 1, device=y.device).sin().view(y.shape)
    leaves = [a for a in arguments if getattr(a, "requires_grad", False)]
    return y, torch.autograd.grad(y, leaves, dy.to(y.dtype))


def assert_same(ours, theirs, *arguments, **keywords):
    got, want = (with_gradients(f, *arguments, **keywords) for f in (ours, theirs))
    assert_close(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("q", "kv", "bias", "keywords"),
    [
        ((2, 4, 5, 8), (2, 2, 7, 8), None, {"is_causal": True, "enable_gqa": True}),
        ((2, 4, 5, 8), (1, 1, 7, 8), (4, 1, 7), {"scale": 0.7}),
        ((3, 2, 4, 5, 8), (3, 2, 4, 7, 8), (3, 1, 1, 5, 7), {}),
        ((4, 5, 8), (4, 7, 8), (5, 7), {}),
        ((5, 8), (7, 8), None, {}),
        ((5, 8), (3, 7, 8), None, {}),
        ((2, 1, 5, 8), (2, 3, 7, 8), (5, 7), {}),
    ],
)
def test_attention_matches_pytorch(normal, q, kv, bias, keywords):
    arguments = normal(*q), normal(*kv), normal(*kv[:-1], 16), bias and normal(*bias)
    assert_same(attention, F.scaled_dot_product_attention, *arguments, **keywords)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_attention_with_functions(normal, device, is_compiled):
    ids = torch.tensor([0, 0, 1, 1, 0, 2, 2], device=device)
    i, j = torch.arange(5, device=device)[:, None], torch.arange(7, device=device)

    def ours(q, k, v, bias, gain, table):
        return attention(
            *(q, k, v, bias),
            score_mod=lambda score, head, query, key, aux0, aux1: (
                score * aux0 + aux1[head, key - query + 4]
            ),
            mask_mod=lambda query, key, aux2: aux2[query] == aux2[key],
            aux=(gain, table, ids),
        )

    def theirs(q, k, v, bias, gain, table):
        bias = (bias + table[:, j - i + 4]).masked_fill(ids[i] != ids[j], -torch.inf)
        return F.scaled_dot_product_attention(q * gain, k, v, bias)

    shapes = (2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (5, 7), (2, 1, 1, 1), (3, 11)
    call = torch.compile(ours, backend="sednn") if is_compiled else ours
    assert_same(call, theirs, *(normal(*shape) for shape in shapes))


def test_bad_functions_and_masks_are_refused(normal):
    q = normal(2, 3, 5, 8)
    for message, keywords in {
        "up to 4 tensors": {"aux": [q] * 5},
        "no score_mod or mask_mod reads it": {"aux": [q]},
        "must give one bool": {"mask_mod": lambda key: key + 1},
        "must broadcast": {"attn_mask": q.new_zeros(()).expand(4, 1, 5, 5)},
    }.items():
        with pytest.raises(sednn.InvalidArgumentError, match=message):
            attention(q, q, q, **keywords)


def test_attention_combines_its_masks(normal, device):
    q, k, v = (normal(2, 6, 3, 8).transpose(1, 2) for _ in range(3))
    i, j = torch.arange(6, device=device)[:, None], torch.arange(6, device=device)
    mask = (i == j) | (j % 3 != 1)
    lengths = torch.tensor([6, 4], device=device)
    valid = i < lengths.view(2, 1, 1, 1)

    def ours(q, k, v):
        ends = {"q_lengths": lengths, "kv_lengths": lengths}
        o = attention(q, k, v, mask, is_causal=True, window=3, **ends)
        assert o.stride() == q.stride()
        return o

    def theirs(q, k, v):
        visible = mask & (j <= i) & (j > i - 3)
        return F.scaled_dot_product_attention(q, k, v, visible) * valid

    assert_same(ours, theirs, q, k, v)


def test_dropout_follows_the_seed_in_both_directions(normal, device):
    q, k, v = (normal(2, 4, 16, 16) for _ in range(3))
    identity = torch.eye(16, device=device).expand_as(v)  # Shows the weights.

    def ours(q, k, v):
        torch.manual_seed(1)
        return attention(q, k, v, dropout_p=0.25)

    kept = ours(q, k, identity) != 0
    later = attention(q, k, identity, dropout_p=0.25) != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.04)
    assert (kept == later).float().mean().item() == pytest.approx(0.625, abs=0.04)
    assert_same(
        ours, lambda q, k, v: (q @ k.mT / 4).softmax(-1) * kept / 0.75 @ v, q, k, v
    )


def test_autocast_narrows_attention_and_leaves_the_norms(normal, device):
    x, weight = normal(2, 4, 32, 64), normal(64)

    def block(attention, norm, x, weight):
        return norm(attention(x, x, x, is_causal=True), (64,), weight)

    with torch.autocast(device, torch.bfloat16):
        got = with_gradients(block, attention, layer_norm, x, weight)
    want = with_gradients(
        block, F.scaled_dot_product_attention, F.layer_norm, x, weight
    )
    assert got[0].dtype == torch.bfloat16
    for ours, theirs in zip((got[0], *got[1]), (want[0], *want[1]), strict=True):
        assert (ours - theirs).norm() < 2e-2 * theirs.norm()


@pytest.mark.parametrize(
    ("ours", "theirs", "most"),
    [(layer_norm, F.layer_norm, 2), (rms_norm, F.rms_norm, 1)],
)
@pytest.mark.parametrize("shape", [(8,), (3, 8)])
@pytest.mark.parametrize("rows", [4, 0])
def test_norms_match_pytorch(normal, ours, theirs, most, shape, rows):
    x = normal(rows, 3, 17)[..., 1::2]  # Neither dense nor aligned.
    for count in range(most + 1):
        parameters = [normal(*shape) for _ in range(count)]
        assert_same(ours, theirs, x, shape, *parameters, eps=0.1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_rms_norm_has_pytorchs_default_epsilon(normal, dtype):
    x = normal(4, 8, dtype=dtype).detach() * 1e-4
    assert_close(rms_norm(x, (8,)), F.rms_norm(x, (8,)))


def test_a_frozen_weight_and_a_frozen_input(normal):
    x, weight, bias = normal(4, 8), normal(8), normal(8)
    assert_same(layer_norm, F.layer_norm, x, (8,), weight.detach(), bias)
    assert_same(rms_norm, F.rms_norm, x.detach(), (8,), weight)


def samples(normal):
    q, k, bias = normal(2, 5, 4, 8).transpose(1, 2), normal(2, 2, 7, 8), normal(5, 7)
    x, scale = normal(3, 4, 8).transpose(0, 1), normal(8)
    state = torch.tensor([1, 2], device=q.device)
    options = (None, None, None, state, 0.5, True, 3, 0.25)
    leaves = (t.detach().requires_grad_() for t in (q, k, k.clone(), bias))
    return {
        "attention": (*leaves, *options),
        "layer_norm": (x.detach().requires_grad_(), scale, normal(8), 1e-5),
        "rms_norm": (x.detach().requires_grad_(), scale, 1e-5),
    }


@pytest.mark.parametrize("name", ["attention", "layer_norm", "rms_norm"])
def test_opcheck(normal, name):
    arguments = samples(normal)[name]
    forward = getattr(torch.ops.sednn, name).default
    assert set(torch.library.opcheck(forward, arguments).values()) == {"SUCCESS"}

    arguments = [a.detach() if torch.is_tensor(a) else a for a in arguments]
    y, *statistics = forward(*arguments)
    if name == "attention":
        saved, wanted = (y, *statistics, *arguments), [True, False, True, True]
    else:
        saved = (*arguments[:2], *statistics)
        wanted = [True, False, True][: len(arguments) - 1]
    backward = getattr(torch.ops.sednn, f"{name}_backward").default
    results = torch.library.opcheck(backward, (torch.randn_like(y), *saved, wanted))
    assert set(results.values()) == {"SUCCESS"}


def block(x, weight):
    h = layer_norm(x, (8,), weight)
    return rms_norm(attention(h, h, x, is_causal=True), (8,), weight)


def test_gradients_match_finite_differences(normal):
    x, weight = normal(1, 2, 3, 8, dtype=torch.float64), normal(8, dtype=torch.float64)
    assert torch.autograd.gradcheck(block, (x, weight), fast_mode=True)


def test_the_compiler_traces_one_graph_for_changing_sizes(normal):
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same(compiled, block, normal(2, 3, 5, 8), normal(8))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(compiled, block, normal(4, 3, 7, 8), normal(8))


def test_refusals_name_the_cause(normal):
    q, k = normal(1, 4, 5, 8), normal(1, 2, 5, 8)
    with pytest.raises(sednn.InvalidArgumentError, match="needs enable_gqa"):
        attention(q, k, k)
    with pytest.raises(sednn.InvalidArgumentError, match="f16"):
        attention(q, q.half(), q)
    with pytest.raises(sednn.InvalidArgumentError, match=r"\[5\] must end input's"):
        layer_norm(q, (5,))
    with pytest.raises(sednn.InvalidArgumentError, match=r"weight's \[5, 8\]"):
        rms_norm(q, (8,), q[0, 0])
    (slope,) = torch.autograd.grad(rms_norm(q, (8,)).sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        slope.sum().backward()


@pytest.mark.gpu
def test_a_cuda_graph_replays_them_with_fresh_dropout():
    x, weight = torch.randn(2, 4, 64, 8, device="cuda"), torch.randn(8, device="cuda")

    def both():
        return block(x, weight), attention(x, x, x, dropout_p=0.5)

    both()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, dropped = both()
    x.normal_()
    graph.replay()
    first = dropped.clone()
    graph.replay()
    assert_close(y, block(x, weight))
    assert not torch.equal(dropped, first)

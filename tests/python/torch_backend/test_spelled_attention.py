"""Attention that a model spells out runs as the op, and no scores are stored."""

import copy
import math

import pytest
import torch
from eager_comparison import Function, assert_matches_eager, assert_near, compiled, step
from torch.utils.checkpoint import checkpoint

import sednn.torch
from sednn.torch.dynamo.compiler import Compiler

F = torch.nn.functional

# No other tensor in these tests has as many elements as the scores.
B, H, S, D = 2, 4, 7, 8
SCORES = B * H * S * S


def qkv(device="cpu", dtype=torch.float32, heads=H, batch=B, length=S, size=D):
    return [
        torch.randn(batch, length, n, size, device=device, dtype=dtype)
        .transpose(1, 2)
        .requires_grad_()
        for n in (H, heads, heads)
    ]


def text_of(model, *inputs, scores=SCORES, recounts=False, **named):
    """Checks that both passes are the op's and read no scores, and gives their text.

    Beside a bias by head and a mask, the backward counts the keys of hidden rows again.
    """
    found = sednn.torch.explain(model, *inputs, **named)
    assert any(node.op == "attention" for g in found.forward for node in g.nodes)
    if torch.is_grad_enabled():
        ops = {node.op for g in found.backward for node in g.nodes}
        assert "attention_backward" in ops and ("attention" in ops) == recounts
    graphs = (*found.forward, *found.backward)
    for graph in graphs:
        read = [value for node in graph.nodes for value in node.operands]
        for value in (*read, *(port.value for port in graph.outputs)):
            dims = graph.type_of(value).partition("[")[2].rstrip("]").split(",")
            assert math.prod(int(n) for n in dims if n) != scores, graph
    return "\n".join(map(str, graphs))


def plain(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def scaled_query(q, k, v):
    return ((q * 0.3) @ k.mT).softmax(-1) @ v


def merged_heads(q, k, v):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    bias = torch.arange(S, device=q.device, dtype=q.dtype) / 8
    return torch.bmm(torch.baddbmm(bias, q, k.mT, alpha=0.5).softmax(-1), v)


def einsums(q, k, v):
    scores = torch.einsum("bhqd,bhkd->bqhk", q, k) * 0.5
    return torch.einsum("bqhk,bhkd->bqhd", scores.softmax(-1), v)


def causal(q, k, v):
    past = torch.ones(S, S, device=q.device).tril()
    return (q @ k.mT * 0.3).masked_fill(past == 0, -math.inf).softmax(-1) @ v


def capped_in_f32(q, k, v):
    scores = torch.tanh(q @ k.mT * 0.5 / 3) * 3
    return F.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v


def checkpointed(q, k, v):
    return checkpoint(lambda *x: plain(*x).sin(), q, k, v, use_reentrant=False)


@pytest.mark.parametrize(
    "attend", [plain, scaled_query, merged_heads, einsums, causal, capped_in_f32]
)
def test_forms(device, attend):
    inputs = qkv(device)
    assert_matches_eager(Function(attend), *inputs)
    assert ("causal=true" in text_of(attend, *inputs)) == (attend is causal)


def test_inference(device):
    with torch.no_grad():
        assert_matches_eager(Function(causal), *qkv(device))
        text_of(causal, *qkv(device))


def test_a_checkpoint(device):
    inputs = qkv(device)
    assert_matches_eager(Function(checkpointed), *inputs)
    assert "attention_backward" in str(
        sednn.torch.explain(checkpointed, *inputs).backward[0]
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits(device, dtype):
    inputs = qkv(device, dtype)
    assert_matches_eager(Function(capped_in_f32), *inputs, bound=3e-2)
    text_of(capped_in_f32, *inputs)


def test_repeated_heads_are_grouped(device):
    def attend(q, k, v):
        k, v = (x[:, :, None].expand(B, 2, 2, S, D).reshape(B, H, S, D) for x in (k, v))
        return plain(q, k, v)

    inputs = qkv(device, heads=2)
    assert_matches_eager(Function(attend), *inputs)
    assert "broadcast" not in text_of(attend, *inputs)


@pytest.mark.parametrize(
    "fill", [-math.inf, torch.finfo(torch.float32).min, -1e9, -5.0]
)
@pytest.mark.parametrize("added", [False, True], ids=["filled", "added"])
@pytest.mark.parametrize("learned", [False, True], ids=["alone", "with_a_table"])
def test_rows_that_are_wholly_hidden(device, fill, added, learned):
    def attend(q, k, v, table, hidden, bias):
        scores = q @ k.mT * 0.3 + table if learned else q @ k.mT * 0.3
        scores = scores + bias if added else scores.masked_fill(hidden, fill)
        return scores.softmax(-1) @ v

    hidden = torch.rand(B, 1, S, S, device=device) < 0.3
    hidden[0, 0, 2] = True
    table = torch.randn(H, S, S, device=device, requires_grad=True)
    inputs = (*qkv(device), table, hidden, torch.where(hidden, fill, 0.0))
    model = Function(attend)
    got, want = (step(call, model, *inputs) for call in (compiled(model), model))
    torch.testing.assert_close(got, want, equal_nan=True, rtol=1e-4, atol=1e-4)
    text_of(attend, *inputs, recounts=learned)


def test_the_backward_has_the_forwards_dropout(device):
    """With the identity for v, the result shows the mask."""

    def attend(q, k, v):
        return F.dropout((q @ k.mT).softmax(-1), 0.25) @ v

    q, k, _ = qkv(device)
    v = torch.eye(S, D, device=device).repeat(B, H, 1, 1).requires_grad_()
    model = Function(attend)
    fast = compiled(model)
    got = step(fast, model, q, k, v)
    keep = got["output 0"][..., :S] != 0
    assert 0.65 < keep.float().mean() < 0.85
    assert not torch.equal(fast(q, k, v), got["output 0"])
    twin = Function(lambda q, k, v: ((q @ k.mT).softmax(-1) * keep / 0.75) @ v)
    assert_near(got, step(twin, twin, q, k, v), 1e-4)
    assert "state=" in text_of(attend, q, k, v)


def test_sizes_that_change(device):
    """The core declines the last head size, so the backward computes the scores again."""
    model = Function(plain)
    passes = []
    backend = Compiler({"tuning": "off"}, observer=lambda x, _: passes.append(x))
    fast = torch.compile(model, backend=backend, dynamic=True)
    for sizes in ({}, {"batch": 3, "length": 10}, {"size": 264}):
        inputs = qkv(device, **sizes)
        assert_near(step(fast, model, *inputs), step(model, model, *inputs), 1e-4)
    backward, _ = passes
    assert "attention_backward" in str(backward.regions[0].traced_graph())


def test_a_scale_that_is_a_tensor(device):
    def attend(q, k, v, scale):
        return (q @ k.mT * scale).softmax(-1) @ v

    inputs = (*qkv(device), torch.tensor(0.4, dtype=torch.float64))
    assert_matches_eager(Function(attend), *inputs)
    text_of(attend, *inputs)


def test_only_some_gradients(device):
    q, k, v = qkv(device)
    for inputs in ((q, k.detach(), v.detach()), (q.detach(), k.detach(), v)):
        assert_matches_eager(Function(plain), *inputs)
        text_of(plain, *inputs)


def test_probabilities_that_are_returned_stay_spelled_out(device):
    def attend(q, k, v):
        p = (q @ k.mT).softmax(-1)
        return p @ v, p

    inputs = qkv(device)
    assert_matches_eager(Function(attend), *inputs)
    assert "attention" not in str(sednn.torch.explain(attend, *inputs).forward[0])


def text_model(name, dropout):
    import transformers  # Slow to import.

    common = {"vocab_size": 50, "attn_implementation": "eager", "use_cache": False}
    layers = {"num_hidden_layers": 2, "num_attention_heads": H, "hidden_size": H * D}
    decoder = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": D}
    decoder |= {"attention_dropout": dropout}
    own = {
        "GPT2": layers | {"attn_pdrop": dropout, "resid_pdrop": 0, "embd_pdrop": 0},
        "Bert": layers
        | {"intermediate_size": 48, "hidden_dropout_prob": 0}
        | {"attention_probs_dropout_prob": dropout},
        "Llama": layers | decoder,
        "Gemma2": layers
        | decoder
        | {"sliding_window": 3, "attn_logit_softcapping": 2.0},
        "T5": {"num_layers": 2, "num_heads": H, "d_model": H * D, "d_kv": D}
        | {"d_ff": 48, "dropout_rate": dropout},
    }[name]
    config = getattr(transformers, f"{name}Config")(**common, **own)
    return getattr(transformers, f"{name}Model")(config).train()


@pytest.mark.parametrize("name", ["GPT2", "Bert", "Llama", "Gemma2", "T5"])
def test_transformers_eager_attention(name):
    """The first sample is padded on the left, which hides rows whole in a decoder."""
    words = torch.randint(50, (B, S))
    inputs = {"input_ids": words, "attention_mask": torch.ones_like(words)}
    inputs["attention_mask"][0, :2] = 0
    if name == "T5":
        inputs["decoder_input_ids"] = words
    model = text_model(name, dropout=0.0)
    assert_matches_eager(model, bound=2e-4, twin=copy.deepcopy(model), **inputs)
    assert "state=" in text_of(
        text_model(name, dropout=0.1), recounts=name == "T5", **inputs
    )

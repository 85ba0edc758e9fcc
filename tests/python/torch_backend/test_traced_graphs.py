"""The graphs that sednn gets: ops stay whole, and saved tensors suit its kernels."""

import pytest
import torch
from eager_comparison import (
    Function,
    assert_matches_eager,
    assert_near,
    block,
    compiled,
    step,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import sednn
import sednn.torch
from sednn.torch.dynamo.attention_kernels import ATTENTION
from sednn.torch.dynamo.decompositions import RMS_NORM

F = nn.functional
aten = torch.ops.aten


def ops_of(graphs):
    return [node.op for graph in graphs for node in graph.nodes]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_global_pooling_of_channels_last(device, rank):
    x = torch.randn(2, *[3] * rank, 5, device=device).movedim(-1, 1).requires_grad_()
    assert_matches_eager(getattr(nn, f"AdaptiveAvgPool{rank}d")(1), x)


@pytest.mark.parametrize(
    ("dims", "keywords"),
    [
        ([5], {"size": 8}),
        ([5], {"size": 3, "mode": "linear", "align_corners": True}),
        ([4, 5], {"scale_factor": 2}),
        ([4, 5], {"scale_factor": (2.0, 3.0), "mode": "bilinear"}),
        ([4, 5], {"size": (7, 3), "mode": "bilinear"}),
        ([2, 3, 4], {"scale_factor": 2, "mode": "trilinear", "align_corners": True}),
    ],
)
def test_resizing_stays_whole(device, dims, keywords):
    # With fewer channels, PyTorch's own trace for CUDA loses eager's layout.
    x = torch.randn(2, *dims, 16, device=device).movedim(-1, 1).requires_grad_()
    got, want = assert_matches_eager(nn.Upsample(**keywords), x)
    assert got["output 0"].stride() == want["output 0"].stride()


def test_resizing_follows_changing_sizes():
    model = Function(lambda x: F.interpolate(x, x.mT.shape[2:], mode="bilinear"))
    call = compiled(model, dynamic=True)
    for height in (4, 7):
        x = torch.randn(2, 3, height, 6, requires_grad=True)
        assert_near(step(call, model, x), step(model, model, x), 1e-5)


def test_a_factor_that_is_not_whole_keeps_pytorchs_samples():
    model = nn.Upsample(scale_factor=1.7, mode="linear")
    assert_matches_eager(model, torch.randn(2, 3, 5), options={"strict": False})


def test_attention_and_norms_stay_whole():
    def layer(q, k, v, gain):
        q = gain * (q * torch.rsqrt(q.pow(2).mean(-1, keepdim=True) + 1e-6))
        k, v = (
            x[:, :, None].expand(2, 2, 3, 6, 8).reshape(2, 6, 6, 8)
            for x in (F.layer_norm(k, [8]), v)
        )
        return F.scaled_dot_product_attention(q, k, v, torch.ones(6, 6).tril() > 0)

    shapes = ([2, 6, 6, 8], [2, 2, 6, 8], [2, 2, 6, 8], [8])
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    assert_matches_eager(Function(layer), *inputs)
    found = sednn.torch.explain(layer, *inputs)
    whole = {"attention", "layer_norm", "rms_norm"}
    assert whole <= set(ops_of(found.forward))
    assert {f"{op}_backward" for op in whole} <= set(ops_of(found.backward))
    # The mask is a flag, and the keys are not repeated.
    for text in map(str, (*found.forward, *found.backward)):
        assert "causal=true" in text and "mask=" not in text and "broadcast" not in text


def flash(q, k, v, do):
    found = yield (q, k, v, 0.0, True)
    yield (do, q, k, v, *found[:6], 0.0, True, *found[6:8])


def efficient(q, k, v, do):
    found = yield (q, k, v, None, True, 0.0, True)
    yield (do, q, k, v, None, *found, 0.0, [True, True, True, False], True)


def cudnn(q, k, v, do):
    found = yield (q, k, v, None, True, 0.0, True)
    yield (do, q, k, v, *found[:2], *found[6:8], None, *found[2:6], 0.0, True)


@pytest.mark.parametrize("arguments", [flash, efficient, cudnn])
def test_the_gpus_attention_kernels_become_ours(arguments):
    """They appear where Dynamo does not see the call, as inside `MultiheadAttention`."""
    name = f"_scaled_dot_product_{arguments.__name__}_attention"
    forward, backward = (getattr(aten, n).default for n in (name, f"{name}_backward"))
    *qkv, do = (torch.randn(2, 3, 5, 8, requires_grad=True) for _ in range(4))
    calls = arguments(*qkv, do)
    with torch.no_grad():
        found = ATTENTION[forward](*next(calls))
        gradients = ATTENTION[backward](*calls.send(found))
    assert len(found) == len(forward._schema.returns)
    want = F.scaled_dot_product_attention(*qkv, is_causal=True)
    torch.testing.assert_close(found[0], want)
    torch.testing.assert_close(gradients[:3], torch.autograd.grad(want, qkv, do))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_gpus_rms_norm_becomes_ours(weighted):
    x, dy = (torch.randn(2, 3, 8, requires_grad=True) for _ in "ab")
    weight = torch.randn(3, 8, requires_grad=True) if weighted else None
    with torch.no_grad():
        y, inv_std = RMS_NORM[aten._fused_rms_norm.default](x, [3, 8], weight, 0.1)
        gradients = RMS_NORM[aten._fused_rms_norm_backward.default](
            dy, x, [3, 8], inv_std, weight, [True, weighted]
        )
    want = F.rms_norm(x, [3, 8], weight, 0.1)
    slopes = torch.autograd.grad(want, [x, weight][: 1 + weighted], dy)
    torch.testing.assert_close((y, *gradients), (want, *slopes, None)[:3])


def test_a_checkpoint_is_compiled_too(device):
    """Its calls are in a graph of their own, so they arrive as PyTorch's kernels."""

    def layer(x):
        return F.scaled_dot_product_attention(F.rms_norm(x, [8]), x, x, is_causal=True)

    x = torch.randn(2, 3, 5, 8, device=device, requires_grad=True)
    assert_matches_eager(
        Function(lambda x: checkpoint(layer, x, use_reentrant=False)), x
    )


def test_a_graph_can_be_planned_for_a_gpu(h200):
    model, x = block("cpu")
    found = sednn.torch.explain(model.half(), x.half())
    assert "cudnn" in str(sednn.explain(found.forward[0], h200))


def test_16_bit_statistics_are_not_converted_there_and_back(h200):
    norm, x = nn.BatchNorm2d(2).half(), torch.randn(4, 2, 3, 3).half()
    graph = sednn.torch.explain(norm, x).forward[0]
    pieces = sednn.compile(graph, h200, tuning="off").pieces
    # The CPU's trace narrows the saved statistics, each in a piece of its own.
    assert max(piece.ops.count("convert") for piece in pieces) == 1


def test_an_encoder_layer_saves_what_its_kernels_want(device):
    """PyTorch's attention turns the batch inside, and adds its bias apart."""
    layer = torch.nn.TransformerEncoderLayer(
        32, 4, 64, dropout=0, activation="gelu", batch_first=True, norm_first=False
    ).to(device)
    x = torch.randn(5, 3, 32, device=device).transpose(0, 1).requires_grad_()
    assert_matches_eager(layer, x)
    backward = sednn.torch.explain(layer, x).backward[0]
    saved = [p for p in backward.inputs if p.name.startswith("add")]
    assert [p.strides for p in saved if p.dims == (3, 5, 32)] == [(160, 32, 1)] * 2


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(
    "activation",
    [nn.SiLU(inplace=True), nn.Hardswish(), nn.GELU(), nn.ReLU6()],
    ids=str,
)
def test_a_batch_norms_result_is_not_saved_for_its_activation(
    device, activation, affine
):
    norm = nn.BatchNorm2d(6, affine=affine, track_running_stats=affine)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    model = nn.Sequential(nn.Conv2d(4, 6, 1), norm, activation).to(device)
    x = torch.randn(3, 4, 5, 7, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_eager(model, x, bound=1e-3)
    found = sednn.torch.explain(model, x)
    assert not found.fallbacks
    assert "sub" not in ops_of(found.forward)
    # The convolution's result, and the gradient of the model's.
    assert [p.dims for p in found.backward[0].inputs].count((3, 6, 5, 7)) == 2


def test_a_bias_is_not_added_again_in_the_backward():
    linear = torch.nn.Linear(8, 16)
    model = torch.nn.Sequential(linear, torch.nn.GELU())
    x = torch.randn(5, 3, 8).transpose(0, 1)
    assert "add(" not in str(sednn.torch.explain(model, x).backward[0])


def attention_operand(graph, name):
    """The type of that operand of the graph's one attention op, or None."""
    (line,) = (x for x in str(graph).splitlines() if "= attention" in x)
    (node,) = (node for node in graph.nodes if node.op.startswith("attention"))
    arguments = line.partition("(")[2].split(", ")[: len(node.operands)]
    named = zip(arguments, node.operands, strict=True)
    return next((graph.type_of(v) for x, v in named if x.startswith(f"{name}=")), None)


def attend_in_checkpoint(*arguments):
    return checkpoint(F.scaled_dot_product_attention, *arguments, use_reentrant=False)


@pytest.mark.parametrize(
    "attend", [F.scaled_dot_product_attention, attend_in_checkpoint]
)
@pytest.mark.parametrize("expanded_before", [False, True])
@pytest.mark.parametrize(("name", "dtype"), [("mask", "bool"), ("bias", "f32")])
def test_an_expanded_mask_keeps_its_own_dims_and_type(
    attend, expanded_before, name, dtype
):
    mask = torch.randn(2, 1, 1, 6).index_fill(3, torch.tensor(0), 1)
    mask = mask > 0 if name == "mask" else mask
    whole = mask.expand(2, 3, 6, 6)

    def layer(q, k, v):
        return attend(q, k, v, whole if expanded_before else mask.expand(2, 3, 6, 6))

    qkv = [torch.randn(2, 3, 6, 8, requires_grad=True) for _ in "qkv"]
    assert_matches_eager(Function(layer), *qkv, twin=Function(layer))
    found = sednn.torch.explain(layer, *qkv)
    assert attention_operand(found.forward[0], name) == f"{dtype}[2,1,1,6]"
    if attend is not attend_in_checkpoint:  # Whose backward has the forward too.
        assert attention_operand(found.backward[0], name) == f"{dtype}[2,1,1,6]"


def test_a_permuted_and_expanded_bias_gets_its_gradient_from_attention():
    """As in T5."""
    buckets = torch.randint(5, (6, 6))

    def layer(q, k, v, table):
        bias = F.embedding(buckets, table).permute(2, 0, 1).unsqueeze(0)
        return F.scaled_dot_product_attention(q, k, v, bias.expand(2, -1, -1, -1))

    shapes = (*[(2, 3, 6, 8)] * 3, (5, 3))
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    assert_matches_eager(Function(layer), *inputs, twin=Function(layer))
    found = sednn.torch.explain(layer, *inputs)
    for graph in (*found.forward, *found.backward):
        assert attention_operand(graph, "bias") == "f32[1,3,6,6]"
    assert "softmax" not in ops_of(found.forward + found.backward)


def head_operands():
    w = torch.randn(500, 8).bfloat16().requires_grad_()
    return torch.randn(2, 4, 8).bfloat16(), w, torch.arange(8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_cross_entropy_saves_only_its_logits(dtype):
    x, w, labels = head_operands()

    def loss(x):
        return F.cross_entropy(F.linear(x, w).flatten(0, 1).to(dtype), labels)

    (forward,) = sednn.torch.explain(loss, x).forward
    large = [p.dtype for p in forward.outputs if p.dims and p.dims[-1] == 500]
    assert large == ["bf16"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cross_entropy_as_autocast_splits_it_saves_only_its_logits(dynamic):
    x, w, labels = head_operands()

    def loss(x, w):
        logits = F.linear(x, w).flatten(0, 1)
        return F.nll_loss(logits.log_softmax(1).float(), labels)

    (forward,) = sednn.torch.explain(loss, x, w).forward
    large = [p.dtype for p in forward.outputs if p.dims and p.dims[-1] == 500]
    assert large == ["bf16"]
    options = {"dynamic": dynamic}
    assert_matches_eager(Function(loss), x, w, bound=2e-2, options=options)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.view(8, 5, 100).mT])
def test_a_write_to_returned_logits_that_were_saved_is_an_error(view):
    def head_and_loss(x, w, labels):
        logits = F.linear(x, w)
        return F.cross_entropy(logits.flatten(0, 1).float(), labels), view(logits)

    loss, logits = compiled(head_and_loss)(*head_operands())
    logits.mul_(3)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_activation_that_is_spelled_out_saves_only_its_input():
    def layer(x, w):
        h = x @ w
        return (h * (1 + torch.tanh(h))).sum()

    x, w = torch.randn(64, 8), torch.randn(8, 96, requires_grad=True)
    (forward,) = sednn.torch.explain(layer, x, w).forward
    assert [tuple(p.dims) for p in forward.outputs if p.dims] == [(64, 96)]


@pytest.mark.parametrize("where", [slice(5, 7), 5, -1], ids=str)
def test_a_write_to_a_slice_of_an_input_touches_only_that(device, where):
    def write(cache, x):
        cache[:, where] = x

    cache, x = torch.randn(4, 4096, 16, device=device), torch.ones(16, device=device)
    want = cache.clone()
    write(want, x)
    compiled(write)(cache, x)
    assert cache.equal(want)
    (graph,) = sednn.torch.explain(write, cache, x).forward
    assert sednn.compile(graph, device).workspace_size < cache.nbytes / 100

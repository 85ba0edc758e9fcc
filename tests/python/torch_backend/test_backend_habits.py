"""What users of `torch.compile` take for granted."""

import copy
import functools
import gc
from unittest import mock

import pytest
import torch
from eager_comparison import Function, assert_matches_eager, assert_near, compiled, step
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import sednn
import sednn.torch
from sednn.torch import eager
from sednn.torch.dynamo.attention_kernels import ATTENTION
from sednn.torch.dynamo.decompositions import RMS_NORM
from sednn.torch.dynamo.partition import stitch

F = nn.functional
aten = torch.ops.aten


def block(device):
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    )
    return model.to(device), torch.randn(3, 4, 10, 10, device=device)


def ops_of(graphs):
    return [node.op for graph in graphs for node in graph.nodes]


def with_a_stranger(x):
    return torch.lgamma(x.exp()).tanh()


def test_an_op_that_we_lack_stays_with_pytorch(device):
    x = torch.randn(5, device=device, requires_grad=True)
    assert_matches_eager(Function(with_a_stranger), x, options={"strict": False})
    found = sednn.torch.explain(with_a_stranger, x)
    assert [f.op for f in found.fallbacks] == [
        "aten.digamma.default",
        "aten.lgamma.default",
    ]
    assert "aten.lgamma.default: sednn has no translation for it" in str(found)
    assert __file__ in found.fallbacks[1].where


def test_explain_gives_the_reason_and_changes_nothing():
    model = nn.Sequential(nn.BatchNorm2d(2), nn.Dropout(), nn.MaxPool2d(2, dilation=2))
    x = torch.randn(2, 2, 6, 6)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert {f.reason for f in sednn.torch.explain(model, x).fallbacks} == {"is dilated"}
    torch.testing.assert_close(model.state_dict(), before)
    assert torch.get_rng_state().equal(state)


def test_strict_refuses_a_fallback():
    with pytest.raises(Exception, match=r"strict is set(.|\n)*aten\.lgamma"):
        compiled(with_a_stranger)(torch.ones(3))


def test_strict_refuses_a_fallback_of_the_backward():
    y = compiled(
        lambda x: x.amax(0) * F.embedding(torch.tensor([0]), x, scale_grad_by_freq=True)
    )(torch.ones(3, 2, requires_grad=True))
    with pytest.raises(Exception, match="scales gradients by frequency"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"strikt": True}}, "no option strikt"),
        ({"options": {"tuning": "some"}}, "tuning"),
        ({"mode": "reduce-overhead"}, "no mode reduce-overhead"),
    ],
)
def test_unknown_settings_are_refused(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="sednn", **keywords)(torch.ones(2))


def test_tuning_hears_of_a_full_device_as_it_expects(monkeypatch):
    monkeypatch.setattr(torch, "empty", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(MemoryError):
        eager.idle_allocator(torch.device("cpu"))(16)


def optimize(model, **keywords):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(model.parameters(), 0.1, **keywords).step()


def load(model, **keywords):
    device = next(model.parameters()).device
    model.load_state_dict(block(device)[0].state_dict(), **keywords)


def train(model):
    model.train()(block(next(model.parameters()).device)[1] + 5)
    model.eval()


CHANGES = {
    "step": optimize,
    "fused step": lambda model: optimize(model, fused=True),
    "load": load,
    "assign": lambda model: load(model, assign=True),
    "statistics": train,
}


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_folded_weights_never_go_stale(device, freeze):
    model, x = block(device)
    call = compiled(model.eval(), freeze=freeze)
    for name, change in CHANGES.items():
        before = call(x)
        change(model)
        assert not torch.allclose(model(x), before), name
        assert_near({name: call(x)}, {name: model(x)}, 1e-5)


@torch.no_grad()
def test_frozen_models_of_one_class_keep_their_own_weights(device):
    (first, x), (second, _) = block(device), block(device)
    calls = {m: compiled(m.eval(), freeze=True) for m in (first, second)}
    for model in (first, second, first):
        assert_near({"y": calls[model](x)}, {"y": model(x)}, 1e-5)


def test_autocast(device):
    model, x = block(device)
    model[0].bias = None  # Before a batch norm, its gradient is only rounding error.
    with torch.autocast(device, torch.bfloat16):
        got, _ = assert_matches_eager(model[:2], x, bound=3e-2)
    assert got["output 0"].dtype == torch.bfloat16


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_have_eagers_strides(device, layout):
    model, x = block(device)
    x = x.to(memory_format=layout).requires_grad_()
    got, want = assert_matches_eager(model.to(memory_format=layout), x)
    assert {k: v.stride() for k, v in got.items()} == {
        k: v.stride() for k, v in want.items()
    }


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


def test_batch_sizes_change_and_buffers_advance(device):
    model, _ = block(device)
    twin, call = copy.deepcopy(model), compiled(model)
    for batch in (2, 3, 7, 1, 4, 5, 6, 3):
        x = torch.randn(batch, 4, 10, 10, device=device)
        assert_near(step(call, model, x), step(twin, twin, x), 1e-3)
    assert model[1].num_batches_tracked == 8


def test_the_seed_decides_random_numbers(device):
    draw = compiled(
        lambda x: (F.dropout(x, 0.25), torch.randn_like(x), torch.rand_like(x))
    )
    x = torch.ones(40_000, device=device, requires_grad=True)
    torch.manual_seed(5)
    first, second = draw(x), draw(x)
    torch.manual_seed(5)
    for a, b, again in zip(first, second, draw(x), strict=True):
        assert a.equal(again) and not a.equal(b)
    kept, normal, uniform = first
    assert torch.autograd.grad(kept.sum(), x)[0].equal(kept)
    moments = [
        (kept == 0).float().mean(),
        kept.mean(),
        normal.mean(),
        normal.std(),
        uniform.mean(),
    ]
    assert torch.stack(moments).tolist() == pytest.approx(
        [0.25, 1, 0, 1, 0.5], abs=0.02
    )


def test_inputs_are_written_and_views_stay_views(device):
    def update(total, x):
        before = total * 2
        total.add_(x)
        x[1:] = 7
        y = before + total
        return y, y[1:], total.view(2, 2)

    # Neither starts at a multiple of 16 bytes.
    mine, theirs = (torch.arange(9.0, device=device)[1:].view(2, 4) for _ in "ab")
    got, want = compiled(update)(*mine), update(*theirs)
    torch.testing.assert_close((got, mine), (want, theirs))
    assert got[1].data_ptr() == got[0][1:].data_ptr()
    assert got[2].data_ptr() == mine.data_ptr()


def traced_by_hand(*calls):
    """What each step calls, for a graph of these ops. `...` stands for the last tensor."""
    graph, value = torch.fx.Graph(), FakeTensorMode().from_tensor(torch.ones(3))
    last = graph.placeholder("x")
    last.meta["val"] = value
    for op, arguments, keywords in calls:
        arguments = tuple(last if a is ... else a for a in arguments)
        node = graph.call_function(op, arguments, keywords)
        if op._schema.returns:
            last, node.meta["val"] = node, value
    graph.output(last)
    nodes = stitch(torch.fx.GraphModule({}, graph), {}).module.graph.nodes
    # The first call takes x from the list of inputs.
    return [n.target.__name__ for n in nodes if n.op == "call_function"][1:]


def test_an_event_is_recorded_between_the_ops_around_it():
    exp = (aten.exp.default, [...], {})
    steps = traced_by_hand(
        exp, (torch.ops.streams.record_event.default, [0, 1], {}), exp
    )
    assert steps == ["run", "getitem", "record_event.default", "run", "getitem"]


def test_pinned_memory_is_left_to_pytorch():
    zeros = (aten.zeros.default, [[3]], {"pin_memory": True})
    assert traced_by_hand(zeros) == ["zeros.default"]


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


def test_a_checkpoint_draws_the_same_mask_again(device):
    def layer(x):
        return F.dropout(x.sin(), 0.5).exp()

    x = torch.rand(100, device=device).add(0.1).requires_grad_()
    y = compiled(lambda x: checkpoint(layer, x, use_reentrant=False), strict=False)(x)
    want = torch.where(y == 1, 0, y * 2 * x.cos())
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], want)


def test_a_graph_can_be_planned_for_a_gpu(h200):
    model, x = block("cpu")
    found = sednn.torch.explain(model.half(), x.half())
    assert "cudnn" in str(sednn.explain(found.forward[0], h200))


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


def test_a_bias_is_not_added_again_in_the_backward():
    linear = torch.nn.Linear(8, 16)
    model = torch.nn.Sequential(linear, torch.nn.GELU())
    x = torch.randn(5, 3, 8).transpose(0, 1)
    assert "add(" not in str(sednn.torch.explain(model, x).backward[0])


def test_16_bit_statistics_are_not_converted_there_and_back(h200):
    norm, x = nn.BatchNorm2d(2).half(), torch.randn(4, 2, 3, 3).half()
    graph = sednn.torch.explain(norm, x).forward[0]
    pieces = sednn.compile(graph, h200, tuning="off").pieces
    # The CPU's trace narrows the saved statistics, each in a piece of its own.
    assert max(piece.ops.count("convert") for piece in pieces) == 1


@pytest.mark.gpu
@torch.no_grad()
def test_a_cuda_graph_captures_a_compiled_model():
    model, x = block("cuda")
    call, graph = compiled(model.eval(), freeze=True), torch.cuda.CUDAGraph()
    call(x)
    with torch.cuda.graph(graph):
        y = call(x)
    x.normal_()
    graph.replay()
    assert_near({"y": y}, {"y": model(x)}, 1e-5)


@pytest.mark.gpu
@torch.no_grad()
def test_a_capture_survives_the_end_of_other_executables():
    gc.collect()  # What other libraries have left may not end inside a capture.
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    other = eager.compile_for(x.device, "input x: f32[4]\noutput y = exp(x)")
    model, image = block("cuda")
    compiled(model.eval(), freeze=True)(image)
    torch.compiler.reset()  # It leaves the executables to the collector.
    with torch.cuda.graph(graph):
        y = x * 2
        del other, model
        gc.collect()
    graph.replay()
    assert y.tolist() == [2] * 4


@pytest.mark.gpu
def test_a_cuda_graph_captures_both_passes():
    model, x = block("cuda")
    call, graph = compiled(model), torch.cuda.CUDAGraph()

    def gradients(call):
        weights = [model[0].weight, *model[1].parameters()]
        found = torch.autograd.grad(call(x).square().sum(), weights)
        return dict(zip("abc", found, strict=True))

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        gradients(call)
    with torch.cuda.graph(graph, stream=stream):
        got = gradients(call)
    x.normal_()
    graph.replay()
    assert_near(got, gradients(model), 1e-4)


def test_determinism_is_read_at_each_call(device, monkeypatch):
    monkeypatch.setattr(sednn, "compile", spy := mock.Mock(wraps=sednn.compile))
    call, x = compiled(lambda x: x @ x), torch.ones(4, 4, device=device)
    for switch in (False, True, False, True):
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", switch)
        call(x)
    assert [c.kwargs["deterministic"] for c in spy.call_args_list] == [False, True]


@pytest.mark.gpu
def test_tf32_is_read_at_each_call():
    x, w = (
        torch.randn(dims, device="cuda").to(memory_format=torch.channels_last)
        for dims in ([16, 128, 32, 32], [128, 128, 3, 3])
    )
    call, want = compiled(lambda x, w: F.conv2d(x, w)), F.conv2d(x.double(), w.double())
    for allowed in (True, False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            error = (call(x, w) - want).norm() / want.norm()
        assert (error > 2e-5) == allowed


def test_a_function_with_streams_is_left_to_pytorch():
    def annotated(x):
        with torch.fx.traceback.annotate({"stream": 1}):  # As Dynamo marks their work.
            return x.exp()

    x = torch.zeros(2)
    assert compiled(annotated, strict=False)(x).tolist() == [1, 1]
    (fallback,) = sednn.torch.explain(annotated, x).fallbacks
    assert fallback.reason == "uses streams or events"
    with pytest.raises(Exception, match="uses streams or events"):
        compiled(annotated)(x)


@functools.cache
def lasting_stream_and_events():
    """Once they are freed, PyTorch 2.11's next compilation crashes on its weak references."""
    return torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()


@pytest.mark.gpu
def test_a_cuda_graph_captures_a_forked_stream():
    side, fork, join = lasting_stream_and_events()

    def forked(x):
        fork.record()
        with torch.cuda.stream(side):
            fork.wait()
            y = x @ x
            join.record()
        join.wait()
        return y + 1

    x, call = torch.ones(512, 512, device="cuda"), compiled(forked, strict=False)
    assert call(x).unique().tolist() == [513]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = call(x)
    x.fill_(2)
    graph.replay()
    assert y.unique().tolist() == [2049]


@pytest.mark.gpu
@torch.no_grad()
def test_a_cuda_graph_outlives_the_compiled_model():
    model, x = block("cuda")
    call, graph = compiled(model.eval(), freeze=True), torch.cuda.CUDAGraph()
    call(x)
    with torch.cuda.graph(graph):
        y = call(x)
    del call
    torch.compiler.reset()
    gc.collect()
    litter = [torch.full([n], torch.nan, device="cuda") for n in range(1, 2000, 20)]
    x.normal_()
    graph.replay()
    assert_near({"y": y}, {"y": model(x)}, 1e-5)
    assert all(memory.isnan().all() for memory in litter)

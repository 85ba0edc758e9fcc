"""What stays with PyTorch, and how `strict` and `explain` report it."""

import copy

import pytest
import torch
from eager_comparison import Function, assert_matches_eager, compiled
from torch import nn
from torch._subclasses import FakeTensorMode

import sednn
import sednn.torch
from sednn.torch.dynamo.partition import stitch

F = nn.functional
aten = torch.ops.aten


def with_an_unknown_op(x):
    return torch.lgamma(x.exp()).tanh()


def test_an_op_that_we_lack_stays_with_pytorch(device):
    x = torch.randn(5, device=device, requires_grad=True)
    assert_matches_eager(Function(with_an_unknown_op), x, options={"strict": False})
    found = sednn.torch.explain(with_an_unknown_op, x)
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
        compiled(with_an_unknown_op)(torch.ones(3))


def test_strict_refuses_a_fallback_of_the_backward():
    y = compiled(
        lambda x: x.amax(0) * F.embedding(torch.tensor([0]), x, scale_grad_by_freq=True)
    )(torch.ones(3, 2, requires_grad=True))
    with pytest.raises(Exception, match="scales gradients by frequency"):
        y.sum().backward()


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

"""Compiled models inside `torch.cuda.graph`."""

import functools
import gc

import pytest
import torch
from eager_comparison import assert_near, block, compiled

from sednn.torch import eager

pytestmark = pytest.mark.gpu


class Capture:
    """A frozen model's compiled call, in a CUDA graph."""

    @torch.no_grad()
    def __init__(self):
        self.model, self.x = block("cuda")
        self.call = compiled(self.model.eval(), freeze=True)
        self.call(self.x)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.y = self.call(self.x)

    @torch.no_grad()
    def assert_replays_on_new_input(self):
        self.x.normal_()
        self.graph.replay()
        assert_near({"y": self.y}, {"y": self.model(self.x)}, 1e-5)


def test_a_cuda_graph_captures_a_compiled_model():
    Capture().assert_replays_on_new_input()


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


@functools.cache
def lasting_stream_and_events():
    """Once they are freed, PyTorch 2.11's next compilation crashes on its weak references."""
    return torch.cuda.Stream(), torch.cuda.Event(), torch.cuda.Event()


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


def test_a_cuda_graph_outlives_the_compiled_model():
    capture = Capture()
    del capture.call
    torch.compiler.reset()
    gc.collect()
    litter = [torch.full([n], torch.nan, device="cuda") for n in range(1, 2000, 20)]
    capture.assert_replays_on_new_input()
    assert all(memory.isnan().all() for memory in litter)

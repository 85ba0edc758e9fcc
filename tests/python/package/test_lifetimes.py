"""What queued work, a CUDA graph or the cache holds lives as long as they do."""

import gc
import subprocess
import sys
import time
import weakref

import pytest
import torch

import sednn
from sednn import _native

LAYER = """
input x: f32[64,64]
weight w: f32[64,64]
output y = add(matmul(tanh(x), w), exp(w))
"""


class Holder:
    pass


def test_the_cache_drops_what_was_used_longest_ago():
    cache = _native.ExecutableCache(2)
    # These two keys have the same hash.
    first, second = (weakref.ref(cache.get((key,), Holder)) for key in (-1, -2))
    assert cache.get((-1,), pytest.fail) is first() is not second()
    cache.get("third", Holder)
    assert len(cache) == 2
    assert cache.find((-1,)) is first() is not None
    assert cache.find((-2,)) is None and second() is None


def test_the_cache_keeps_no_failure_and_no_cycle():
    owner = Holder()
    owner.cache = _native.ExecutableCache(2)
    with pytest.raises(ZeroDivisionError):
        owner.cache.get(1, lambda: 1 / 0)
    assert len(owner.cache) == 0
    owner.cache.get(1, Holder).owner = owner
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None


def layer(device):
    """Bound to weights that nothing else holds, with a reference to them and the result."""
    x, w = torch.randn(2, 64, 64, device=device).div(8).unbind()
    w = w.clone()
    want = x.double().tanh() @ w.double() + w.double().exp()
    executable = sednn.compile(LAYER, device, tuning="off", allow_tf32=False)
    return executable.bind({"w": w}), x, weakref.ref(w), want.float()


def is_dropped_soon(reference):
    end = time.monotonic() + 30
    while reference() is not None and time.monotonic() < end:
        time.sleep(0.01)
    return reference() is None


def test_weights_end_with_their_last_user(device):
    bound, x, weights, want = layer(device)
    replay = bound.record(x)
    del bound
    assert weights() is not None
    torch.testing.assert_close(replay(), want)
    del replay
    assert weights() is None


@pytest.mark.gpu
@pytest.mark.parametrize("recorded", [False, True])
def test_a_cuda_graph_keeps_what_it_captured_and_then_lets_it_go(recorded):
    bound, x, weights, want = layer("cuda")
    held = [bound.record(x) if recorded else lambda bound=bound: bound(x)]
    del bound
    held[0]()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = held.pop()()
    gc.collect()
    others = [layer("cuda") for _ in range(3)]
    y.fill_(torch.nan)
    graph.replay()
    torch.testing.assert_close(y, want)
    assert weights() is not None
    del graph, others
    assert is_dropped_soon(weights)


@pytest.mark.gpu
def test_a_cuda_graph_keeps_a_workspace_from_cupy():
    cupy = pytest.importorskip("cupy")
    text = "input x: f32[64,64]\noutput y = matmul(neg(x), matmul(x, x))"
    executable = sednn.compile(text, "cuda", tuning="off")
    assert executable.workspace_size > 0
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones((64, 64), cupy.float32)
        executable(x)
        stream.begin_capture()
        y = executable(x)
        graph = stream.end_capture()
        later = cupy.full(executable.workspace_size, 7, cupy.uint8)
        graph.launch()
        assert (y == -64 * 64).all() and (later == 7).all()


@pytest.mark.gpu
def test_a_process_ends_cleanly_while_graphs_hold_executables():
    program = f"""
import sednn, torch
x = torch.ones(64, 64, device="cuda")
executable = sednn.compile({LAYER!r}, "cuda", tuning="off")
graphs = [torch.cuda.CUDAGraph() for _ in range(20)]
for graph in graphs:
    bound = executable.bind({{"w": x.clone()}})
    bound(x)
    with torch.cuda.graph(graph):
        bound(x)
del bound, executable, graphs[:10]
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr

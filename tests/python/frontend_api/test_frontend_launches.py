"""Variant packs, workspaces, streams and CUDA graphs."""

import ctypes
import gc
import weakref

import numpy
import pytest
import torch
from frontend_script import (
    MODES,
    PRODUCT,
    A,
    B,
    Script,
    check_product,
    close,
    product,
    randn,
)

import sednn.frontend as cudnn


def test_variant_packs_of_all_kinds(device):
    s, y = product(device)
    s.g.build(MODES)
    workspace = s.workspace()
    by_uid = {tensor.get_uid(): buffer for tensor, buffer in s.pack.items()}
    addresses = {tensor: buffer.data_ptr() for tensor, buffer in s.pack.items()}
    flat = {
        tensor: buffer.view(-1).view(torch.uint8) for tensor, buffer in s.pack.items()
    }
    extra = s.pack | {None: None, 99: 0, cudnn.tensor(): 0}
    for pack in (s.pack, by_uid, addresses, flat, extra, s.pack):
        before = dict(pack)
        s.g.execute(pack, workspace.data_ptr(), s.handle)
        check_product(s.pack[y])
        assert pack.keys() == before.keys()
    s.g.execute(s.pack, workspace[:0])  # As sized for another library.
    check_product(s.pack[y])
    with pytest.raises(ValueError, match=r'"y \(uid 4\)" needs 768 bytes'):
        s.g.execute(s.pack | {y: s.pack[y][0, 0]}, workspace)
    del s.pack[y]
    with pytest.raises(ValueError, match='no buffer for tensor "y"'):
        s.g.execute(s.pack, workspace)


def test_a_workspace_that_is_too_small_is_replaced(device):
    s = Script(device)
    a, b = s.input(A), s.input(B)
    y = s.g.matmul(s.g.matmul(a, b), s.input(torch.eye(24)[None]))
    s.run(y)
    assert s.g.get_workspace_size() > 0
    for workspace in (None, s.workspace()[:1]):
        s.pack[y].zero_()
        s.g.execute(s.pack, workspace)
        close(s.pack[y], A @ B, **PRODUCT)


@pytest.mark.gpu
@pytest.mark.parametrize("on_the_captured_stream", [True, False])
def test_a_first_launch_without_a_workspace_spares_a_capture(on_the_captured_stream):
    s = Script("cuda")
    a, b = s.input(A), s.input(B)
    y = s.g.matmul(s.g.matmul(a, b), s.input(torch.eye(24)[None]))
    s.run(y)
    s.pack[y].zero_()
    captured, other = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(captured):
        stream = torch.cuda.current_stream() if on_the_captured_stream else other
        cudnn.set_stream(s.handle, stream.cuda_stream)
        s.g.execute({t: x.data_ptr() for t, x in s.pack.items()}, None)
        s.pack[a].add_(0)  # PyTorch warns of an empty graph.
    captured.replay()
    torch.cuda.synchronize()
    close(s.pack[y], A @ B, **PRODUCT)


@pytest.mark.gpu
def test_a_cuda_graph_keeps_the_workspace_that_stood_in():
    s = Script("cuda")
    y = s.g.matmul(s.g.matmul(s.input(A), s.input(B)), s.input(torch.eye(24)[None]))
    s.run(y)
    pack, captured = s.pack, torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        cudnn.set_stream(s.handle, torch.cuda.current_stream().cuda_stream)
        s.g.execute(pack, None)
    del s
    gc.collect()
    pack[y].zero_()
    captured.replay()
    close(pack[y], A @ B, **PRODUCT)


def test_a_dropped_graph_does_not_wait_for_the_cycle_collector():
    s = Script("cpu")
    s.run(s.g.mul(s.input(A), s.number(3)))
    executable = weakref.ref(s.g.executable())
    gc.disable()
    try:
        del s
        assert executable() is None
    finally:
        gc.enable()


def test_numpy_arrays():
    s, y = product("cpu")
    s.g.build(MODES)
    s.g.execute({t: x.numpy() for t, x in s.pack.items()}, numpy.empty(0, numpy.uint8))
    check_product(s.pack[y])


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int64]
)
def test_a_number_by_value_is_an_array_or_its_address(device, dtype):
    s = Script(device)
    factor = s.number(3, dtype)
    y = s.g.mul(s.input(A), factor)
    close(s.run(y)[0], 3 * A)
    other = torch.tensor(5, dtype=dtype)
    s.pack[factor] = other.data_ptr()
    s.execute()
    close(s.pack[y][0], 5 * A)


def test_a_runtime_scalar_may_be_given_again(device):
    s = Script(device)
    factor = s.g.tensor_scalar(3, cudnn.scalar_type.RUNTIME_PARAM)
    y = s.g.mul(s.input(A), factor)
    close(s.run(y), 3 * A)
    s.g.execute(s.pack | {factor: torch.tensor(5, dtype=torch.int32)}, s.workspace())
    close(s.pack[y], 5 * A)
    s.execute()
    close(s.pack[y], 3 * A)


def test_outputs_may_overwrite_inputs_and_then_not(device):
    s = Script(device)
    a, b = s.input(A), s.input(2 * A)
    total, difference = s.g.add(a, b), s.g.sub(a, b)
    s.run(total, difference)
    s.g.execute(s.pack | {total: s.pack[a], difference: s.pack[b]}, s.workspace())
    close(s.pack[a], 3 * A)
    close(s.pack[b], -A)
    s.execute()
    close(s.pack[total], 2 * A)
    close(s.pack[a], 3 * A)


def test_a_workspace_given_by_its_address_is_never_overrun(device):
    s = Script(device)
    a, swap = randn(1, 16, 16), torch.eye(16).flip(0)[None]
    x = s.input(a)
    y = s.g.matmul(x, s.input(swap))
    s.run(y)
    size = s.g.get_workspace_size()
    memory = torch.zeros(size + (1 << 16), dtype=torch.uint8, device=device)
    # A product on top of its operand needs more room than the graph asked for.
    for _ in range(3):
        s.g.execute(s.pack | {y: s.pack[x]}, memory.data_ptr())
    close(s.pack[x], a.flip(2), **PRODUCT)
    assert not memory[size:].any()


def test_a_buffer_of_less_alignment(device):
    s, y = product(device)
    s.g.build(MODES)
    s.pack[y] = torch.zeros(193, device=device)[1:].view(1, 8, 24)
    s.execute()
    check_product(s.pack[y])


def test_shapes_can_be_overridden(device):
    s, y = product(device, is_override_shape_enabled=True)
    a = next(iter(s.pack))
    s.g.build(MODES)
    for rows in (3, 40, 3):
        x, result = randn(1, rows, 16), torch.empty(1, rows, 24, device=device)
        s.g.execute(
            s.pack | {a: x.to(device), y: result},
            s.workspace(),
            override_uids=[a.get_uid()],
            override_shapes=[x.shape],
            override_strides=[x.stride()],
        )
        close(result, (x @ B).relu(), **PRODUCT)
    s.execute()
    check_product(s.pack[y])


@pytest.mark.gpu
@pytest.mark.parametrize("launches_before", [0, 40], ids=["first", "replayed"])
def test_the_handles_stream_and_the_callers_capture(launches_before):
    s, y = product("cuda")
    s.g.build(MODES)
    workspace, captured = s.workspace(), torch.cuda.CUDAGraph()
    for _ in range(launches_before):
        s.g.execute(s.pack, workspace)
        check_product(s.pack[y])
    with torch.cuda.graph(captured):
        cudnn.set_stream(s.handle, torch.cuda.current_stream().cuda_stream)
        s.g.execute(s.pack, workspace)
    assert not s.pack[y].any()
    captured.replay()
    check_product(s.pack[y])
    with pytest.raises(RuntimeError, match="the handle is on cpu"):
        s.g.execute(s.pack, workspace, cudnn.create_handle("cpu"))


@pytest.mark.gpu
def test_a_cuda_graph_is_populated_and_updated():
    s, y = product("cuda")
    s.g.build(MODES)
    driver, graph, workspace = (
        ctypes.CDLL("libcuda.so.1"),
        ctypes.c_void_p(),
        s.workspace(),
    )
    assert driver.cuGraphCreate(ctypes.byref(graph), 0) == 0
    for fill in (s.g.populate_cuda_graph, s.g.update_cuda_graph):
        s.pack[y] = torch.zeros_like(s.pack[y])
        addresses = {t.get_uid(): x.data_ptr() for t, x in s.pack.items()}
        fill(s.handle, addresses, workspace.data_ptr(), graph.value)
        ready = ctypes.c_void_p()
        assert (
            driver.cuGraphInstantiateWithFlags(
                ctypes.byref(ready), graph, ctypes.c_uint64(0)
            )
            == 0
        )
        assert driver.cuGraphLaunch(ready, None) == 0
        check_product(s.pack[y])
        driver.cuGraphExecDestroy(ready)
    driver.cuGraphDestroy(graph)

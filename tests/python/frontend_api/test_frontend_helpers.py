"""`graph`, `jit`, `graph_cache` and the `Graph` wrapper."""

import pytest
import torch
from frontend_script import PRODUCT, close, randn

import sednn.frontend as cudnn

TYPES = dict.fromkeys(
    ("io_data_type", "intermediate_data_type", "compute_data_type"), torch.float32
)


def test_a_cached_graph_is_built_once(device):
    handle, made = cudnn.create_handle(device), []

    @cudnn.jit(heur_modes=[cudnn.heur_mode.A, cudnn.heur_mode.B])
    @cudnn.graph_cache(key_fn=lambda x: x.shape, maxsize=2)
    def negation(x):
        made.append(len(x))
        with cudnn.graph(handle) as (g, _):
            given = g.tensor_like(x)
            return g, [given, g.neg(given).set_output(True)]

    executables = []
    for size in (4, 4, 5, 6, 4):
        x = randn(size).to(device)
        y = torch.empty(size, dtype=torch.float16, device=device)
        g, uids = negation(x)
        g.execute(dict(zip(uids, (x, y), strict=True)), None)
        close(y, -x.cpu())
        executables.append(g.executable())
    assert made == [4, 5, 6, 4]
    assert executables[0] is executables[1]


@pytest.fixture
def arrays(device):
    return [randn(*dims).to(device) for dims in ((1, 4, 8), (1, 8, 6), (1, 1, 6))]


def layer(device, arrays, **options):
    a, b, bias = arrays
    with cudnn.Graph(handle=cudnn.create_handle(device), **TYPES, **options) as graph:
        product = graph.matmul(name="mm", A=a, B=b.requires_grad_())
        graph.bias(product, bias).set_output(True).set_name("y")
    return graph


def test_the_wrapper_takes_arrays_in_order(device, arrays):
    a, b, bias = arrays
    graph = layer(device, arrays, inputs=["mm::B", a, "bias.0::1"], outputs=["y"])
    close(graph(b, 2 * a, bias), (2 * a @ b + bias).cpu(), **PRODUCT)
    with pytest.raises(ValueError, match="takes 3 inputs, got 1"):
        graph(a)
    with pytest.raises(ValueError, match=r"bias\.0::1 is in neither"):
        graph.set_io_tuples(["mm::A", "mm::B"], ["y"])
    with pytest.raises(ValueError, match="no tensor for 'z'"):
        graph.set_io_tuples(["z"], [])
    with pytest.raises(RuntimeError, match="use pygraph"):
        graph.build_plans()


def test_the_wrapper_completes_a_dict(device, arrays):
    a, b, bias = arrays
    graph = layer(device, arrays, workspace_alloc=False)
    given = {"mm::A": a, "mm::B": b, "bias.0::1": bias}
    with pytest.raises(RuntimeError, match="needs a workspace"):
        graph(dict(given))
    workspace = torch.empty(
        graph.get_workspace_size(), dtype=torch.uint8, device=device
    )
    result = graph(given, workspace=workspace)["bias.0::OUT_0"]
    close(result, (a @ b + bias).cpu(), **PRODUCT)
    with pytest.raises(RuntimeError, match="mm::A is missing"):
        graph({"y": result}, workspace=workspace)


@pytest.mark.gpu
def test_an_automatic_handle_follows_the_current_stream():
    x = torch.ones(8, device="cuda")
    with cudnn.Graph(handle="auto", inputs=[x], outputs=["y"], **TYPES) as graph:
        graph.neg(x).set_output(True).set_name("y")
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        y = graph(x)
    x.fill_(3)
    captured.replay()
    assert y.tolist() == [-3] * 8

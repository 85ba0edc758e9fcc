"""Handles, tensors, and the stages up to the build."""

import inspect
import json
import pathlib

import pytest
import torch
from frontend_script import FLOAT, MODES, Script, product

import sednn
import sednn.frontend as cudnn

NotSupported = cudnn.cudnnGraphNotSupportedError


def test_every_node_has_a_test():
    texts = "".join(
        p.read_text() for p in pathlib.Path(__file__).parent.glob("test_*.py")
    )
    nodes = {n for n in dir(cudnn.pygraph) if n[0] != "_"} - set(vars(cudnn.pygraph))
    assert len(nodes) > 80
    assert [n for n in nodes if n.removesuffix("_backward") not in texts] == []


def test_generated_methods_have_their_keywords():
    names = list(inspect.signature(cudnn.pygraph.gelu_backward).parameters)
    assert names == ["self", "loss", "input", "compute_data_type", "name"]


def test_versions():
    major, minor, patch = map(int, cudnn.backend_version_string().split("."))
    assert cudnn.backend_version() == 10000 * major + 100 * minor + patch >= 91400
    assert cudnn.__version__ == "1.23.0"


def test_handles():
    s, _ = product("cpu")
    s.g.build(MODES)
    assert cudnn.get_stream(s.handle) == 0
    with pytest.raises(RuntimeError, match="host, which has no CUDA streams"):
        cudnn.set_stream(s.handle, 1234)
    s.execute()
    cudnn.destroy_handle(s.handle)
    for call in (s.execute, lambda: cudnn.destroy_handle(s.handle)):
        with pytest.raises(RuntimeError, match="was destroyed"):
            call()


def test_the_default_device_is_a_gpu_if_there_is_one():
    g = cudnn.pygraph(io_data_type=FLOAT, handle=cudnn.create_handle())
    g.neg(g.tensor([4], [1])).set_output(True)
    g.build(MODES)
    assert g.executable().device.is_gpu == (len(sednn.devices()) > 1)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (torch.float8_e4m3fn, "FP8_E4M3"),
        (torch.float8_e5m2, "FP8_E5M2"),
        (torch.float8_e8m0fnu, "FP8_E8M0"),
        (torch.bool, "BOOLEAN"),
        (torch.int16, None),
        (torch.complex64, None),
        (torch.float8_e4m3fnuz, None),
    ],
)
def test_tensor_like_maps_a_type_or_refuses_it(dtype, name):
    """It must never fall back to the graph's type."""
    g, array = Script("cpu", io=torch.float16).g, torch.empty(2, 3, dtype=dtype).T
    if name is None:
        with pytest.raises(ValueError, match="sednn has no type"):
            g.tensor_like(array)
    else:
        like = g.tensor_like(array)
        assert like.get_data_type() is cudnn.data_type[name]
        assert (like.get_dim(), like.get_stride()) == ([3, 2], [1, 3])


def test_validate_infers_and_the_build_assigns_uids():
    s, y = product("cpu")
    a, b, _ = s.pack
    b.set_uid(1)
    assert (y.get_dim(), y.get_uid()) == ([], 0)
    s.g.validate()
    assert (y.get_dim(), y.get_stride(), y.get_data_type()) == (
        [1, 8, 24],
        [192, 24, 1],
        FLOAT,
    )
    s.g.build()
    assert [t.get_uid() for t in (a, b, y)] == [2, 1, 4]
    for copy in (s.g.query_tensor_attributes_of_uid(4), s.g.tensor_like(y, "y")):
        assert (copy.get_name(), copy.get_dim()) == ("y", [1, 8, 24])
    with pytest.raises(RuntimeError, match="no tensor has the uid 9"):
        s.g.query_tensor_attributes_of_uid(9)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda a, y: a.set_dim([1, 8, 15]), ValueError, r'matmul "0".*15'),
        (lambda a, y: a.set_stride([1]), ValueError, "a stride for each"),
        (lambda a, y: a.set_is_virtual(True), ValueError, "must be an input"),
        (lambda a, y: a.set_is_pass_by_value(True), ValueError, "one element"),
        (lambda a, y: (a.set_uid(3), y.set_uid(3)), ValueError, "have one uid"),
        (lambda a, y: y.set_output(False), ValueError, "no output"),
        (lambda a, y: y.set_dim([1, 24, 8]), ValueError, "24"),
        (lambda a, y: a.set_data_type(cudnn.data_type.INT8x4), NotSupported, "INT8x4"),
        (
            lambda a, y: a.set_vector_count_and_dimension(4, 1),
            NotSupported,
            "vectorized",
        ),
        (lambda a, y: a.set_ragged_offset(y), NotSupported, "ragged"),
        (
            lambda a, y: a.set_reordering_type(cudnn.tensor_reordering.F16x16),
            NotSupported,
            "F16x16",
        ),
    ],
)
def test_bad_graphs(spoil, error, message):
    s, y = product("cpu")
    spoil(next(iter(s.pack)), y)
    with pytest.raises(error, match=message):
        s.g.validate()


def test_the_log_has_the_graph_and_its_plan(monkeypatch, tmp_path):
    path = tmp_path / "log"
    monkeypatch.setenv("CUDNN_FRONTEND_LOG_FILE", str(path))
    for level in "01":
        assert not path.exists()
        monkeypatch.setenv("CUDNN_FRONTEND_LOG_INFO", level)
        s, _ = product("cpu")
        s.g.build(MODES)
    graph, plan = path.read_text().split("\n", 1)
    assert json.loads(graph)["context"]["name"] == "script"
    assert [n["tag"] for n in json.loads(graph)["nodes"]] == ["MATMUL", "POINTWISE"]
    assert s.g.executable().explain() in plan

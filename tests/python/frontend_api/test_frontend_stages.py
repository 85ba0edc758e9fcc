"""Handles, tensors, the staged build, execution and saved graphs."""

import contextlib
import ctypes
import gc
import inspect
import json
import pathlib
import weakref

import numpy
import pytest
import torch
from frontend_script import FLOAT, MODES, PRODUCT, Script, channels_last, close, randn

import sednn
import sednn.frontend as cudnn

A, B = randn(1, 8, 16), randn(1, 16, 24)
NotSupported = cudnn.cudnnGraphNotSupportedError


def product(device, **options):
    """A script for relu(A B) that is ready to build, and its result."""
    s = Script(device, **options)
    y = s.g.relu(s.g.matmul(s.input(A), s.input(B))).set_output(True).set_name("y")
    s.pack[y] = torch.zeros(1, 8, 24, device=device)
    return s, y


def check_product(buffer):
    close(buffer, (A @ B).relu(), **PRODUCT)
    buffer.zero_()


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


def test_every_plan_runs_by_index(device):
    s, y = product(device)
    s.g.validate()
    s.g.build_operation_graph()
    s.g.create_execution_plans(MODES)
    s.g.check_support()
    with pytest.raises(RuntimeError, match="plan 0 is not built"):
        s.g.execute_plan_at_index(s.pack, None, 0)
    s.g.build_plans(cudnn.build_plan_policy.ALL)
    built = []
    for index in range(s.g.get_execution_plan_count()):
        try:
            size = s.g.get_workspace_size_plan_at_index(index)
        except RuntimeError:
            continue
        built.append(index)
        workspace = torch.empty(size, dtype=torch.uint8, device=device)
        s.g.execute_plan_at_index(s.pack, workspace, index, handle=s.handle)
        check_product(s.pack[y])
    assert s.g.executable() is s.g.executable(built[0])
    with pytest.raises(RuntimeError, match="there is no plan -1"):
        s.g.build_plan_at_index(-1)


@pytest.mark.parametrize("mode", list(cudnn.heur_mode))
def test_any_one_mode_builds_a_graph(device, mode):
    s, y = product(device)
    s.g.build([mode])
    s.execute()
    check_product(s.pack[y])


def test_mode_a_builds_what_needs_a_fallback(h200):
    properties = cudnn.create_device_properties(h200.to_json())
    g = cudnn.pygraph("wide", torch.float64, device_property=properties)
    x = g.tensor([1, 3, 3], [9, 3, 1])
    g.matmul(x, x).set_output(True)
    g.build([cudnn.heur_mode.A])
    assert g.get_plan_name_at_index(0).startswith("kernel")


def test_a_plan_from_an_engines_number(device):
    s, y = product(device)
    s.g.create_execution_plan(s.g.get_engine_count() - 1, {})
    s.g.build_plans()
    s.execute()
    check_product(s.pack[y])
    assert s.g.get_execution_plan_count() == 1
    with pytest.raises(RuntimeError, match="does not take this graph"):
        s.g.get_knobs_for_engine(s.g.get_engine_count())


@pytest.mark.parametrize(
    "bar",
    [
        lambda g: g.deselect_engines(["eng"]),
        lambda g: g.select_numeric_notes([cudnn.numerical_note.FFT]),
        lambda g: g.select_behavior_notes(
            [cudnn.behavior_note.REQUIRES_BIAS_INT8x32_REORDER]
        ),
    ],
)
def test_filters_bar_even_a_built_plan(device, bar):
    s, _ = product(device)
    s.g.build(MODES)
    s.execute()
    bar(s.g)
    for stage in (s.g.check_support, s.g.build_plans):
        with pytest.raises(NotSupported):
            stage()
    with pytest.raises(RuntimeError, match="no plan is current"):
        s.g.execute(s.pack, None)


def test_the_workspace_filter_counts_what_get_workspace_size_gives():
    for slack in (0, -1):
        s, _ = product("cpu")
        s.g.build(MODES)
        s.g.deselect_workspace_greater_than(s.g.get_workspace_size() + slack)
        if slack:
            with pytest.raises(NotSupported, match="workspace"):
                s.g.build_plans()
        else:
            s.g.build_plans()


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


def test_a_dropped_graph_does_not_wait_for_the_cycle_collector():
    """That could run during a stream capture."""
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


def test_the_key_ignores_names_and_dynamic_shapes():
    def key(name="", rows=8, slope=0.1, **options):
        g = Script("cpu", **options).g
        g.leaky_relu(g.tensor([rows], [1], name=name), slope, name=name).set_output(
            True
        )
        return g.key()

    assert key() == key(name="other")
    assert len({key(), key(rows=9), key(slope=0.2)}) == 3
    assert key(is_dynamic_shape_enabled=True) == key(
        rows=9, is_dynamic_shape_enabled=True
    )


@pytest.mark.parametrize("form", ["list", "bytes", "json"])
def test_a_saved_graph_runs(device, form):
    s, y = product(device)
    s.g.build(MODES)
    data = {
        "list": s.g.serialize(),
        "bytes": bytes(s.g.serialize()),
        "json": repr(s.g),
    }[form]
    loaded = cudnn.pygraph()
    loaded.deserialize(s.handle, data)
    if form == "json":
        loaded.build(MODES)
    assert loaded.get_plan_name_at_index(0) == s.g.get_plan_name_at_index(0)
    assert loaded.query_tensor_attributes_of_uid(y.get_uid()).get_dim() == [1, 8, 24]
    loaded.execute(s.pack, s.workspace())
    check_product(s.pack[y])


def test_json_keeps_unnamed_tensors_and_score_mods_and_refuses_unknown_nodes():
    s, x = Script("cpu"), randn(1, 2, 4, 8)
    tensors = [s.input(x * n) for n in (1, 2, 3)]
    o, _ = s.g.sdpa(
        *tensors, generate_stats=False, score_mod=lambda g, score: g.sin(score)
    )
    text = repr(o.set_output(True) and s.g)
    s.run(o).zero_()
    s.g.deserialize(text)
    s.g.build(MODES)
    s.execute()
    close(s.pack[o], (2 * x @ x.mT).sin().softmax(-1) @ (3 * x), rtol=1e-4, atol=1e-4)
    s.g.deserialize(text.replace('"kind": "sdpa"', '"kind": "teleport"'))
    with pytest.raises(ValueError, match="teleport"):
        s.g.validate()


@pytest.mark.parametrize(
    "data", ["{", "{}", '{"version": 7}', b"", b"sednn.frontend\n{}\n"]
)
def test_other_data_is_refused(data):
    with pytest.raises(ValueError, match=r"sednn\.frontend"):
        Script("cpu").g.deserialize(data)


def test_serialize_needs_a_plan():
    with pytest.raises(RuntimeError, match="no plan is current"):
        product("cpu")[0].g.serialize()


def test_the_kernel_cache_travels(device):
    cache = cudnn.create_kernel_cache()
    product(device, kernel_cache=cache)[0].g.build(MODES)
    text = cache.serialize()
    assert len(json.loads(text)["executables"]) == 1
    with pytest.raises(RuntimeError, match="only an empty"):
        cache.deserialize(text)
    cache = cudnn.create_kernel_cache()
    cache.deserialize(text)
    s, y = product(device, kernel_cache=cache)
    check_product(s.run(y))
    assert (
        json.loads(cache.serialize())["executables"].keys()
        == json.loads(text)["executables"].keys()
    )


@pytest.mark.parametrize("name", ["frontend.bin", "frontend.json"])
def test_the_files_of_version_1_load(device, name):
    folder = pathlib.Path(__file__).parents[2] / "saved/1"
    cache = cudnn.create_kernel_cache()
    cache.deserialize((folder / "frontend_kernels.json").read_text())
    s, data = Script(device, kernel_cache=cache), (folder / name).read_bytes()
    s.g.deserialize(data.decode() if name.endswith("json") else data)
    if name.endswith("json"):
        s.g.build(MODES)
    s.pack = {1: s.buffer(A), 2: s.buffer(B), 4: s.buffer(torch.zeros(1, 8, 24))}
    s.execute()
    check_product(s.pack[4])


def test_a_later_kernel_cache_is_refused():
    with pytest.raises(cudnn.UsageError, match="version is 2"):
        cudnn.create_kernel_cache().deserialize('{"version": 2, "executables": {}}')


def convolution_for(gpu):
    try:
        properties = cudnn.create_device_properties(gpu)
    except sednn.Error as error:
        pytest.skip(f"there is no CUDA backend: {error}")
    properties = cudnn.create_device_properties(properties.serialize())
    g = cudnn.pygraph("ahead", torch.float16, FLOAT, FLOAT, device_property=properties)
    arrays = [
        channels_last(randn(*dims)).half()
        for dims in ((8, 64, 16, 16), (64, 64, 1, 1), (1, 64, 1, 1))
    ]
    x, w, bias = tensors = [g.tensor(a.shape, a.stride(), a.dtype) for a in arrays]
    y = g.relu(g.bias(g.conv_fprop(x, w, [0, 0], [1, 1], [1, 1]), bias)).set_output(
        True
    )
    return g, dict(zip(tensors, arrays, strict=True)), y


def test_float_intermediates_fuse_on_a_described_gpu():
    g, _, _ = convolution_for("h200")
    g.build(MODES)
    assert [piece.ops for piece in g.executable().pieces] == [["conv", "add", "relu"]]


def test_float_intermediates_stay_float_between_pieces():
    g, _, y = convolution_for("h200")
    g.reduction(g.sin(y.set_output(False)), cudnn.reduction_mode.MAX).set_dim(
        [1] * 4
    ).set_output(True)
    g.build(MODES)
    assert "type=f32" in str(g.executable().graph)


def test_a_float_intermediate_is_not_rounded_to_half_for_a_gpu(h200):
    properties = cudnn.create_device_properties(h200.to_json())
    g = cudnn.pygraph("mixed", torch.float16, FLOAT, FLOAT, device_property=properties)
    g.sqrt(g.mul(g.tensor([8], [1]), g.tensor([8], [1], FLOAT))).set_output(True)
    g.build(MODES)
    x = torch.full([8], 300.0)  # Its square is no f16.
    assert sednn.compile(g.executable().graph, "cpu")(x.half(), x).equal(x.half())


def test_the_number_of_an_engine_of_sednn_gives_a_plan_that_it_lists(h200):
    properties = cudnn.create_device_properties(h200.to_json())
    g = cudnn.pygraph("norm", FLOAT, FLOAT, FLOAT, device_property=properties)
    x, scale = g.tensor([64, 1024], [1024, 1]), g.tensor([1, 1024], [1024, 1])
    epsilon = g.tensor_scalar(1e-5, cudnn.scalar_type.COMPILE_TIME_CONST)
    y, _ = g.rmsnorm(cudnn.norm_forward_phase.INFERENCE, x, scale, None, epsilon)
    y.set_output(True)
    g.create_execution_plans(MODES)
    listed = g.get_execution_plan_count()
    for engine in range(g.get_engine_count()):
        with contextlib.suppress(cudnn.UsageError):
            g.create_execution_plan(engine, {})
    names = list(map(g.get_plan_name_at_index, range(g.get_execution_plan_count())))
    ours = {name for name in names[listed:] if ":" in name}
    assert any("_k" in name for name in ours) and ours <= set(names[:listed])


@pytest.mark.gpu
def test_a_product_gets_cudnns_choice_first():
    g = Script("cuda", torch.float16).g
    x, w, bias = (g.tensor([1, m, 256], [m * 256, 256, 1]) for m in (64, 256, 1))
    g.bias(g.matmul(x, w), bias).set_output(True)
    g.build(MODES)
    assert cudnn.behavior_note.RUNTIME_COMPILATION in g.get_behavior_notes()
    names = map(g.get_plan_name_at_index, range(g.get_execution_plan_count()))
    assert any(name.startswith("cublas") for name in names)


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("numeric", cudnn.numerical_note.STRICT_NAN_PROP),
        ("behavior", cudnn.behavior_note.RUNTIME_COMPILATION),
    ],
)
def test_deselected_notes_bar_the_plans_that_have_them(h200, kind, note):
    properties = cudnn.create_device_properties(h200.to_json())
    g = cudnn.pygraph("loop", FLOAT, FLOAT, FLOAT, device_property=properties)
    g.neg(g.tensor([8], [1])).set_output(True)
    g.build(MODES)
    getattr(g, f"deselect_{kind}_notes")([note])
    with pytest.raises(NotSupported, match=note.name):
        g.build_plan_at_index(0)


def test_cudnns_engines_keep_their_numbers_and_knobs():
    g, _, _ = convolution_for("h200")
    g.create_execution_plans([cudnn.heur_mode.A])
    name = g.get_plan_name_at_index(0)
    engine, *settings = name.removeprefix("eng").split("_k")
    knobs = g.get_knobs_for_engine(int(engine))
    values = [int(setting.partition("=")[2]) for setting in settings]
    assert knobs and len(knobs) == len(values)
    assert all(
        k.min_value <= v <= k.max_value for k, v in zip(knobs, values, strict=True)
    )
    g.create_execution_plan(
        int(engine), {k.type: v for k, v in zip(knobs, values, strict=True)}
    )
    assert g.get_plan_name_at_index(g.get_execution_plan_count() - 1) == name


@pytest.mark.gpu
def test_a_graph_built_ahead_of_time_runs():
    g, pack, y = convolution_for(0)
    g.build(MODES)
    s = Script("cuda")
    s.g.deserialize(g.serialize())
    s.pack = {tensor: s.buffer(array) for tensor, array in pack.items()}
    s.pack[y] = torch.empty_like(next(iter(s.pack.values())))
    s.execute()
    x, w, bias = (array.float() for array in pack.values())
    close(s.pack[y], (torch.conv2d(x, w) + bias).relu(), rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
def test_the_handles_stream_and_the_callers_capture():
    s, y = product("cuda")
    s.g.build(MODES)
    workspace, captured = s.workspace(), torch.cuda.CUDAGraph()
    gc.collect()  # Earlier tests' executables must not end during the capture.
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

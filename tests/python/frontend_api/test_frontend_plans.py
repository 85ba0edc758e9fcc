"""Listing, filtering and choosing plans."""

import contextlib

import pytest
import torch
from frontend_script import (
    FLOAT,
    MODES,
    Script,
    check_product,
    convolution_for,
    product,
)

import sednn
import sednn.frontend as cudnn

NotSupported = cudnn.cudnnGraphNotSupportedError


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
